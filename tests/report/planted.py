"""Run folders with planted scores, written as a fit would write them, with no model."""

import numpy as np

from probes.core.files import to_csv
from probes.metrics.compare import interval
from probes.metrics.statistic import Tally
from probes.runs.results import Results, write_run
from probes.runs.statistics import statistic_files

SENTENCES, PER_DOCUMENT, EDGES = 120, 3, 20


def tally(right, documents=None):
    found = Tally(len(right))
    for unit, count in enumerate(right):
        found.add(unit, count, EDGES)
    found.documents = documents
    return found


def plant(root, scores, *, splits=("dev", "test"), words=None, more=None, **settings):
    """`scores` maps each metric to its expected value. A setting such as "dataset.limit" has __."""
    names = {"model": "lm", "probe": "distance", "dataset": "ewt", "target": "dependency"}
    names |= {"control": "none", "layer": 1, "rank": 8, "seed": 0}
    names |= {key: value for key, value in settings.items() if "__" not in key}
    config = {k: {"kind": v, "label": v} for k, v in names.items() if isinstance(v, str)}
    config["model"]["name"] = names["model"]
    for key, value in settings.items():
        if "__" in key:
            config.setdefault(key.split("__")[0], {})[key.split("__")[1]] = value
    number = len(list(root.glob("run*")))
    random, files, found = np.random.default_rng(number), {}, {}
    for split in splits:
        documents = np.arange(SENTENCES) // PER_DOCUMENT
        own = {m: tally(random.binomial(EDGES, p, SENTENCES), documents) for m, p in scores.items()}
        files |= statistic_files(split, own)
        found |= {f"{split}/{metric}": each for metric, each in own.items()}
    if words:
        files["scores/dev-words.csv"] = to_csv(words[0], (word.values() for word in words))
    corpus = str(config["dataset"])
    results = {
        "format": 1,
        "job": "train",
        "identity": str(number),
        "run": names,
        "config": config,
        "metrics": {key: each.value() for key, each in found.items()},
        "intervals": {key: interval(each) for key, each in found.items()},
        "counts": {f"{split}/sentences": SENTENCES for split in splits},
        "conventions": {"punctuation": "upos"},
        "data": {
            "provenance": "gold",
            "corpus": corpus,
            "digests": dict.fromkeys(("train", *splits), corpus),
            "units": dict.fromkeys(splits, SENTENCES),
            "resampled": dict.fromkeys(splits, "document"),
        },
    }
    (folder := root / f"run{number:03}").mkdir(parents=True)
    write_run(folder, Results(**results | (more or {})), files)
    return folder
