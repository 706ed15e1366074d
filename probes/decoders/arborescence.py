"""The best directed tree with one root (Chu-Liu-Edmonds)."""

import numpy as np
from ufal.chu_liu_edmonds import chu_liu_edmonds

# The library takes cubic time, but is the faster for all ordinary sentences.
LIBRARY_WORDS = 200


def best_arborescence(scores: np.ndarray) -> np.ndarray:
    """Scores indexed [dependent, head], (n, n) -> each word's parent, with -1 at the root."""
    size = len(scores)
    if size == 1:
        return np.array([-1])
    # Every root arc costs more than any choice of other arcs could gain, so only one is taken.
    spread = scores - scores.min()
    padded = np.zeros((size + 1, size + 1))
    padded[1:, 1:] = spread / (spread.max() or 1) + size + 1
    heads = chu_liu_edmonds(padded)[0] if size <= LIBRARY_WORDS else _tarjan(padded)
    return np.array(heads[1:]) - 1


def _tarjan(gains: np.ndarray) -> np.ndarray:
    """The same tree in quadratic time, if node 0 is every word's worst head. Overwrites `gains`.

    Follows best heads along a path and merges each cycle into its first node, until all are one.
    """
    nodes = np.arange(len(gains))
    group, dependents = nodes.copy(), np.repeat(nodes[:, None], len(nodes), 1)
    path, arcs, head = [1], [], 1
    while head:
        node, inside = path[-1], group == path[-1]
        gains[node, inside] = -np.inf
        head = int(gains[node].argmax())
        arcs.append((inside, dependents[node, head], head))
        gains[node] -= gains[node, head]
        first = int(group[head])
        if first in path:
            cycle = np.array(path[path.index(first) :])
            best = cycle[gains[cycle].argmax(0)]
            gains[first], dependents[first] = gains[best, nodes], dependents[best, nodes]
            group[np.isin(group, cycle)] = first
            del path[-len(cycle) :]
        path.append(first)
    heads = np.full(len(nodes), -1)
    for inside, dependent, head in reversed(arcs):
        if (heads[inside] < 0).all():  # else an arc into a larger group has replaced this one
            heads[dependent] = head
    return heads


def attach_rest(parents: np.ndarray, scores: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Give each word outside the tree its best-scoring head among the words `inside` it."""
    return np.where(inside, parents, np.where(inside, scores, -np.inf).argmax(1))
