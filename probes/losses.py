"""Losses, and relation types as directions. A loss over sentences is summed, so all weigh alike."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

Error = Literal["absolute", "squared"]


def _errors(predicted: Tensor, gold: Tensor, error: Error) -> Tensor:
    difference = predicted - gold
    if gold.is_floating_point():  # NaN stands for unknown
        difference = difference.masked_fill(gold.isnan(), 0)
    return difference.abs() if error == "absolute" else difference.square()


def distance_loss(predicted: Tensor, gold: Tensor, mask: Tensor, error: Error) -> Tensor:
    """Sum over sentences of sum_ij error / n^2; (batch, n, n) twice and (batch, n) -> ()."""
    weights = mask / mask.sum(1, keepdim=True)
    return (_errors(predicted, gold, error) * (weights[:, :, None] * weights[:, None, :])).sum()


def depth_loss(predicted: Tensor, gold: Tensor, mask: Tensor, error: Error) -> Tensor:
    """Sum over sentences of sum_i error / n; (batch, n) three times -> ()."""
    return (_errors(predicted, gold, error) * (mask / mask.sum(1, keepdim=True))).sum()


def angular_loss(edges: Tensor, types: Tensor, type_count: int) -> Tensor:
    """Mean over all pairs of (cos(s, s') - [same type])^2; (edges, rank) and (edges,) -> ().

    With unit edges U and one-hot types Y the sum is |U'U|^2 - 2 |Y'U|^2 + sum_c n_c^2, which
    needs no edges x edges matrix. Edges of type -1 are left out.
    """
    units = normalize(edges, dim=-1, eps=1e-6) * (types >= 0)[:, None]
    one_hot = (types[:, None] == torch.arange(type_count, device=types.device)).to(units.dtype)
    counts = one_hot.sum(0)
    total = (
        (units.T @ units).square().sum()
        - 2 * (one_hot.T @ units).square().sum()
        + counts.square().sum()
    )
    return total / counts.sum().clamp_min(1).square()


def word_edges(points: Tensor, gold: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """s = z_head - z_dependent and its type, for each of `parents`: (slots, rank) and (slots,).

    `types` and `parents` are (batch, n), or (batch, n, most heads) in a graph. The type is -1
    where there is no typed edge. Dropping those would wait for the device.
    """
    batch, size, rank = points.shape
    firsts = torch.arange(0, batch * size, size, device=points.device)
    heads = gold["parents"].flatten(1).clamp_min(0) + firsts[:, None]
    ends = points.flatten(0, 1).index_select(0, heads.flatten()).view(batch, size, -1, rank)
    return (ends - points[:, :, None]).reshape(-1, rank), gold["types"].flatten() - 1


def gold_edges(points: Tensor, gold: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The typed edges of `word_edges`: (edges, rank) and (edges,)."""
    edges, types = word_edges(points, gold)
    return edges[types >= 0], types[types >= 0]


class Prototypes(nn.Module):
    """The mean training edge of each type, and their weight alpha in the tree decoder."""

    vectors: Tensor
    alpha: Tensor

    def __init__(self, types: int, rank: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(types, rank))
        self.register_buffer("alpha", torch.ones(()))

    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        sums, counts = torch.zeros_like(self.vectors), torch.zeros_like(self.vectors[:, 0])
        for edges, types in batches:
            # A product, because index_add_ on a GPU sums in no fixed order.
            one_hot = nn.functional.one_hot(types, len(counts)).to(edges.dtype)
            sums += one_hot.T @ edges
            counts += one_hot.sum(0)
        self.vectors.copy_(sums / counts.clamp_min(1)[:, None])
