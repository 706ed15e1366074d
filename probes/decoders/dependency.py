"""From a probe's outputs to dependency trees: spanning trees, signs and arborescences."""

from dataclasses import dataclass

import numpy as np
from ufal.chu_liu_edmonds import chu_liu_edmonds

# The library takes cubic time, but is the faster for all ordinary sentences.
LIBRARY_WORDS = 200


def minimum_spanning_trees(distances: np.ndarray, keep: np.ndarray | None = None) -> np.ndarray:
    """Prim's algorithm on a batch, (batch, n, n) -> each word's parent, (batch, n).

    The tree spans the words that `keep` (batch, n) marks. Its first word, and words outside it,
    get -1. Of equal edges the one that comes first in the upper triangle wins, as in Hewitt and
    Manning's scorer.
    """
    batch, size, _ = distances.shape
    waiting = np.ones((batch, size), dtype=bool) if keep is None else keep.copy()
    rows, upper = np.arange(batch), np.triu_indices(size, 1)
    order = distances[:, *upper].argsort(-1, kind="stable")
    ranks = np.zeros((batch, size, size), dtype=np.int32)
    ranks[rows[:, None], upper[0][order], upper[1][order]] = np.arange(order.shape[1])
    ranks += ranks.transpose(0, 2, 1)

    never = np.iinfo(np.int32).max
    parents, best = np.full((batch, size), -1), np.full((batch, size), never)
    newest = waiting.argmax(1)
    for _ in range(size - 1):
        waiting[rows, newest] = False
        offered = ranks[rows, newest]
        closer = waiting & (offered < best)
        best, parents = np.where(closer, offered, best), np.where(closer, newest[:, None], parents)
        newest = np.where(waiting, best, never).argmin(1)
    return parents


def adjacency(parents: np.ndarray) -> np.ndarray:
    """Undirected edges as a symmetric matrix, (..., n) -> (..., n, n)."""
    directed = parents[..., :, None] == np.arange(parents.shape[-1])
    return directed | directed.swapaxes(-1, -2)


def reroot(parents: np.ndarray, root: int) -> np.ndarray:
    """The same tree hanging from `root`, (n,) -> (n,)."""
    turned, previous, node = parents.copy(), -1, root
    while node >= 0:
        turned[node], previous, node = previous, node, parents[node]
    return turned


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


@dataclass(frozen=True)
class EdgeTypes:
    """Readings of s = z_head - z_dependent; each array is indexed [..., dependent, head]."""

    cosine: np.ndarray  # max_c cos(s, V_c); for the offset probe, the best log-probability
    type: np.ndarray  # the c that gives it

    @property
    def points_to_head(self) -> np.ndarray:
        """True where the cosine of largest size is positive. In a tie the later word heads."""
        later = np.triu(np.ones(self.cosine.shape[-2:], dtype=bool), 1)
        back = self.cosine.swapaxes(-1, -2)
        return (self.cosine > back) | ((self.cosine == back) & later)

    @property
    def undirected_type(self) -> np.ndarray:
        """argmax_c |cos(s, V_c)|."""
        return np.where(self.points_to_head, self.type, self.type.swapaxes(-1, -2))


def read_edges(points: np.ndarray, prototypes: np.ndarray) -> EdgeTypes:
    """Compare every ordered pair with every prototype; (n, rank) and (types, rank)."""
    units = prototypes / np.maximum(np.linalg.norm(prototypes, axis=1, keepdims=True), 1e-30)
    along = points @ units.T
    gram = points @ points.T
    lengths = np.sqrt(np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 1e-30))
    # A block of dependents at a time, to bound the n x n x types array.
    best, types = [], []
    for start in range(0, len(points), 128):
        products = along[None, :, :] - along[start : start + 128, None, :]
        best.append(products.max(-1))
        types.append(products.argmax(-1))
    return EdgeTypes(np.clip(np.concatenate(best) / lengths, -1, 1), np.concatenate(types))


def arborescence_tree(
    distances: np.ndarray, edges: EdgeTypes, keep: np.ndarray, alpha: float
) -> np.ndarray:
    """The best tree under alpha * max_c cos(s, V_c) - distance, over the words in `keep`."""
    return _best_tree(alpha * edges.cosine - distances, keep)


def likeliest_tree(arcs: np.ndarray, roots: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """The single-root tree over the words in `keep` with the highest sum of scores.

    `arcs` (n, n) is indexed [dependent, head], and `roots` is (n,). Every word but the root has
    one arc, so taking each word's root score off its arcs moves all trees by the same amount.
    """
    return _best_tree(arcs - roots[:, None], keep)


def signed_tree(
    distances: np.ndarray, spanning: np.ndarray, edges: EdgeTypes, keep: np.ndarray
) -> np.ndarray:
    """The spanning tree, rooted so that it agrees with as many signs as a tree can."""
    agreement = adjacency(spanning) * (len(keep) + edges.points_to_head)
    return attach_rest(_best_tree(agreement.astype(float), keep), -distances, _or_all(keep))


def rooted_tree(
    distances: np.ndarray, spanning: np.ndarray, depths: np.ndarray | None, keep: np.ndarray
) -> np.ndarray:
    """The spanning tree, hung from its shallowest word or, with no depths, its most central."""
    inside = keep if keep.any() else np.arange(len(keep)) == 0
    height = distances[:, inside].sum(1) if depths is None else depths
    root = int(np.where(inside, height, np.inf).argmin())
    return attach_rest(reroot(spanning, root), -distances, inside)


def _best_tree(scores: np.ndarray, keep: np.ndarray) -> np.ndarray:
    inside = _or_all(keep)
    words = np.flatnonzero(inside)
    among = best_arborescence(scores[words][:, words])
    parents = np.full(len(keep), -1)
    parents[words] = np.where(among < 0, -1, words[among])
    return attach_rest(parents, scores, inside)


def _or_all(keep: np.ndarray) -> np.ndarray:
    """A sentence of nothing but punctuation still needs a tree."""
    return keep if keep.any() else ~keep
