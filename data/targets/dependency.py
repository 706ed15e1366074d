"""Path lengths and depths in the dependency tree."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from probes.core.errors import ProbesError
from probes.core.workspace import Workspace
from probes.data.examples import Gold
from probes.data.sentence import Corpus, Sentence
from probes.data.targets.base import Target

if TYPE_CHECKING:
    from probes.models.base import Model


def tree_metric(parents: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return path lengths (n, n) and depths (n,) as int16. Parents count from 0; the root's is -1.

    With A[i, k] = 1 when k is i or an ancestor of i, d(i, j) = |A_i| + |A_j| - 2 A_i · A_j.
    """
    size = len(parents)
    flat_indices: list[int] = []  # of the ones in A
    for node in range(size):
        row_start = node * size
        ancestor = node
        while ancestor >= 0:
            flat_indices.append(row_start + ancestor)
            ancestor = parents[ancestor]
    ancestors = np.zeros((size, size), dtype=np.float32)
    ancestors.ravel()[flat_indices] = 1
    shared = ancestors @ ancestors.T
    counts = shared.diagonal()
    distances = counts[:, None] + counts - 2 * shared
    depths = counts - 1
    return distances.astype(np.int16), depths.astype(np.int16)


class DependencyTarget(Target):
    """`target=dependency`: the basic dependency tree."""

    offers = frozenset({"distances", "depths", "relations", "tags"})

    # Attachment scores are pooled over the corpus's edges, or averaged over its sentences.
    average: Literal["corpus", "sentence"] = "corpus"

    def select(self, corpus: Corpus, model: "Model", workspace: Workspace) -> Corpus:
        """Refuse a corpus in which a sentence has no tree."""
        for split in corpus.splits.values():
            for sentence in split.sentences:
                if not sentence.heads:
                    raise ProbesError(
                        f"{sentence.place}: no dependency tree, which target=dependency needs. "
                        "Choose another target, or a dataset such as ewt, demo or conllu."
                    )
        return corpus

    def gold(self, sentence: Sentence) -> Gold:
        """Return `distances` (n, n), `depths` (n,) and `parents` (n,), with -1 at the root."""
        parents = [head - 1 for head in sentence.heads]
        distances, depths = tree_metric(parents)
        return {"distances": distances, "depths": depths, "parents": np.array(parents)}
