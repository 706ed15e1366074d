"""Paired tests between two sets of seeds, and Holm's correction for making many."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from probes.core.errors import ProbesError
from probes.metrics.bootstrap import Comparison, compare
from probes.metrics.names import display_name
from probes.metrics.statistic import CONFIDENCE, Statistic
from probes.report.blocks import Cell, Table, score_with_interval
from probes.report.comparison import varying_keys
from probes.report.runs import Run, find_runs, mean_score, seed_statistics
from probes.runs.results import RESULTS, read_results

ALPHA = 0.05
METHOD = (
    "The difference is first minus second, between means over seeds. Its 95% interval and "
    "two-sided p come from a paired bootstrap, widened by the spread over seeds of a side that has "
    "several."
)


@dataclass(frozen=True)
class Corrected(Comparison):
    p_holm: float

    def cells(self, metric: str) -> list[Cell]:
        gain = score_with_interval(metric, self.difference, self.interval, self.p_holm < ALPHA)
        texts = ((f"{p:.3f}" if p >= 0.001 else "<0.001", p) for p in (self.p_value, self.p_holm))
        return [gain, *(Cell(text, numbers={"": p}) for text, p in texts)]


class Pooled(Statistic):
    """The mean of several seeds. It keeps its resampled scores, since it meets many rivals."""

    def __init__(self, seeds: Sequence[Statistic]) -> None:
        self.seeds, self.units = seeds, seeds[0].units
        self.resamples = min(seed.resamples for seed in seeds)
        self.documents = next((s.documents for s in seeds if s.documents is not None), None)
        self.scores = np.array([seed.value() for seed in seeds], float)
        self._known: dict[bytes, np.ndarray] = {}

    @classmethod
    def of(cls, runs: Sequence[Run], key: str) -> "Pooled | None":
        found = seed_statistics(runs, key) if mean_score(runs, key) is not None else []
        return cls(found) if found else None

    def values(self, weights: np.ndarray) -> np.ndarray:
        key = weights.sum(0).tobytes()  # how often each unit is drawn in all
        if key not in self._known:
            self._known[key] = np.mean([seed.values(weights) for seed in self.seeds], 0)
        return self._known[key]


def paired_test(first: Pooled, second: Pooled) -> Comparison | None:
    """The paired bootstrap, with the seeds' variance added and p followed below its floor.

    With e the bootstrap's standard error, and s the standard deviation of a side's n seeds, the
    error is sqrt(e^2 + sum s^2 / n), with Welch and Satterthwaite's degrees of freedom. B resamples
    cannot give a p under 2 / (B + 1), which 26 tests would correct to over 0.05, so where no
    resample crosses zero, p is the tail of that t distribution.
    """
    found = compare([first], [second]) if first.units == second.units else None
    if found is None:
        return None
    gap, (low, high), level = found.difference, found.interval, (1 + CONFIDENCE) / 2
    documents = next((s.documents for s in (first, second) if s.documents is not None), None)
    freedom = first.units - 1 if documents is None else documents.max()
    # The side of the interval that faces zero, in case the resamples are skewed.
    error = gap - low if gap > 0 else high - gap
    error /= ndtri(level) if documents is None else stdtrit(freedom, level)
    sides = (side.scores for side in (first, second) if np.ptp(side.scores))
    parts = [(error**2, freedom), *((s.var(ddof=1) / len(s), len(s) - 1) for s in sides)]
    if (variance := sum(part for part, _ in parts)) < 1e-20:  # every resample is the same
        return found
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    tail = float(2 * stdtr(freedom, -abs(gap) / variance**0.5))
    at_floor = found.p_value < 3 / (min(first.resamples, second.resamples) + 1)
    if len(parts) == 1:
        return Comparison(gap, (low, high), min(tail, found.p_value) if at_floor else found.p_value)
    reach = float(stdtrit(freedom, level) * variance**0.5)
    bounds = min(low, gap - reach), max(high, gap + reach)
    return Comparison(gap, bounds, tail if at_floor else max(tail, found.p_value))


def holm(tests: Sequence[Comparison]) -> list[Corrected]:
    """The k-th smallest of m values of p is multiplied by m - k + 1, and none may overtake."""
    values = np.array([test.p_value for test in tests])
    order, adjusted = values.argsort(), np.empty(len(tests))
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(len(tests), 0, -1))
    pairs = zip(tests, adjusted.clip(max=1).tolist(), strict=True)
    return [Corrected(**asdict(test), p_holm=p) for test, p in pairs]


def same_gold(first: Run, second: Run, split: str) -> bool:
    ours, theirs = (run.results.data.digests for run in (first, second))
    name = split if split in ours else split.partition("/")[0]  # a treebank is part of its split
    return ours.get(name, 0) == theirs.get(name)


def read_seeds(folder: Path) -> list[Run]:
    """One run, or a folder of runs that differ only in their seed."""
    if (folder / RESULTS).exists() or not any(folder.rglob(RESULTS)):
        return [Run(folder, read_results(folder))]
    runs, problems = find_runs(folder)
    if problems:
        raise ProbesError(problems[0])
    others = [key for key in varying_keys(runs) if key != "seed"]
    if others or len({run.results.data.corpus for run in runs}) > 1:
        raise ProbesError(
            f"{folder}: its runs differ in {', '.join(others) or 'data'}, so they are not seeds of "
            "one fit. Name one run, or use `probes report FOLDER --compare A B`."
        )
    return list({run["seed"]: run for run in runs}.values())


def compare_runs(firsts: Sequence[Run], seconds: Sequence[Run]) -> dict[str, Corrected]:
    """Every metric that both have, on every split that holds the same sentences in both."""
    first, second = firsts[0], seconds[0]
    both = f"{first.folder.name} and {second.folder.name}"
    if first.results.conventions != second.results.conventions:
        raise ProbesError(
            f"{both} were scored under different conventions ({first.results.conventions} and "
            f"{second.results.conventions}). Score one again with `probes evaluate`."
        )
    shared = [split for split in first.splits if same_gold(first, second, split)]
    if not shared and _only_relabelled(first, second):
        raise ProbesError(
            f"{both} have different gold labels (control={first['control']} and "
            f"control={second['control']}), so they cannot be paired. Compare their intervals, "
            "or use a control that keeps the labels, such as random_init."
        )
    if not shared:
        raise ProbesError(
            f"{both} were scored on different data, so they cannot be paired. "
            "Score one on the other's dataset with `probes evaluate`."
        )
    found: dict[str, Corrected] = {}
    for split in shared:
        tests = {}
        for key in (key for key in first.results.metrics if key.rpartition("/")[0] == split):
            one, other = Pooled.of(firsts, key), Pooled.of(seconds, key)
            if one and other and (test := paired_test(one, other)):
                tests[key] = test
        found |= zip(tests, holm(list(tests.values())), strict=True)
    if not found:
        raise ProbesError(f"{both} share no metric that can be resampled. Choose like probes.")
    return found


def _only_relabelled(first: Run, second: Run) -> bool:
    same_corpus = first.results.data.corpus == second.results.data.corpus
    same_target = first["target"] == second["target"]
    return same_corpus and same_target and first["control"] != second["control"]


def comparison_table(
    first: Sequence[Run], second: Sequence[Run], found: dict[str, Corrected]
) -> Table:
    rows: list[list[str | Cell]] = []
    for key, test in found.items():
        split, _, metric = key.rpartition("/")
        scores = (score_with_interval(metric, mean_score(s, key), None) for s in (first, second))
        rows.append([split, display_name(metric), *scores, *test.cells(metric)])
    caption = (
        f"{METHOD} Seeds: {len(first)} and {len(second)}. Holm p is corrected for the rows of its "
        "split."
    )
    if first[0].provenance != "gold":
        caption += f" The data is {first[0].provenance}."
    header = ["", "", "First", "Second", "Difference", "p", "Holm p"]
    return Table("comparison", caption, header, rows, 2)
