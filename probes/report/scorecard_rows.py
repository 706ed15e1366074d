"""One model's row of a scorecard: its best layer, its strongest baselines and its minimal pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from probes.metrics.compare import Comparison, compare, interval
from probes.metrics.items import ItemScores
from probes.report.runs import Estimate, Run, compare_seeds, estimate, group_by, mean_score
from probes.report.training_axis import Stage, stage_of

TREE_METRICS = ("uuas", "tree_las")
PAIR_METRIC = "pair_acc"


@dataclass(frozen=True, eq=False)
class Row:
    """What is known of one model. Its scores are worked out once, since a callback keeps it."""

    name: str
    fits: Sequence[Run]  # of every layer, baseline and seed
    pairs: Run | None = None  # None if the model has no LM head
    phenomena: Sequence[str] = ()  # of each minimal pair
    _tests: dict["Row", dict[str, Comparison | None]] = field(default_factory=dict, repr=False)

    @cached_property
    def split(self) -> str:
        """The split whose scores are shown."""
        return "test" if "test" in self.fits[0].splits else "dev"

    @cached_property
    def layers(self) -> dict[int, list[Run]]:
        """The seeds of each layer that was probed."""
        probed = group_by((run for run in self.fits if not run.is_baseline), lambda r: r["layer"])
        return dict(sorted(probed.items()))

    @cached_property
    def best(self) -> list[Run]:
        """The seeds of the layer with the highest dev UUAS."""
        return _best_on_dev(list(self.layers.values()), "uuas")

    @cached_property
    def stage(self) -> Stage | None:
        """Where in training the model is, if its name says so."""
        return stage_of(self.best[0])

    @cached_property
    def tree_metrics(self) -> list[str]:
        """Those that its probe gives."""
        return [name for name in TREE_METRICS if self.best[0].metric(f"dev/{name}") is not None]

    @cached_property
    def baselines(self) -> dict[str, list[Run]]:
        """For each tree metric, the seeds of the baseline that scores highest on dev."""
        controls = group_by((run for run in self.fits if run.is_baseline), lambda r: r["control"])
        found = {}
        for metric in self.tree_metrics:
            able = [runs for runs in controls.values() if _dev_score(runs, metric) is not None]
            if able:
                found[metric] = _best_on_dev(able, metric)
        return found

    @cached_property
    def scores(self) -> dict[str, Estimate]:
        """Its tree scores and its accuracy on minimal pairs, by metric."""
        found = {name: estimate(self.best, self.key(name)) for name in self.tree_metrics}
        if self.pairs:
            found[PAIR_METRIC] = estimate([self.pairs], self.key(PAIR_METRIC))
        return {name: score for name, score in found.items() if score}

    @cached_property
    def baseline_scores(self) -> dict[str, Estimate | None]:
        """The strongest baseline's score, by tree metric."""
        return {name: estimate(runs, self.key(name)) for name, runs in self.baselines.items()}

    @cached_property
    def margins(self) -> dict[str, Comparison | None]:
        """Each tree score less that of its strongest baseline."""
        return {
            metric: compare_seeds(self.best, self.key(metric), baseline)
            for metric, baseline in self.baselines.items()
        }

    @cached_property
    def answers(self) -> dict[str, ItemScores]:
        """Whether each minimal pair was right, by phenomenon."""
        scores = self.pairs.statistic(self.key(PAIR_METRIC)) if self.pairs else None
        if not isinstance(scores, ItemScores):
            return {}
        masks = {name: np.equal(self.phenomena, name) for name in sorted(set(self.phenomena))}
        return {
            name: ItemScores(scores.scores[mask], scores.paradigms[mask])
            for name, mask in masks.items()
        }

    @cached_property
    def by_phenomenon(self) -> dict[str, Estimate]:
        """The accuracy on each phenomenon's minimal pairs."""
        return {
            name: Estimate(answers.value() or 0.0, interval(answers), None, 1)
            for name, answers in self.answers.items()
        }

    def key(self, metric: str) -> str:
        """The name under which runs store a metric, such as "test/uuas"."""
        return f"{'test' if metric == PAIR_METRIC else self.split}/{metric}"

    def against(self, other: "Row") -> dict[str, Comparison | None]:
        """Each score less the other row's, on the same sentences and items."""
        if other not in self._tests:
            tests = {
                m: compare_seeds(self.best, self.key(m), other.best) for m in self.tree_metrics
            }
            if self.pairs and other.pairs:
                key = self.key(PAIR_METRIC)
                tests[PAIR_METRIC] = compare_seeds([self.pairs], key, [other.pairs])
            self._tests[other] = tests
        return self._tests[other]

    def against_by_phenomenon(self, other: "Row") -> dict[str, Comparison | None]:
        """Each phenomenon's accuracy less the other row's."""
        shared = [name for name in self.answers if name in other.answers]
        return {name: compare(self.answers[name], other.answers[name]) for name in shared}

    def record(self) -> dict[str, Any]:
        """Its line of scorecard.csv. Scores are fractions."""
        record: dict[str, Any] = {"model": self.name}
        if self.stage:
            record["step"] = round(self.stage.step)
        record["layer"] = self.best[0]["layer"]
        for metric, score in self.scores.items():
            record |= _with_bounds(metric, score.mean, score.interval)
            if metric in self.baselines:
                baseline = self.baselines[metric]
                margin = self.margins[metric]
                baseline_score = mean_score(baseline, self.key(metric)) or 0.0
                record[f"{metric}_baseline"] = baseline[0]["control"]
                bounds = margin.interval if margin else None
                record |= _with_bounds(f"{metric}_margin", score.mean - baseline_score, bounds)
        for name, score in self.by_phenomenon.items():
            record[f"{PAIR_METRIC}/{name}"] = score.mean
        return record


def in_training_order(rows: Sequence[Row]) -> list[Row]:
    """The rows as given, except that the checkpoints of one model are together and in order."""
    families: dict[Any, list[Row]] = {}
    for row in rows:
        families.setdefault(row.stage.family if row.stage else row, []).append(row)
    ordered = []
    for family in families.values():
        ordered += sorted(family, key=lambda row: row.stage.step if row.stage else 0)
    return ordered


def _dev_score(seeds: Sequence[Run], metric: str) -> float | None:
    """That of the lowest seed alone, since only the winner is given further seeds."""
    return min(seeds, key=lambda run: run["seed"]).metric(f"dev/{metric}")


def _best_on_dev(candidates: Sequence[list[Run]], metric: str) -> list[Run]:
    return max(candidates, key=lambda seeds: _dev_score(seeds, metric) or 0.0)


def _with_bounds(name: str, value: float, bounds: Sequence[float] | None) -> dict[str, Any]:
    low, high = bounds or (None, None)
    return {name: value, f"{name}_low": low, f"{name}_high": high}
