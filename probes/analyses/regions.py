"""Surprisal by region and condition, and contrasts between conditions, paired over items."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from probes.core.errors import ProbesError
from probes.core.files import to_csv
from probes.data.stimuli.contrasts import parse_contrast
from probes.data.stimuli.items import Item
from probes.metrics.compare import compare
from probes.metrics.items import ItemScores
from probes.report.regions import Summary

Weights = Mapping[str, float]  # by condition
RegionBits = Mapping[str, np.ndarray]  # one item's surprisals: for each condition, (regions,)


@dataclass(frozen=True)
class Design:
    """Items with the same paradigm, conditions and regions, and the contrasts between them."""

    paradigm: str
    members: list[int]  # their positions in the suite
    conditions: list[str]
    regions: list[str]
    contrasts: dict[str, Weights]


def designs_of(items: Sequence[Item], contrasts: Sequence[str]) -> list[Design]:
    """A contrast applies wherever its conditions are. With none, each is set against the first."""
    groups: dict[tuple[str, frozenset[str], tuple[str, ...]], list[int]] = {}
    for index, item in enumerate(items):
        size = len(next(iter(item.conditions.values())))
        regions = tuple(map(item.region_name, range(size)))
        groups.setdefault((item.paradigm, frozenset(item.conditions), regions), []).append(index)
    known = list(dict.fromkeys(name for item in items for name in item.conditions))
    asked = {text: parse_contrast(text, known) for text in contrasts}

    designs = []
    for (paradigm, _, regions), members in groups.items():
        conditions = list(items[members[0]].conditions)
        first, *others = conditions
        weights: dict[str, Weights] = {
            text: given for text, given in asked.items() if given.keys() <= set(conditions)
        }
        if not asked:
            weights = {f"{name} - {first}": {name: 1, first: -1} for name in others}
        designs.append(Design(paradigm, members, conditions, list(regions), weights))
    for text in asked:
        if not any(text in design.contrasts for design in designs):
            raise ProbesError(
                f"analysis.contrasts: no item has all the conditions of {text:.100}. "
                "A contrast is taken within items."
            )
    return designs


def design_notes(designs: Sequence[Design], items: Sequence[Item]) -> list[str]:
    """Names items that cannot be paired with the others of their paradigm."""
    notes = []
    first_of: dict[str, Design] = {}
    for design in designs:
        if first_of.setdefault(design.paradigm, design) is not design:
            notes.append(
                f"Items of {design.paradigm} with other conditions or regions than its first have "
                f"contrasts of their own: {len(design.members):,}, first at "
                f"{items[design.members[0]].place}."
            )
    return notes if len(notes) <= 4 else [*notes[:3], f"So do {len(notes) - 3:,} more groups."]


def summarise(design: Design, items: Sequence[Item], bits: Sequence[RegionBits]) -> Summary:
    """The mean of each condition and contrast in each region, with a 95% interval over items."""
    by_condition = {
        name: np.array([bits[index][name] for index in design.members])
        for name in design.conditions
    }
    conditions = {}
    for name, values in by_condition.items():
        texts = zip(*(items[index].conditions[name] for index in design.members), strict=True)
        # A region that is always empty, such as the comma in "no comma", has no mean to show.
        conditions[name] = [
            _estimate(column) if any(text) else None
            for column, text in zip(values.T, texts, strict=True)
        ]
    contrasts = {}
    for text, weights in design.contrasts.items():
        differences = np.sum([weight * by_condition[name] for name, weight in weights.items()], 0)
        # Equal texts in different batches differ by rounding, which must not pass for an effect.
        contrasts[text] = [_estimate(column) for column in _without_rounding(differences).T]
    about = {"paradigm": design.paradigm, "items": len(design.members), "regions": design.regions}
    return about | {"conditions": conditions, "contrasts": contrasts}


def _without_rounding(differences: np.ndarray) -> np.ndarray:
    """Zero in each region where every item's difference is under a thousandth of a bit."""
    return np.where((abs(differences) < 1e-3).all(0), 0.0, differences)


def _estimate(values: np.ndarray) -> dict[str, float | None]:
    if len(values) > 1 and not values.any():  # `compare` would take these for a proportion
        return {"mean": 0.0, "low": 0.0, "high": 0.0, "p": 1.0}
    found = compare(ItemScores(values, [""] * len(values)))
    low, high = found.interval if found else (None, None)
    p_value = found.p_value if found else None
    return {"mean": float(values.mean()), "low": low, "high": high, "p": p_value}


def regions_csv(items: Sequence[Item], bits: Sequence[RegionBits]) -> str:
    """A row for each item, condition and region. An empty region has a surprisal of 0."""
    rows = []
    for item, of_item in zip(items, bits, strict=True):
        for condition, texts in item.conditions.items():
            for index, text in enumerate(texts):
                key = [item.paradigm, item.id, condition, item.region_name(index)]
                rows.append([*key, text, float(of_item[condition][index]), item.number])
    return to_csv(["paradigm", "id", "condition", "region", "text", "surprisal", "item"], rows)


def contrasts_csv(summaries: Sequence[Summary]) -> str:
    """A row for each paradigm, contrast and region."""
    rows = []
    for summary in summaries:
        for contrast, estimates in summary["contrasts"].items():
            for region, found in zip(summary["regions"], estimates, strict=True):
                key = [summary["paradigm"], contrast, region]
                numbers = [found["mean"], found["low"], found["high"], summary["items"], found["p"]]
                rows.append(key + numbers)
    return to_csv(["paradigm", "contrast", "region", "mean", "low", "high", "items", "p"], rows)
