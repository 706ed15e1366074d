"""Trees that depend on word order or sentence length alone, with no model and nothing trained."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from probes.data.examples import Batch
from probes.data.sentence import Sentence
from probes.data.targets.dependency import tree_metric
from probes.decoders.dependency import minimum_spanning_trees
from probes.losses import depth_loss, distance_loss
from probes.methods.base import Blueprint, Probe

TreeOfLength = Callable[[int], np.ndarray]  # 0-based parents, with -1 at the root


class Chain(Probe):
    """Predicts the distance |i - j| and the depth i."""

    def __init__(self, blueprint: Blueprint, distances: bool, depths: bool) -> None:
        super().__init__(blueprint)
        self.gives = {"distances": distances, "depths": depths}

    def predict(self, vectors: Tensor) -> dict[str, Tensor]:
        """The chain's distances (batch, n, n) and depths (batch, n), whatever the vectors hold."""
        depths = torch.arange(vectors.shape[1], dtype=vectors.dtype).repeat(len(vectors), 1)
        outputs = {"distances": (depths[:, :, None] - depths[:, None, :]).abs(), "depths": depths}
        return {name: values for name, values in outputs.items() if self.gives[name]}

    def loss(self, batch: Batch) -> Tensor:
        """The absolute error of its outputs, which is reported but never trained on."""
        losses = {"distances": distance_loss, "depths": depth_loss}
        terms = [
            losses[name](values, batch.gold[name], batch.mask, "absolute")
            for name, values in self.predict(batch.vectors).items()
        ]
        return torch.stack(terms).sum()


def chain_tree(length: int) -> np.ndarray:
    """Each word attached to the one before it."""
    return np.arange(length) - 1


def majority_trees(train: Sequence[Sentence]) -> TreeOfLength:
    """For each length, the spanning tree of the edges most frequent in training at that length.

    Of equally frequent edges the shorter wins, so a length that was never seen gets the chain.
    """
    edges: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for sentence in train:
        edges[len(sentence)] += [(i, head - 1) for i, head in enumerate(sentence.heads) if head]

    def tree(length: int) -> np.ndarray:
        counts = np.zeros((length, length))
        dependents, heads = np.array(edges[length], dtype=int).reshape(-1, 2).T
        np.add.at(counts, (dependents, heads), 1)
        places = np.arange(length)
        costs = abs(places[:, None] - places) / length - counts - counts.T
        return np.asarray(minimum_spanning_trees(costs[None])[0])

    return tree


class _FixedTrees(Probe):
    """Predicts the distances of one tree for each sentence length."""

    def __init__(self, blueprint: Blueprint, tree: TreeOfLength) -> None:
        super().__init__(blueprint)
        self.tree = tree

    def predict(self, vectors: Tensor) -> dict[str, Tensor]:
        distances, _ = tree_metric(self.tree(vectors.shape[1]))
        return {"distances": torch.from_numpy(distances).double().expand(len(vectors), -1, -1)}

    def loss(self, batch: Batch) -> Tensor:
        return torch.zeros(())
