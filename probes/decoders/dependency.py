"""From a probe's outputs to dependency trees: spanning trees, signs and arborescences."""

from dataclasses import dataclass

import numpy as np
from ufal.chu_liu_edmonds import chu_liu_edmonds

# The library is cubic, so longer input goes to `_tarjan`, which halves a 2,000-word `probes parse`.
LIBRARY_WORDS = 200


def minimum_spanning_trees(distances: np.ndarray, keep: np.ndarray | None = None) -> np.ndarray:
    """Prim's algorithm on a batch, (batch, n, n) -> each word's parent, (batch, n).

    The tree spans the words that `keep` (batch, n) marks. Its first word, and words outside it,
    get -1. Of equal edges the one that comes first in the upper triangle wins, as in Hewitt and
    Manning's scorer.
    """
    batch, size, _ = distances.shape
    outside = np.ones((batch, size), dtype=bool) if keep is None else keep.copy()
    rows = np.arange(batch)
    # Replace each distance by its rank, so that no two edges tie.
    upper = np.triu_indices(size, 1)
    order = distances[:, *upper].argsort(-1, kind="stable")
    ranks = np.zeros((batch, size, size), dtype=np.int32)
    ranks[rows[:, None], upper[0][order], upper[1][order]] = np.arange(order.shape[1])
    ranks += ranks.transpose(0, 2, 1)

    worst_rank = np.iinfo(np.int32).max
    parents = np.full((batch, size), -1)
    best = np.full((batch, size), worst_rank)  # the rank of each word's shortest edge into the tree
    newest = outside.argmax(1)
    for _ in range(size - 1):
        outside[rows, newest] = False
        via_newest = ranks[rows, newest]
        closer = outside & (via_newest < best)
        best = np.where(closer, via_newest, best)
        parents = np.where(closer, newest[:, None], parents)
        newest = np.where(outside, best, worst_rank).argmin(1)
    return parents


def adjacency(parents: np.ndarray) -> np.ndarray:
    """Undirected edges as a symmetric matrix, (..., n) -> (..., n, n)."""
    directed = parents[..., :, None] == np.arange(parents.shape[-1])
    return directed | directed.swapaxes(-1, -2)


def reroot(parents: np.ndarray, root: int) -> np.ndarray:
    """Make `root` the root by reversing the arcs on its path to the old one, (n,) -> (n,)."""
    rerooted = parents.copy()
    previous, node = -1, root
    while node >= 0:
        rerooted[node] = previous
        previous, node = node, parents[node]
    return rerooted


def best_arborescence(scores: np.ndarray) -> np.ndarray:
    """The single-root tree with the highest total score (Chu-Liu-Edmonds).

    `scores` (n, n) is indexed [dependent, head]. Returns each word's parent, with -1 at the root.
    """
    size = len(scores)
    if size == 1:
        return np.array([-1])
    # Node 0 is an artificial root. An arc from it loses more than any choice of other arcs could
    # gain, so the best tree has only one.
    shifted = scores - scores.min()
    padded = np.zeros((size + 1, size + 1))
    padded[1:, 1:] = shifted / (shifted.max() or 1) + size + 1
    heads = chu_liu_edmonds(padded)[0] if size <= LIBRARY_WORDS else _tarjan(padded)
    return np.array(heads[1:]) - 1


def _tarjan(gains: np.ndarray) -> np.ndarray:
    """Tarjan's quadratic-time Chu-Liu-Edmonds, (n, n) -> each node's head. Overwrites `gains`.

    Node 0 must be every word's worst head. The search follows best heads along a path, and
    contracts each cycle into its first node, until one group holds all the words.
    """
    nodes = np.arange(len(gains))
    group = nodes.copy()  # the node into which each node has been contracted
    # At [group, head], the member of the group that has the best arc from that head.
    dependents = np.repeat(nodes[:, None], len(nodes), 1)
    path = [1]
    arcs = []
    head = 1
    while head != 0:
        node = path[-1]
        inside = group == node
        gains[node, inside] = -np.inf
        head = int(gains[node].argmax())
        arcs.append((inside, dependents[node, head], head))
        gains[node] -= gains[node, head]
        first = int(group[head])
        if first in path:
            cycle = np.array(path[path.index(first) :])
            best = cycle[gains[cycle].argmax(0)]
            gains[first] = gains[best, nodes]
            dependents[first] = dependents[best, nodes]
            group[np.isin(group, cycle)] = first
            del path[-len(cycle) :]
        path.append(first)

    # Expand the groups again, the largest first.
    heads = np.full(len(nodes), -1)
    for inside, dependent, head in reversed(arcs):
        if (heads[inside] < 0).all():  # otherwise an arc into a larger group has replaced this one
            heads[dependent] = head
    return heads


