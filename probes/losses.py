"""Loss functions, and the mean edge vector of each relation type.

Each sentence's loss is normalised by its length and then summed, so that all sentences weigh alike.
"""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

Error = Literal["absolute", "squared"]


def _errors(predicted: Tensor, gold: Tensor, error: Error) -> Tensor:
    """The absolute or squared error of each entry, which is 0 where the gold is unknown."""
    difference = predicted - gold
    if gold.is_floating_point():  # NaN stands for unknown
        difference = difference.masked_fill(gold.isnan(), 0)
    return difference.abs() if error == "absolute" else difference.square()


def distance_loss(predicted: Tensor, gold: Tensor, mask: Tensor, error: Error) -> Tensor:
    """Sum over sentences of sum_ij error / n^2; (batch, n, n) twice and (batch, n) -> ()."""
    word_weights = mask / mask.sum(1, keepdim=True)
    pair_weights = word_weights[:, :, None] * word_weights[:, None, :]
    return (_errors(predicted, gold, error) * pair_weights).sum()


def depth_loss(predicted: Tensor, gold: Tensor, mask: Tensor, error: Error) -> Tensor:
    """Sum over sentences of sum_i error / n; (batch, n) three times -> ()."""
    word_weights = mask / mask.sum(1, keepdim=True)
    return (_errors(predicted, gold, error) * word_weights).sum()


def angular_loss(edges: Tensor, types: Tensor, type_count: int) -> Tensor:
    """Mean over all pairs of (cos(s, s') - [same type])^2; (edges, rank) and (edges,) -> ().

    With unit edges U and one-hot types Y the sum is |U'U|^2 - 2 |Y'U|^2 + sum_c n_c^2, which
    needs no edges x edges matrix.
    """
    units = normalize(edges, dim=-1, eps=1e-6)
    one_hot = (types[:, None] == torch.arange(type_count, device=types.device)).to(units.dtype)
    total = (
        (units.T @ units).square().sum()
        - 2 * (one_hot.T @ units).square().sum()
        + one_hot.sum(0).square().sum()
    )
    return total / max(1, len(edges)) ** 2


def gold_edges(
    points: Tensor, gold: dict[str, Tensor], slots: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The vector s = z_head - z_dependent and the type of each typed gold edge.

    Returns (edges, rank) and (edges,). `points` is (batch, n, rank). `gold["types"]` and
    `gold["parents"]` are (batch, n), or (batch, n, most heads) in a graph, and type 0 marks no
    edge. `slots` is `Batch.typed`, the edges' indices in the flattened types. Without it they are
    found here, which makes the CPU wait for the GPU.
    """
    length = points.shape[1]
    words = points.flatten(0, 1)
    types = gold["types"].flatten()
    if slots is None:
        slots = types.nonzero()[:, 0]
    slots_per_word = len(types) // len(words)
    dependents = slots // slots_per_word
    sentence_starts = dependents - dependents % length
    heads = sentence_starts + gold["parents"].flatten()[slots]
    edges = words.index_select(0, heads) - words.index_select(0, dependents)
    return edges, types[slots] - 1


class Prototypes(nn.Module):
    """The mean training edge V_c of each relation type, (types, rank).

    `alpha` is the weight that the tree decoder gives to cos(s, V_c), against the distance.
    """

    vectors: Tensor
    alpha: Tensor

    def __init__(self, types: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(types, rank))
        self.register_buffer("alpha", torch.ones(()))

    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Set each prototype to the mean of its type's edges, from `gold_edges` batches."""
        sums = torch.zeros_like(self.vectors)
        counts = torch.zeros_like(self.vectors[:, 0])
        for edges, types in batches:
            # Summed by a matrix product, because index_add_ on a GPU sums in no fixed order.
            one_hot = nn.functional.one_hot(types, len(counts)).to(edges.dtype)
            sums += one_hot.T @ edges
            counts += one_hot.sum(0)
        self.vectors.copy_(sums / counts.clamp_min(1)[:, None])
