"""Arcs, and their probabilities after some words of a sentence have been read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from probes.decoders.dependency import likeliest_tree

# Heads that are not among the words read, which count from 1.
ROOT, LATER = 0, -1


class Arc(NamedTuple):
    """Words count from 1. Head 0 is the root, and head -1 is a word still to come."""

    word: int
    head: int
    relation: str


@dataclass(frozen=True)
class Step:
    """The log-probabilities of each word's choices after k words. A word's sum to probability 1."""

    relations: Sequence[str]
    arcs: np.ndarray  # (k, k, relations), indexed [word, head, relation]; -inf for a word itself
    root: np.ndarray  # (k,)
    later: np.ndarray | None  # (k, relations); None if no word is to come

    @classmethod
    def normalised(
        cls, relations: Sequence[str], arcs: Tensor, root: Tensor, later: Tensor | None = None
    ) -> Self:
        """From scores of those shapes, by one softmax for each word."""
        choices = [arcs.flatten(1), root[:, None]] + ([] if later is None else [later])
        totals = torch.cat(choices, 1).logsumexp(1)
        return cls(
            relations,
            (arcs - totals[:, None, None]).cpu().numpy(),
            (root - totals).cpu().numpy(),
            None if later is None else (later - totals[:, None]).cpu().numpy(),
        )

    def __len__(self) -> int:
        """The number of words read."""
        return len(self.root)

    def head_probabilities(self) -> np.ndarray:
        """P(head | word), summed over relations; (k, k + 2).

        A head's number is its column: 0 is the root, and -1, the last, a word still to come.
        """
        later = np.zeros(len(self)) if self.later is None else np.exp(self.later).sum(1)
        return np.column_stack([np.exp(self.root), np.exp(self.arcs).sum(2), later])

    def best_relations(self) -> np.ndarray:
        """The name of the likeliest relation to each head, in the same columns; (k, k + 2)."""
        names = np.array(self.relations, object)
        root = np.full(len(self), "root", object)
        later = (
            np.full(len(self), "", object) if self.later is None else names[self.later.argmax(1)]
        )
        return np.column_stack([root, names[self.arcs.argmax(2)], later])

    def parse(self, keep: np.ndarray) -> list[Arc]:
        """The likeliest arcs, one a word, that have no cycle and at most one root.

        Only the words that `keep` (k,) marks may be heads. If no word is to come, this is a tree.
        """
        size = len(self)
        arcs, root = self.arcs.max(2), self.root
        # The decoder needs finite scores, and never takes the diagonal.
        np.fill_diagonal(arcs, root)
        if self.later is not None:
            # One more node stands for all later words. It is the root, or hangs anywhere for free.
            arcs = np.pad(np.column_stack([arcs, self.later.max(1)]), [(0, 1), (0, 0)])
            root, keep = np.append(root, 0), np.append(keep, True)
        heads = likeliest_tree(arcs, root, keep)[:size] + 1
        heads[heads > size] = LATER
        names = self.best_relations()[np.arange(size), heads]
        return list(map(Arc, range(1, size + 1), heads.tolist(), names))