def attach_rest(parents: np.ndarray, scores: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Give each word outside the tree its best-scoring head among the words `inside` it."""
    best_heads = np.where(inside, scores, -np.inf).argmax(1)
    return np.where(inside, parents, best_heads)


@dataclass(frozen=True)
class EdgeTypes:
    """The best relation type for each edge vector s = z_head - z_dependent.

    V_c is the prototype of type c. Both arrays are indexed [..., dependent, head].
    """

    cosine: np.ndarray  # max_c cos(s, V_c); for the offset probe, the best log-probability
    type: np.ndarray  # the c that gives it

    @property
    def points_to_head(self) -> np.ndarray:
        """True where an arc fits better than its reverse. In a tie the later word is the head."""
        later = np.triu(np.ones(self.cosine.shape[-2:], dtype=bool), 1)
        reverse = self.cosine.swapaxes(-1, -2)
        return (self.cosine > reverse) | ((self.cosine == reverse) & later)

    @property
    def undirected_type(self) -> np.ndarray:
        """The best type in either direction, argmax_c |cos(s, V_c)|."""
        return np.where(self.points_to_head, self.type, self.type.swapaxes(-1, -2))


def read_edges(points: np.ndarray, prototypes: np.ndarray) -> EdgeTypes:
    """Find the prototype nearest in angle to each ordered pair's edge vector.

    `points` is (n, rank) and `prototypes` is (types, rank).
    """
    units = prototypes / np.maximum(np.linalg.norm(prototypes, axis=1, keepdims=True), 1e-30)
    along = points @ units.T
    gram = points @ points.T
    squared_lengths = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
    lengths = np.sqrt(np.maximum(squared_lengths, 1e-30))
    # Take 128 dependents at a time, to bound the size of the n x n x types array.
    best, types = [], []
    for start in range(0, len(points), 128):
        products = along[None, :, :] - along[start : start + 128, None, :]
        best.append(products.max(-1))
        types.append(products.argmax(-1))
    cosines = np.clip(np.concatenate(best) / lengths, -1, 1)
    return EdgeTypes(cosines, np.concatenate(types))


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
    """Root the spanning tree so that as many arcs as possible agree with `points_to_head`."""
    # A spanning edge is worth more than all the directions together, so every one is kept.
    agreement = adjacency(spanning) * (len(keep) + edges.points_to_head)
    parents = _best_tree(agreement.astype(float), keep)
    return attach_rest(parents, -distances, _kept_or_all(keep))


def rooted_tree(
    distances: np.ndarray, spanning: np.ndarray, depths: np.ndarray | None, keep: np.ndarray
) -> np.ndarray:
    """Root the spanning tree at its shallowest word or, with no depths, at its most central."""
    inside = keep if keep.any() else np.arange(len(keep)) == 0
    height = distances[:, inside].sum(1) if depths is None else depths
    root = int(np.where(inside, height, np.inf).argmin())
    return attach_rest(reroot(spanning, root), -distances, inside)


def _best_tree(scores: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """The best arborescence over the words in `keep`, with the other words attached to it."""
    inside = _kept_or_all(keep)
    words = np.flatnonzero(inside)
    kept_parents = best_arborescence(scores[words][:, words])
    parents = np.full(len(keep), -1)
    parents[words] = np.where(kept_parents < 0, -1, words[kept_parents])
    return attach_rest(parents, scores, inside)


def _kept_or_all(keep: np.ndarray) -> np.ndarray:
    """`keep`, or every word if it marks none: a sentence of punctuation still needs a tree."""
    return keep if keep.any() else ~keep
