"""Finished runs, and scores aggregated over seeds."""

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
from probes.metrics.bootstrap import Interval, interval
from probes.metrics.statistic import Statistic
from probes.report.blocks import Cell, score_with_interval
from probes.report.options import Options
from probes.runs.results import INCIDENTAL, RESULTS, Results, read_results
from probes.runs.statistics import read_statistics

K = TypeVar("K", bound=Hashable)

# A run does not store these settings at their defaults.
_UNSTORED = {"model.site": "block", "model.spacing": "words", "model.start_token": "auto"}


@dataclass(frozen=True, eq=False)
class Run:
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
        config = {k: v for k, v in self.results.config.items() if k not in INCIDENTAL}
        config["analysis"] = analysis = self.results.analysis or {}
        flat = {k: v for k, v in _flatten(config).items() if not k.endswith((".label", ".kind"))}
        if config.get("model", {}).get("kind") == "text":
            flat |= {key: flat.get(key, value) for key, value in _UNSTORED.items()}
        named = {"analysis": analysis.get("label"), **self.renamed}
        return dict(self.results.run | flat | named)

    def with_names(self, **names: str) -> "Run":
        return replace(self, renamed={**self.renamed, **names})

    @property
    def is_fit(self) -> bool:
        """False for the evaluation of a saved probe."""
        return self.results.job == "train"

    @property
    def provenance(self) -> str:
        return self.results.data.provenance

    @property
    def splits(self) -> list[str]:
        """Those that were scored. One treebank of several is a split such as "test/NAME"."""
        return list(dict.fromkeys(key.rpartition("/")[0] for key in self.results.metrics))

    def kind(self, group: str) -> str:
        """What a part is, whatever it is labelled."""
        return str(self.results.config.get(group, {}).get("kind", self[group]))

    def sentences(self, split: str) -> int | None:
        """How many its scores rest on. With a treebank held out, that is not the whole split."""
        counts = self.results.counts
        return counts.get(f"{split}/averaged_sentences") or counts.get(f"{split}/sentences")

    def metric(self, key: str) -> float | None:
        return self.results.metrics.get(key)

    def statistic(self, key: str) -> Statistic | None:
        """A metric such as "dev/uuas" in the form that can be resampled, if it has one."""
        split, _, metric = key.rpartition("/")
        if split not in self._statistics:
            self._statistics[split] = read_statistics(self.folder, self.results, split)
        return self._statistics[split].get(metric)

    @cached_property
    def _statistics(self) -> dict[str, dict[str, Statistic]]:
        return {}


@dataclass(frozen=True)
class Estimate:
    """The mean over seeds, with a 95% interval for that mean over resampled data."""

    mean: float
    interval: Interval | None
    seed_spread: float | None  # the standard deviation over seeds, if there are several
    seeds: int

    def cell(self, metric: str, strong: bool = False) -> Cell:
        return score_with_interval(metric, self.mean, self.interval, strong)


def find_runs(folder: Path) -> tuple[list[Run], list[str]]:
    """Every readable run under `folder`, and a message for each one that is not."""
    if not folder.is_dir():
        raise ProbesError(f"{folder}: no such folder. Name the folder of a sweep or of some runs.")
    runs, problems = [], []
    for path in sorted(folder.rglob(RESULTS)):
        if not any(part.startswith(".") for part in path.relative_to(folder).parts):
            try:
                runs.append(Run(path.parent, read_results(path.parent)))
            except ProbesError as error:
                problems.append(f"Left out: {error}")
    if not runs:
        reason = problems[0] if problems else "Name the folder of a sweep or of some runs."
        raise ProbesError(f"{folder}: no finished run under this folder. {reason}")
    marked = _mark_versions(_one_precision(runs))
    if stale := sorted({run["model"] for run in marked if "model" in run.renamed}):
        problems.append(
            "A model or its stored vectors changed between runs, so each version is shown apart "
            f"and never pooled: {', '.join(stale)}. Remove the stale runs, or fit them again."
        )
    return marked, problems


def _mark_versions(runs: list[Run]) -> list[Run]:
    """Give each version of a model, or of its stored vectors, a name of its own."""

    def model(run: Run) -> str:
        return digest({k: v for k, v in run.settings.items() if k.split(".")[0] == "model"})

    def weights(run: Run) -> str:
        return digest({k: v for k, v in run.results.weights.items() if k != "random_seed"})

    def source(run: Run) -> str:
        return digest([model(run), run.results.data.corpus, run.results.origin.digests])

    def files(run: Run) -> str:
        return digest([run.results.data.inputs or {}, run.results.origin.inputs or {}])

    # The inputs of gold_tags are the corpus's tags, and no version of the model's vectors.
    read = [run for run in runs if run.results.weights and run.kind("control") != "gold_tags"]
    by_model = group_by(read, lambda run: (model(run), run["control"])).values()
    edited = {model(some[0]) for some in by_model if len(set(map(weights, some))) > 1}
    marks = {run: weights(run)[:6] for run in read if model(run) in edited}
    for some in group_by(read, source).values():
        if len(set(map(files, some))) > 1:
            marks |= {run: marks.get(run, "") + files(run)[:6] for run in some}
    return [r.with_names(model=f"{r['model']} @{marks[r]}") if r in marks else r for r in runs]


def _one_precision(runs: list[Run]) -> list[Run]:
    """`auto` may choose another precision for each layer and model, which is no new setting."""
    alike = group_by(
        runs, lambda run: (run["model"], run["model.revision"], run["layer"], run["control"])
    )
    if any(len({run["precision"] for run in some}) > 1 for some in alike.values()):
        return runs
    return [run.with_names(precision="auto") for run in runs]


def group_by(runs: Iterable[Run], key: Callable[[Run], K]) -> dict[K, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run)].append(run)
    return dict(groups)


def same_except(run: Run, *free: str) -> str:
    """A key shared by runs on the same data whose settings differ only in `free`.

    Naming a group, such as "model", frees all its settings too.
    """
    kept = {k: v for k, v in run.settings.items() if k not in free and k.split(".")[0] not in free}
    data = [run.results.data.corpus, None if run.is_fit else run.results.origin.digests]
    return json.dumps([kept, None if "dataset" in free else data], sort_keys=True)


def mean_score(runs: Sequence[Run], key: str) -> float | None:
    values = [value for run in runs if (value := run.metric(key)) is not None]
    return float(np.mean(values)) if values and len(values) == len(runs) else None


def seed_statistics(runs: Sequence[Run], key: str) -> list[Statistic]:
    """Each run's statistic, or none unless all of them can be resampled together."""
    found = [statistic for run in runs if (statistic := run.statistic(key)) is not None]
    return found if len(found) == len(runs) and len({s.units for s in found}) == 1 else []


def estimate(runs: Sequence[Run], key: str) -> Estimate | None:
    """Aggregate a metric such as "test/uuas" over runs that differ only in their seed."""
    mean = mean_score(runs, key)
    if mean is None:
        return None
    stored = [run.results.intervals.get(key) for run in runs]
    if len(runs) == 1:
        return Estimate(mean, stored[0], None, 1)
    bounds = None
    if statistics := seed_statistics(runs, key):
        bounds = interval(*statistics)
    elif all(stored):  # with no units in common, the seeds' own intervals are averaged
        low, high = np.array(stored).mean(0)
        bounds = (float(low), float(high))
    spread = float(np.array([run.metric(key) for run in runs]).std(ddof=1))
    return Estimate(mean, bounds, spread, len(runs))


def _flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = json.dumps(value) if isinstance(value, list) else value
    return flat
