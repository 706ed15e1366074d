"""Muon (Jordan et al. 2024): momentum whose singular values are all set to about one.

Activations vary far more in some directions than in others, and a step of equal size in every
direction reaches in 3 passes what Adam does in 8. torch.optim.Muon always multiplies in bf16,
which is very slow on CPUs that lack it, and has no place for parameters that are not matrices.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.7
NEWTON_SCHULZ_STEPS = 4
_QUINTIC = (3.4445, -4.775, 2.0315)
# A step's Frobenius norm is this times the rate, whatever the matrix's shape. For a 128 x 768
# matrix each weight then moves by about the rate, as under Adam.
_STEP_SCALE = (128 * 768) ** 0.5


def orthogonalise(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """About U V' for matrix = U S V', by Newton-Schulz iteration in `dtype`."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T, dtype).T
    linear, cubic, quintic = _QUINTIC
    current = (matrix / matrix.norm().clamp_min(1e-30)).to(dtype)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = current @ current.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        current = torch.addmm(current, polynomial, current, beta=linear)
    return current


class Muon(torch.optim.Adam):
    """Muon for `matrices`, and Adam at the same rate for the `others`."""

    def __init__(
        self, matrices: Sequence[Tensor], others: Sequence[Tensor], rate: float, dtype: torch.dtype
    ) -> None:
        super().__init__([{"params": list(matrices)}, {"params": list(others)}], lr=rate)
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Move each matrix along its orthogonalised momentum, and the others by Adam."""
        with torch.enable_grad():
            loss = closure() if closure else None
        group = self.param_groups[0]
        for weight in group["params"]:
            if weight.grad is None:
                continue
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            size = group["lr"] * _STEP_SCALE / min(weight.shape) ** 0.5
            weight.sub_(orthogonalise(momentum, self.dtype), alpha=size)
            weight.grad = None  # so that Adam skips it
        if self.param_groups[1]["params"]:
            super().step()
        return loss
