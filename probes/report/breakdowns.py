"""Scores by relation, arc length, sentence length and depth, at each probe's best layer."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from probes.figures.style import COLOURS
from probes.metrics.compare import interval
from probes.metrics.names import display_name
from probes.metrics.statistic import Statistic
from probes.report.blocks import Cell, Chart, Section, Table
from probes.report.comparison import Series, shown_split
from probes.report.groups import Group
from probes.report.plot import Axis, Panel, chart, line_of
from probes.report.runs import Estimate, Run, group_by
from probes.report.table import RunTable
from probes.runs.results import is_intact

MOST_STRATA, MOST_POINTS, MOST_BASELINES = 24, 130, 2
FEWEST_UNITS = 5  # a stratum that occurs in fewer documents gets no interval
_LONGEST_ARC, _DEEPEST = 10, 8
_LENGTHS = ("01-10", "11-20", "21-30", "31-40", "41-50", "51+")  # as results.json has them
_COLUMNS = ("head", "gold_head", "relation", "gold_relation", "arc_length", "depth", "found")
_FROM_WORDS = ("uuas", "tree_las")

Strata = dict[str, tuple[Estimate, float]]  # each with its count
Words = dict[str, np.ndarray]


def breakdowns_sections(runs: RunTable) -> Iterator[Section]:
    tables: list[Table] = []
    for group in runs.groups:
        run, split = group.runs[0], shown_split(group.runs, "dev")
        if run.sentences(split) != run.results.counts.get(f"{split}/sentences"):
            continue  # its per-word file has other treebanks too
        blocks = list(_blocks(group))
        tables += [block for block in blocks if isinstance(block, Table)]
        if charts := [block for block in blocks if isinstance(block, Chart)]:
            yield Section(f"Where the errors are: {group.title}", charts)
    if tables:
        yield Section("The breakdowns as tables", tables, folded=True)


def _leaders(group: Group) -> list[Series]:
    """The best variant of each model and probe, and the strongest baselines."""
    ranked = sorted(group.series, key=lambda s: s.dev_score(s.best()), reverse=True)
    own = {series.runs[0]: series for series in ranked if not series.is_baseline}
    keys = ("model", "probe", *group.runs[0].options.group)
    kinds = group_by(own, lambda run: tuple(run[key] for key in keys)).values()
    chosen = [own[some[0]] for some in kinds][: len(COLOURS)]
    chosen += [series for series in ranked if series.is_baseline][:MOST_BASELINES]
    return sorted((s for s in group.series if s in chosen), key=lambda s: s.is_baseline)


def _blocks(group: Group) -> Iterator[Chart | Table]:
    chosen, split = _leaders(group), shown_split(group.runs, "dev")
    metrics = group.metrics()
    if not group.runs[0].options.metrics:
        metrics = [series.primary for series in chosen]
        # The per-word file holds the decoded tree, and so gives intervals for Tree LAS, not LAS.
        metrics += ["tree_las"] * ("las" in metrics) + ["parseval_recall"]
    words = cache(lambda run: _read_words(run, split))
    for metric in dict.fromkeys(metrics):
        key, found = f"{split}/{metric}", []
        for series in chosen:
            seeds = series.best()
            whole = metric in _FROM_WORDS and all(
                r.metric(key) is not None and words(r) for r in seeds
            )
            ways = _resampled(seeds, [*map(words, seeds)], key) if whole else _stored(seeds, key)
            found.append((series, ways))
        for index, way in enumerate(
            sorted({w for _, ways in found for w in ways}, key=_is_ordered)
        ):
            name = f"{metric}_breakdown{group.key}" + f"_{way}" * bool(index)
            own = [(series, ways[way]) for series, ways in found if way in ways]
            yield from _show(name, key, way, own, group)


def _is_ordered(way: str) -> tuple[bool, str]:
    return way.endswith(("length", "depth")), way


def _show(
    name: str, key: str, way: str, found: list[tuple[Series, Strata]], group: Group
) -> Iterator[Chart | Table]:
    split, _, metric = key.rpartition("/")
    counts = {s: count for _, strata in reversed(found) for s, (_, count) in strata.items()}
    ordered, words = _is_ordered(way)[0], way.replace("_", " ")
    places = sorted(counts) if ordered else sorted(counts, key=lambda s: (-counts[s], s))
    labels = {place: place.removeprefix("0") if ordered else place for place in places}

    def figure(places: Sequence[str], caption: str) -> Chart:
        lines = [
            line_of(series, {labels[s]: strata[s][0] for s in places if s in strata})
            for series, strata in found
        ]
        axis = Axis(way, counts={labels[s]: counts[s] for s in places}, ordered=ordered)
        return chart(name, caption, axis, [Panel(key, lines)], group.footnote)

    bare = [s.name for s, strata in found if not any(e.interval for e, _ in strata.values())]
    caption = f"{group.title}: {display_name(metric)} on {split} by {words}, at the best layers."
    if len(bare) < len(found):
        unit = found[0][0].runs[0].results.data.resampled.get(split, "sentence")
        caption += (
            f" Intervals are 95%, of the mean over seeds, by a bootstrap over {unit}s; a value "
            f"that occurs in fewer than {FEWEST_UNITS}, or never varies, has none."
        )
    if bare:
        whose = "These runs" if len(bare) == len(found) else f"The runs of {'; '.join(bare)}"
        caption += f" {whose} store too little for intervals."
    if any(name.startswith(f"{split}/") for name in group.runs[0].splits):
        caption += " The words of all treebanks are pooled."
    if left := len(group.series) - len(_leaders(group)):
        caption += f" Weaker rows of the table that are left out: {left}."
    most = len(places) if ordered else min(MOST_STRATA, MOST_POINTS // len(found))
    cut = f" The {most} commonest of {len(places)} are drawn." if most < len(places) else ""
    yield replace(figure(places[:most], caption + cut), data=figure(places, caption).data)
    rows: list[list[str | Cell]] = [
        [
            labels[s],
            f"{counts[s]:,.0f}",
            *(own[s][0].cell(metric) if s in own else "" for _, own in found),
        ]
        for s in places
    ]
    yield Table(name, caption, [words.capitalize(), "Count", *(s.name for s, _ in found)], rows)


def _stored(seeds: Sequence[Run], key: str) -> dict[str, Strata]:
    """From results.json, which has no intervals."""
    found: dict[str, Strata] = {}
    for name in seeds[0].results.breakdowns:
        each = [run.results.breakdowns.get(name, {}) for run in seeds]
        for stratum, first in each[0].items() if name.startswith(f"{key}_by_") else ():
            if all(stratum in own for own in each):
                mean = float(np.mean([own[stratum]["score"] for own in each]))
                strata = found.setdefault(name.removeprefix(f"{key}_by_"), {})
                strata[stratum] = Estimate(mean, None, None, len(seeds)), first["count"]
    return found


def _read_words(run: Run, split: str) -> Words:
    """The scored words: their strata, whether each is right, and the unit that it is drawn with."""
    name = f"scores/{split}-words.csv"
    if not all(is_intact(run.folder, run.results, n) for n in (name, f"scores/{split}.csv")):
        return {}
    with (run.folder / name).open(encoding="utf-8", newline="") as file:
        table = {own[0]: own[1:] for own in zip(*csv.reader(file), strict=True)}
    if not {*table.get("found", [""])} <= {"0", "1"} or "1" not in table["scored"]:
        return {}
    scored, sentences = np.array(table["scored"]) == "1", np.array(table["sentence"], int)
    lengths, sentences = np.bincount(sentences)[sentences][scored], sentences[scored]
    heads, golds, relations, types, arcs, depths, found = (
        np.array(table[column])[scored] for column in _COLUMNS
    )
    statistic = run.statistic(f"{split}/uuas")
    documents = statistic.documents if statistic else None
    return {
        "units": sentences if documents is None else documents[sentences],
        "uuas": found == "1",
        "tree_las": (heads == golds) & (relations == types),
        "by_relation": types,
        "by_arc_length": _capped(arcs, _LONGEST_ARC),
        "by_sentence_length": np.array(_LENGTHS)[((lengths - 1) // 10).clip(max=5)],
        "by_depth": _capped(depths, _DEEPEST),
    }


def _capped(values: np.ndarray, most: int) -> np.ndarray:
    names = np.array([*(f"{value:02}" for value in range(most)), f"{most:02}+"])
    return np.asarray(names[values.astype(float).astype(int).clip(max=most)])


class _Share(Statistic):
    """Right words over all words, each summed by unit, (units,)."""

    def __init__(self, right: np.ndarray, total: np.ndarray, by_document: bool) -> None:
        self.units, self.right, self.total = len(total), right, total
        self.documents = np.arange(self.units) if by_document else None

    def values(self, weights: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.asarray(weights @ self.right / (weights @ self.total))

    def limits(self) -> tuple[float, float]:
        return 0, 1


def _resampled(seeds: Sequence[Run], each: Sequence[Words], key: str) -> dict[str, Strata]:
    """Seeds share their words, so the mean of their scores is the score of their mean."""
    split, _, metric = key.rpartition("/")
    words, right = each[0], np.mean([own[metric] for own in each], 0)
    by_document = seeds[0].results.data.resampled.get(split) == "document"
    found: dict[str, Strata] = {}
    for way in (name for name in words if name.startswith("by_")):
        for stratum in np.unique(words[way]).tolist():
            own = words[way] == stratum
            top, total = (np.bincount(words["units"], weights) for weights in (own * right, own))
            bounds = None
            if np.count_nonzero(total) >= FEWEST_UNITS and np.ptp(right[own]):
                bounds = interval(_Share(top, total, by_document))
            score = Estimate(float(right[own].mean()), bounds, None, len(seeds))
            found.setdefault(way.removeprefix("by_"), {})[stratum] = score, float(own.sum())
    return found
