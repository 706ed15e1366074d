"""Turning scored splits into a run folder and a W&B run."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

import probes
from probes.data.overlap import Seen
from probes.figures.style import render
from probes.metrics.bootstrap import interval
from probes.metrics.statistic import Statistic
from probes.pipeline.experiment import Experiment
from probes.pipeline.setup import Setup
from probes.pipeline.validity import check_overlap, resample_documents
from probes.runs.folder import write_run
from probes.runs.results import CONFIG, FORMAT, PROVENANCE_NOTES, Results
from probes.runs.statistics import statistic_files
from probes.runs.tracking import Tracker
from probes.scoring.base import Scored, Scorer

log = logging.getLogger(__name__)


@dataclass
class Outcome:
    scored: dict[str, Scored]  # by split
    seconds: dict[str, float] = field(default_factory=dict)
    files: dict[str, str | bytes] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)  # further keys of results.json


@contextmanager
def tracked(
    setup: Setup, experiment: Experiment, folder: Path, job: str, **names: Any
) -> Iterator[Tracker]:
    tracker, succeeded = Tracker(experiment.wandb, folder), False
    flat = experiment.names() | {"provenance": setup.corpus.provenance} | names
    tracker.start(flat, experiment.model_dump(mode="json"), job)
    try:
        yield tracker
        succeeded = True
    finally:
        tracker.finish(succeeded)


def publish(
    setup: Setup, scorer: Scorer, outcome: Outcome, seen: Seen, folder: Path, tracker: Tracker
) -> Results:
    """Write the run folder, and only then tell W&B."""
    experiment = setup.resolved(scorer)
    for name, split in setup.corpus.splits.items():
        if name in outcome.scored and not experiment.target.splits_itself:
            check_overlap(outcome.scored[name], split, seen)
    results = _results(setup, experiment, scorer, outcome)
    files: dict[str, str | bytes] = {CONFIG: yaml.safe_dump(results["config"], sort_keys=False)}
    for split, scored in outcome.scored.items():
        files |= scored.files | statistic_files(split, scored.metrics)
    figures = _figures(setup, experiment, outcome.scored) if experiment.figures else {}
    results = write_run(folder, results, files | outcome.files | figures)
    images = [folder / name for name in results["files"] if name.endswith(".png")]
    tracker.log_results(results, images)
    return results


def stored_inputs(setup: Setup) -> dict[str, str]:
    """For each split whose vectors come from more than its words, a name for those files."""
    splits = setup.corpus.splits.values() if setup.layers else ()
    found = ((split, setup.encoder.fingerprint(split)) for split in splits)
    return {split.name: name for split, name in found if name != split.text_digest}


def _results(setup: Setup, experiment: Experiment, scorer: Scorer, outcome: Outcome) -> Results:
    corpus = setup.corpus
    metrics, intervals, resampled = {}, {}, {}
    breakdowns: dict[str, Any] = {}
    counts, notes = dict(corpus.counts), [*corpus.notes, *setup.notes]
    for name, split in corpus.splits.items():
        counts |= {f"{name}/sentences": len(split.sentences), f"{name}/words": split.words}
    for name, scored in outcome.scored.items():
        resampled[name] = resample_documents(scored, corpus.splits.get(name))
        for metric, score in scored.metrics.items():
            key = f"{name}/{metric}"
            metrics[key] = score.value() if isinstance(score, Statistic) else score
            if isinstance(score, Statistic):
                intervals[key] = interval(score)
        breakdowns |= {f"{name}/{k}": t.by_stratum() for k, t in sorted(scored.breakdowns.items())}
        counts |= {f"{name}/{key}": count for key, count in scored.counts.items()}
        notes += scored.notes
    if corpus.provenance in PROVENANCE_NOTES:
        notes.insert(0, PROVENANCE_NOTES[corpus.provenance])
    libraries = ("torch", "transformers", "pytorch-lightning")
    return {
        "format": FORMAT,
        "run": experiment.names(),
        "config": experiment.model_dump(mode="json"),
        "metrics": metrics,
        "intervals": intervals,
        "counts": counts | setup.counts,
        "seconds": {"extract": setup.store.extraction_seconds, "fit": 0.0} | outcome.seconds,
        "notes": list(dict.fromkeys(notes)),
        "conventions": scorer.conventions(),
        "data": {
            "provenance": corpus.provenance,
            "corpus": setup.source.digest,
            "digests": {name: split.digest for name, split in corpus.splits.items()},
            "units": {name: scored.units for name, scored in outcome.scored.items()},
            "resampled": resampled,
            "inputs": stored_inputs(setup),
        },
        "probe": scorer.probe.facts(),
        "weights": setup.weights(),
        "parameters": setup.encoder.parameters() if setup.layers else None,
        "breakdowns": breakdowns,
        "versions": {"geometric-probes": probes.__version__} | {n: version(n) for n in libraries},
        **outcome.extra,
    }


def _figures(
    setup: Setup, experiment: Experiment, scored: Mapping[str, Scored]
) -> dict[str, bytes]:
    """Figures show dev where there is one, so that looking at them is not looking at test."""
    split = "dev" if "dev" in scored else next(iter(scored))
    caption = (
        "{probe} probe, {model} layer {layer}, {dataset} ".format(**experiment.names()) + split
    )
    if experiment.control.kind != "none":
        caption += f", control: {experiment.control.label}"
    if setup.corpus.provenance != "gold":
        caption += f" ({setup.corpus.provenance} data)"
    images = {}
    for name, draw in scored[split].figures.items():
        try:
            images[f"figures/{name}.png"] = render(draw, caption=caption)["png"]
        except (ValueError, ArithmeticError) as error:  # scores are worth more than a picture
            log.warning("The figure %s could not be drawn: %s", name, error)
    return images
