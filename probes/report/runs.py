"""Finished runs, what makes two of them the same experiment, and their scores over seeds."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from probes.core.errors import ProbesError
from probes.core.files import digest
from probes.metrics.compare import Comparison, Interval, compare, compare_summaries, interval
from probes.metrics.items import paradigms_of
from probes.metrics.statistic import Statistic
from probes.models.defaults import READING_DEFAULTS
from probes.report.blocks import Cell, score_with_interval
from probes.report.options import Options
from probes.runs.results import INCIDENTAL, RESULTS, Results, read_results
from probes.runs.statistics import read_statistics

K = TypeVar("K", bound=Hashable)

SEEDS = ("seed", "analysis.seed")


@dataclass(frozen=True, eq=False)
class Run:
    """One run folder: a row in the table of runs."""

    folder: Path
    results: Results
    renamed: Mapping[str, str] = field(default_factory=dict)  # settings as a report shows them
    options: Options = field(default_factory=Options)  # of the report that it is in
    hue: int | None = None  # the number of its model's colour, if there are several models

    def __getitem__(self, key: str) -> Any:
        """A flat name ("model", "layer", "probe", ...) or a setting ("probe.curvature")."""
        return self.settings.get(key)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Every setting that can change a score, under the key that is typed to set it."""
        analysis = self.results.analysis or {}
        config = {k: v for k, v in self.results.config.items() if k not in INCIDENTAL}
        flat = _flatten(config | {"analysis": analysis})
        flat = {k: v for k, v in flat.items() if not k.endswith((".label", ".kind"))}
        if self.kind("model") == "text":
            flat |= {f"model.{k}": flat.get(f"model.{k}", v) for k, v in READING_DEFAULTS.items()}
        return {**self.results.run, **flat, "analysis": analysis.get("label"), **self.renamed}

    @cached_property
    def columns(self) -> dict[str, Any]:
        """Its settings and the data that it read, which together say what experiment it is."""
        return self.settings | {
            "dataset.corpus": self.results.data.corpus,
            # A fit's training data is part of its corpus.
            "dataset.trained_on": None if self.is_fit else self.results.origin.digests,
        }

    @cached_property
    def known_keys(self) -> dict[Hashable, str]:
        """What `same_except` has worked out for it so far. A large report asks many times."""
        return {}

    @property
    def weights(self) -> str:
        """Names its model's weights. Every seed of an untrained model has the same name."""
        return digest({k: v for k, v in self.results.weights.items() if k != "random_seed"})

    @property
    def training_data(self) -> str | None:
        """Names the sentences that its probe was trained on."""
        return self.results.origin.digests.get("train")

    @property
    def is_fit(self) -> bool:
        """False for an evaluation."""
        return self.results.job == "train"

    @property
    def is_baseline(self) -> bool:
        """Whether it has a control in place of the model's own vectors or the real task."""
        return self["control"] not in (None, "none")

    @property
    def provenance(self) -> str:
        """Where its annotation came from: "gold", "automatic" or "synthetic"."""
        return self.results.data.provenance

    @property
    def splits(self) -> list[str]:
        """Those that were scored. One treebank of several is a split such as "test/NAME"."""
        return list(dict.fromkeys(key.rpartition("/")[0] for key in self.results.metrics))

    def with_names(self, **names: str) -> "Run":
        """A copy that shows these settings under other values."""
        return replace(self, renamed={**self.renamed, **names})

    def kind(self, group: str) -> str:
        """What a part is, whatever it is labelled."""
        part = self.results.config.get(group) or {}
        return str(part.get("kind", self.results.run.get(group)))

    def sentences(self, split: str) -> int | None:
        """How many its scores rest on. With a treebank held out, that is not the whole split."""
        counts = self.results.counts
        return counts.get(f"{split}/averaged_sentences") or counts.get(f"{split}/sentences")

    def metric(self, key: str) -> float | None:
        """The value of a metric such as "dev/uuas", if it has one."""
        return self.results.metrics.get(key)

    def statistic(self, key: str) -> Statistic | None:
        """The same metric in the form that can be resampled, if it has one."""
        split, _, metric = key.rpartition("/")
        if split not in self._statistics:
            self._statistics[split] = read_statistics(self.folder, self.results, split)
        return self._statistics[split].get(metric)

    @cached_property
    def _statistics(self) -> dict[str, dict[str, Statistic]]:
        return {}


def same_except(run: Run, *free: str, among: Sequence[str] = ()) -> str:
    """The key of an experiment: runs share it if their `columns` differ only in `free`.

    Naming a group, such as "model", names all its settings too. With `among`, only those groups
    and settings count.
    """

    asked = free, tuple(among)
    if asked in run.known_keys:
        return run.known_keys[asked]

    def is_named(key: str, names: Sequence[str]) -> bool:
        return key in names or key.partition(".")[0] in names

    kept = {
        key: value
        for key, value in run.columns.items()
        if not is_named(key, free) and (not among or is_named(key, among))
    }
    run.known_keys[asked] = json.dumps(kept, sort_keys=True)
    return run.known_keys[asked]


def group_by(runs: Iterable[Run], key: Callable[[Run], K]) -> dict[K, list[Run]]:
    """The runs under each value of `key`, in order of first appearance."""
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def experiments(runs: Iterable[Run], *free: str) -> list[list[Run]]:
    """The runs, grouped where they differ only in `free`."""
    return list(group_by(runs, lambda run: same_except(run, *free)).values())


