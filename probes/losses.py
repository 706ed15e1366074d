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
    """s = z_head - z_dependent and its type, for each typed edge: (edges, rank) and (edges,).

    `types` and `parents` are (batch, n), or (batch, n, most heads) in a graph. `slots` is
    `Batch.typed`; without it, finding the edges waits for the device.
    """
    types, size, flat = gold["types"].flatten(), points.shape[1], points.flatten(0, 1)
    slots = types.nonzero()[:, 0] if slots is None else slots
    dependents = slots // (len(types) // len(flat))
    heads = dependents - dependents % size + gold["parents"].flatten()[slots]
    return flat.index_select(0, heads) - flat.index_select(0, dependents), types[slots] - 1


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
