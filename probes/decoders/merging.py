"""Bottom-up decoders: merge two adjacent constituents until one is left.

Each takes a batch of sentences of one length, and gives binary trees. A constituent is identified
by the index of its first word.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from probes.data.spans import Span

# A new node's distance to each other node, from those of its children a and b, and from d(a, b).
Rule = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
# A function of two arrays of points, taken pair by pair.
Paired = Callable[[np.ndarray, np.ndarray], np.ndarray]

RULES: dict[str, Rule] = {
    "average": lambda a, b, _: (a + b) / 2,
    "nearest": lambda a, b, _: np.minimum(a, b),
    "furthest": lambda a, b, _: np.maximum(a, b),
    "average_minus_one": lambda a, b, _: (a + b) / 2 - 1,
    "nearest_minus_one": lambda a, b, _: np.minimum(a, b) - 1,
    "furthest_minus_one": lambda a, b, _: np.maximum(a, b) - 1,
    # Exact when the distances are those of a tree. For points, see `merge_midpoints`.
    "midpoint": lambda a, b, apart: np.maximum(a, b) - apart / 2,
}


class Nodes(Protocol):
    """The constituents that are left in each sentence of a batch."""

    def costs(self, starts: np.ndarray) -> np.ndarray:
        """The cost of merging each node with the next, from their first words.

        (batch, nodes) -> (batch, nodes - 1).
        """

    def merge(self, left: np.ndarray, right: np.ndarray) -> None:
        """Put the merged node in the place of `left`; both are (batch,)."""


def merge_closest(distances: np.ndarray, rule: str) -> list[list[Span]]:
    """Merge the closest adjacent nodes first (Sandstrom 2023), from distances (batch, n, n).

    `rule` is a key of `RULES`, which gives the new node's distances.
    """
    return _merge_all(_Table(distances, RULES[rule]), *distances.shape[:2])


def neighbour_joining(distances: np.ndarray) -> list[list[Span]]:
    """Merge adjacent nodes by Saitou and Nei's criterion, from distances (batch, n, n)."""
    return _merge_all(_JoiningTable(distances), *distances.shape[:2])


def merge_midpoints(points: np.ndarray, separation: Paired, midpoint: Paired) -> list[list[Span]]:
    """Like `merge_closest`, with each new node at its children's midpoint.

    `points` is (batch, n, rank). `separation` and `midpoint` are those of their geometry.
    """
    return _merge_all(_Points(points, separation, midpoint), *points.shape[:2])


def _merge_all(nodes: Nodes, batch: int, size: int) -> list[list[Span]]:
    """Merge the cheapest adjacent pair size - 1 times, and return each sentence's spans."""
    rows = np.arange(batch)
    borders = np.tile(np.arange(size + 1), (batch, 1))  # where each node starts, and the last ends
    spans = np.zeros((batch, size - 1, 2), dtype=np.int64)
    for step in range(size - 1):
        pair = nodes.costs(borders[:, :-1]).argmin(1)
        left, right, end = (borders[rows, pair + offset] for offset in range(3))
        nodes.merge(left, right)
        spans[:, step, 0] = left
        spans[:, step, 1] = end
        borders = borders[borders != right[:, None]].reshape(batch, -1)
    return [[(start, end) for start, end in tree] for tree in spans.tolist()]


class _Table:
    """Nodes with a table of their distances, which a rule updates after each merge."""

    def __init__(self, distances: np.ndarray, rule: Rule) -> None:
        self.table = distances.astype(float)
        self.rule = rule
        self.rows = np.arange(len(distances))

    def costs(self, starts: np.ndarray) -> np.ndarray:
        return self.table[self.rows[:, None], starts[:, :-1], starts[:, 1:]]

    def merge(self, left: np.ndarray, right: np.ndarray) -> None:
        table, rows = self.table, self.rows
        new = self.rule(table[rows, left], table[rows, right], table[rows, left, right, None])
        table[rows, left] = table[rows, :, left] = new
        table[rows, left, left] = 0


class _JoiningTable(_Table):
    """Nodes with the neighbour-joining cost (nodes - 2) d(a, b) - sum d(a, .) - sum d(b, .)."""

    def __init__(self, distances: np.ndarray) -> None:
        super().__init__(distances, lambda a, b, apart: (a + b - apart) / 2)
        self.sums = self.table.sum(2)  # over the nodes that are left; NaN at a merged one

    def costs(self, starts: np.ndarray) -> np.ndarray:
        count = starts.shape[1]
        if count == 3:  # both pairs tie, so take the right one, as English usually would
            return np.tile([1.0, 0.0], (len(starts), 1))
        sums = self.sums[self.rows[:, None], starts]
        costs = np.asarray((count - 2) * super().costs(starts) - sums[:, :-1] - sums[:, 1:])
        # With four nodes the last pair ties with the first. Drop it, or rounding would choose.
        return costs[:, :2] if count == 4 else costs

    def merge(self, left: np.ndarray, right: np.ndarray) -> None:
        table, rows, sums = self.table, self.rows, self.sums
        gone = np.isnan(sums)
        sums -= table[rows, left] + table[rows, right]
        super().merge(left, right)
        gone[rows, right] = True
        sums += table[rows, left]
        sums[rows, left] = np.where(gone, 0, table[rows, left]).sum(1)
        sums[gone] = np.nan


class _Points:
    """Nodes as points in a geometry, with each one's distance to the next."""

    def __init__(self, points: np.ndarray, separation: Paired, midpoint: Paired) -> None:
        self.points = points.copy()
        self.separation = separation
        self.midpoint = midpoint
        self.rows = np.arange(len(points))
        self.to_next = separation(self.points[:, :-1], self.points[:, 1:])
        self.newest: np.ndarray | None = None

    def costs(self, starts: np.ndarray) -> np.ndarray:
        rows = self.rows[:, None]
        if self.newest is not None:  # only the two distances that touch it have changed
            place = (starts < self.newest[:, None]).sum(1, keepdims=True)
            pairs = np.clip(place - np.arange(2), 0, starts.shape[1] - 2)
            left, right = starts[rows, pairs], starts[rows, pairs + 1]
            ends = self.points[rows, left], self.points[rows, right]
            self.to_next[rows, left] = self.separation(*ends)
        return self.to_next[rows, starts[:, :-1]]

    def merge(self, left: np.ndarray, right: np.ndarray) -> None:
        points, rows = self.points, self.rows
        points[rows, left] = self.midpoint(points[rows, left], points[rows, right])
        self.newest = left