def find_runs(folder: Path) -> tuple[list[Run], list[str]]:
    """Every readable run under `folder`, and a message for each one that is not."""
    if not folder.is_dir():
        raise ProbesError(f"{folder}: no such folder. Name the folder of a sweep or of some runs.")
    runs = []
    problems = []
    for path in sorted(folder.rglob(RESULTS)):
        if any(part.startswith(".") for part in path.relative_to(folder).parts):
            continue
        try:
            runs.append(Run(path.parent, read_results(path.parent)))
        except ProbesError as error:
            problems.append(f"Left out: {error}")
    if not runs:
        reason = problems[0] if problems else "Name the folder of a sweep or of some runs."
        raise ProbesError(f"{folder}: no finished run under this folder. {reason}")
    runs = _mark_versions(_merge_precisions(runs))
    changed = sorted({run["model"] for run in runs if "model" in run.renamed})
    if changed:
        problems.append(
            "A model or its stored vectors changed between runs, so each version is shown apart "
            f"and never pooled: {', '.join(changed)}. Remove the stale runs, or fit them again. "
            "To follow a model through training, use probes.ScorecardCallback."
        )
    return runs, problems


def _mark_versions(runs: list[Run]) -> list[Run]:
    """Give each version of a model, or of its stored vectors, a name of its own."""

    def model(run: Run) -> str:
        return same_except(run, among=["model"])

    def model_and_text(run: Run) -> str:
        return digest([model(run), run.results.data.corpus, run.results.origin.digests])

    def input_files(run: Run) -> str:
        return digest([run.results.data.inputs or {}, run.results.origin.inputs or {}])

    # The inputs of gold_tags are the corpus's tags, and no version of the model's vectors.
    readers = [run for run in runs if run.results.weights and run.kind("control") != "gold_tags"]
    edited = set()
    by_model = group_by(readers, lambda run: (model(run), run["control"] or "none"))
    for alike in by_model.values():
        if len({run.weights for run in alike}) > 1:
            edited.add(model(alike[0]))
    marks = {run: run.weights[:6] for run in readers if model(run) in edited}
    for alike in group_by(readers, model_and_text).values():
        if len(set(map(input_files, alike))) > 1:
            marks |= {run: marks.get(run, "") + input_files(run)[:6] for run in alike}
    return [r.with_names(model=f"{r['model']} @{marks[r]}") if r in marks else r for r in runs]


def _merge_precisions(runs: list[Run]) -> list[Run]:
    """`auto` may choose another precision for each layer and model, which is no new setting."""
    keys = ("model", "model.revision", "layer", "control")
    for alike in group_by(runs, lambda run: tuple(run[key] for key in keys)).values():
        if len({run["precision"] for run in alike}) > 1:
            return runs
    return [run.with_names(precision="auto") for run in runs]


def _flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = json.dumps(value) if isinstance(value, list) else value
    return flat


@dataclass(frozen=True)
class Estimate:
    """The mean over seeds, with a 95% interval that covers the data and those seeds."""

    mean: float
    interval: Interval | None
    seed_spread: float | None  # the standard deviation over seeds, if there are several
    seeds: int

    def cell(self, metric: str, strong: bool = False) -> Cell:
        """As a table shows it."""
        return score_with_interval(metric, self.mean, self.interval, strong)


def mean_score(runs: Sequence[Run], key: str) -> float | None:
    """The mean of a metric such as "test/uuas", or None unless every run has it."""
    values = [run.metric(key) for run in runs]
    return float(np.mean(np.array(values))) if values and None not in values else None


def seed_statistics(runs: Sequence[Run], key: str) -> list[Statistic]:
    """Each run's statistic, or none unless all of them can be resampled together."""
    found = [score for score in (run.statistic(key) for run in runs) if score is not None]
    same_units = len({(score.units, score.own_unit) for score in found}) == 1
    return found if len(found) == len(runs) and same_units else []


def estimate(runs: Sequence[Run], key: str) -> Estimate | None:
    """A metric such as "test/uuas", over runs that differ only in a seed."""
    mean = mean_score(runs, key)
    if mean is None:
        return None
    if len(runs) == 1:
        return Estimate(mean, runs[0].results.intervals.get(key), None, 1)
    values = [run.metric(key) or 0.0 for run in runs]
    stored = list(filter(None, (run.results.intervals.get(key) for run in runs)))
    statistics = seed_statistics(runs, key)
    bounds = None
    if statistics:
        bounds = interval(*statistics)
    elif len(stored) == len(runs):
        bounds = compare_summaries(values, stored).interval
    return Estimate(mean, bounds, float(np.std(values, ddof=1)), len(runs))


def same_gold(first: Run, second: Run, split: str) -> bool:
    """Whether a split holds the same sentences and labels in both."""
    ours = first.results.data.digests
    name = split if split in ours else split.partition("/")[0]  # a treebank is part of its split
    return name in ours and ours[name] == second.results.data.digests.get(name)


def same_items(first: Run, key: str, second: Run, second_key: str) -> bool:
    """Whether a metric is over test items, and over the same ones in both."""
    scores = [first.statistic(key), second.statistic(second_key)]
    ours, theirs = (None if score is None else paradigms_of(score) for score in scores)
    if ours is None or theirs is None:
        return False
    return first["analysis.items"] == second["analysis.items"] and np.array_equal(ours, theirs)


def compare_seeds(
    first: Sequence[Run], key: str, second: Sequence[Run], second_key: str | None = None
) -> Comparison | None:
    """The paired difference in a metric between two sets of seeds, if it can be had.

    The caller makes sure that both were scored on the same data.
    """
    ours = seed_statistics(first, key)
    theirs = seed_statistics(second, second_key or key)
    if not ours or not theirs:
        return None
    if (ours[0].units, ours[0].own_unit) != (theirs[0].units, theirs[0].own_unit):
        return None
    return compare(ours, theirs)
