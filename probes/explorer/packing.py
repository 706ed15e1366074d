"""Distances and probabilities in a form that compresses well. page/data.js unpacks them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from probes.methods.arcs import LATER, Step

# A word's likeliest heads are kept: at most this many, and only from 1%.
MOST_HEADS = 4

History = list[tuple[int, Any]]  # (step, value), for each step at which the value changed


def pack_distances(distances: np.ndarray) -> list[int]:
    """Distances (n, n) in whole tenths, as second differences below the diagonal, row by row.

    Entry (i, j) is d[i, j] - d[i - 1, j] - d[i, j - 1] + d[i - 1, j - 1], where d is 0 outside the
    matrix. In a tree most of these are 0.
    """
    below = np.tril(np.rint(10.0 * distances).astype(int), -1)
    down = np.diff(below, axis=0, prepend=0)
    across = np.diff(down, axis=1, prepend=0)
    packed: list[int] = across[np.tril_indices(len(distances), -1)].tolist()
    return packed


def pack_steps(steps: Iterable[Step], keep: np.ndarray) -> dict[str, list[History]]:
    """For each word, the history of its likeliest heads, and of its arc in the parse so far.

    A value of `heads` lists (head, likeliest relation, percent). A value of `steps` is (head,
    relation); it is there only for a probe that reads word by word. `keep` (n,) marks the words
    that may be heads.
    """
    heads: list[History] = [[] for _ in keep]
    arcs: list[History] = [[] for _ in keep]
    for step in steps:
        read = len(step)
        for history, choices in zip(heads, _likeliest_heads(step), strict=False):
            _record(history, read, choices)
        if read < len(keep):  # after the last word, the page shows the tree that was scored
            for word, head, relation in step.parse(keep[:read]):
                _record(arcs[word - 1], read, (head, relation))
    return {"heads": heads, "steps": arcs} if any(arcs) else {"heads": heads}


def _likeliest_heads(step: Step) -> list[list[tuple[int, str, int]]]:
    probabilities = step.head_probabilities()
    columns = np.argsort(-probabilities, axis=1, kind="stable")[:, :MOST_HEADS]
    percents = np.rint(100 * np.take_along_axis(probabilities, columns, 1)).astype(int)
    relations = np.take_along_axis(step.best_relations(), columns, 1)
    heads = np.where(columns > len(step), LATER, columns)
    rows = zip(heads.tolist(), relations.tolist(), percents.tolist(), strict=True)
    return [[choice for choice in zip(*row, strict=True) if choice[2] > 0] for row in rows]


def _record(history: History, step: int, value: Any) -> None:
    if not history or history[-1][1] != value:
        history.append((step, value))
