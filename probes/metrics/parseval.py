"""Matching brackets as EVALB does under Collins's parameters."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from probes.data.sentence import Bracket
from probes.data.spans import Span

SAME_LABELS = {"PRT": "ADVP"}


class Match(NamedTuple):
    """The counts of brackets from which precision and recall follow."""

    matched: int
    gold: int
    predicted: int


def scored_spans(spans: Iterable[Span], keep: Sequence[bool]) -> set[Span]:
    """Spans of two kept words or more, the whole sentence included, counted in kept words."""
    before = [0, *accumulate(map(int, keep))]
    moved = {(before[start], before[end]) for start, end in spans} | {(0, before[-1])}
    return {(start, end) for start, end in moved if end - start > 1}


def match_spans(gold: set[Span], predicted: set[Span]) -> Match:
    """Count the unlabelled spans of each tree, and those of both."""
    return Match(len(gold & predicted), len(gold), len(predicted))


def match_labelled(
    gold: Iterable[Bracket], predicted: Iterable[Bracket], keep: Sequence[bool]
) -> Match:
    """Every bracket over a kept word counts: one-word ones, and each link of a unary chain."""
    before = [0, *accumulate(map(int, keep))]

    def counted(brackets: Iterable[Bracket]) -> Counter[tuple[str, int, int]]:
        return Counter(
            (SAME_LABELS.get(label, label), before[start], before[end])
            for label, start, end in brackets
            if before[end] > before[start]
        )

    in_gold, in_predicted = counted(gold), counted(predicted)
    return Match((in_gold & in_predicted).total(), in_gold.total(), in_predicted.total())


def right_branching(size: int) -> set[Span]:
    """The spans of the tree (a (b (c d))) over `size` words."""
    return {(start, size) for start in range(size - 1)}


def left_branching(size: int) -> set[Span]:
    """The spans of the tree (((a b) c) d) over `size` words."""
    return {(0, end) for end in range(2, size + 1)}
