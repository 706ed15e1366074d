"""Turning scored splits into a run folder and a W&B run."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

import probes
from probes.data.overlap import Seen
from probes.data.sentence import Split
from probes.figures.style import render
from probes.metrics.compare import interval, sampled
from probes.metrics.statistic import Statistic
from probes.pipeline.activations import Setup
from probes.pipeline.experiment import Experiment
from probes.pipeline.treebanks import score_treebanks
from probes.pipeline.validity import check_overlap, documents_digest, resample_documents
from probes.runs.results import CONFIG, FORMAT, PROVENANCE_NOTES, Data, Results, write_run
from probes.runs.statistics import statistic_files
from probes.scoring.base import Scored, Scorer

if TYPE_CHECKING:
    from probes.callbacks.logger import RunLogger

log = logging.getLogger(__name__)

_LIBRARIES = ("torch", "transformers", "pytorch-lightning")


@dataclass
class Outcome:
    scored: dict[str, Scored]  # by split
    seconds: dict[str, float] = field(default_factory=dict)
    files: dict[str, str | bytes] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)  # further keys of results.json


@contextmanager
def tracked(
    setup: Setup, experiment: Experiment, folder: Path, job: str, **names: Any
) -> Iterator["RunLogger | None"]:
    if (mode := experiment.wandb.chosen_mode()) == "disabled":
        yield None
        return
    from probes.callbacks.logger import RunLogger

    names |= {"provenance": setup.corpus.provenance, "settings": experiment.model_dump(mode="json")}
    logger = RunLogger(experiment.wandb, mode, folder, experiment.names() | names, job)
    succeeded = False
    try:
        yield logger
        succeeded = True
    finally:
        logger.finish(succeeded)


def publish(
    setup: Setup,
    scorer: Scorer,
    outcome: Outcome,
    seen: Seen,
    folder: Path,
    logger: "RunLogger | None",
) -> Results:
    """Write the run folder, and only then tell W&B."""
    experiment = setup.resolved(scorer)
    splits = dict(setup.corpus.splits)
    for name, split in setup.corpus.splits.items():
        splits |= {part.name: part for part in split.parts}
        if name not in outcome.scored or experiment.target.splits_itself:
            continue
        scored, apart = outcome.scored[name], {}
        if split.parts and not outcome.extra.get("analysis"):
            outcome.scored |= (apart := score_treebanks(scored, split, setup.corpus, scorer))
        if split.parts and not apart:
            scored.notes.append(f"These {name} scores pool {', '.join(split.treebanks)}.")
        for each in split.parts if apart else [split]:
            check_overlap(outcome.scored[each.name], each, seen)
    results = _results(setup, experiment, scorer, outcome, splits)
    files: dict[str, str | bytes] = {CONFIG: yaml.safe_dump(results.config, sort_keys=False)}
    for name, scored in outcome.scored.items():
        files |= scored.files | statistic_files(name, scored.metrics)
    figures = _figures(setup, experiment, outcome.scored) if experiment.figures else {}
    write_run(folder, results, files | outcome.files | figures)
    if logger:
        logger.log_results(results)
    return results


def stored_inputs(setup: Setup) -> dict[str, str]:
    """For each split whose vectors come from more than its words, a name for those files."""
    splits = setup.corpus.splits.values() if setup.layers else ()
    found = ((split, setup.encoder.fingerprint(split)) for split in splits)
    return {split.name: name for split, name in found if name != split.text_digest}


def _results(
    setup: Setup, experiment: Experiment, scorer: Scorer, outcome: Outcome, splits: dict[str, Split]
) -> Results:
    corpus, scored = setup.corpus, outcome.scored.items()
    data = Data(
        provenance=corpus.provenance,
        corpus=setup.source.digest,
        digests={name: split.digest for name, split in splits.items()},
        units={name: each.units for name, each in scored},
        resampled={name: resample_documents(each, splits.get(name)) for name, each in scored},
        documents={name: documents_digest(splits[name]) for name, _ in scored if name in splits},
        inputs=stored_inputs(setup),
    )
    scores = {f"{name}/{k}": score for name, each in scored for k, score in each.metrics.items()}
    counts = corpus.counts | {f"{n}/{k}": v for n, each in scored for k, v in each.counts.items()}
    for name, split in splits.items():
        counts |= {f"{name}/sentences": len(split.sentences), f"{name}/words": split.words}
    notes = [PROVENANCE_NOTES.get(corpus.provenance), *corpus.notes, *setup.notes]
    notes += [note for _, each in scored for note in each.notes]
    return Results(
        format=FORMAT,
        run=experiment.names(),
        config=experiment.model_dump(mode="json"),
        metrics={k: s.value() if isinstance(s, Statistic) else s for k, s in scores.items()},
        intervals={k: interval(s) for k, s in scores.items() if isinstance(s, Statistic)},
        sampled=_sampled(outcome, data.resampled),
        breakdowns={
            f"{name}/{key}": tally.by_stratum()
            for name, each in scored
            for key, tally in sorted(each.breakdowns.items())
        },
        counts=counts | setup.counts,
        notes=list(dict.fromkeys(filter(None, notes))),
        seconds={"extract": setup.store.extraction_seconds, "fit": 0.0} | outcome.seconds,
        conventions=scorer.conventions(),
        data=data,
        probe=dict(scorer.probe.facts()),
        weights=setup.weights(),
        parameters=setup.encoder.parameters() if setup.layers else None,
        versions={"geometric-probes": probes.__version__} | {n: version(n) for n in _LIBRARIES},
        **outcome.extra,
    )


def _sampled(outcome: Outcome, resampled: Mapping[str, str]) -> dict[str, list[str]]:
    """What each interval covers, for the metrics where that is not just their split's units."""
    found = {}
    for split, scored in outcome.scored.items():
        for metric, score in scored.metrics.items():
            if isinstance(score, Statistic) and (score.own_unit or score.variances()):
                found[f"{split}/{metric}"] = sampled(score, resampled[split])
    return found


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
