"""Moving a layer's vectors within a subspace: the maths, and the hook that applies it."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from probes.core.errors import ProbesError
from probes.data.sentence import Sentence
from probes.models.alignment import Aligner
from probes.models.blocks import Site, hooked
from probes.models.text import TextEncoder

log = logging.getLogger(__name__)

ProjectionKind = Literal["least_squares", "orthogonal"]

# A layer norm leaves the covariance singular. This share of the mean variance mends that.
_RIDGE = 1e-8


@dataclass(frozen=True)
class Subspace:
    """What B reads, with the G for which B G = I. Both are float64."""

    read: Tensor  # B with orthonormal rows, (rank, width)
    write: Tensor  # G, (width, rank)

    @classmethod
    def of(cls, matrix: Tensor, covariance: Tensor, kind: ProjectionKind = "least_squares") -> Self:
        """G = Σ Bᵀ (B Σ Bᵀ)⁻¹ moves the vectors least (Belrose et al. 2023); orthogonal, G = Bᵀ."""
        _, sizes, axes = torch.linalg.svd(matrix.double(), full_matrices=False)
        read = axes[sizes > sizes[0] * torch.finfo(torch.float32).eps * 10]
        if kind == "orthogonal":
            return cls(read, read.T)
        shared = read @ covariance + _RIDGE * covariance.diagonal().mean() * read
        return cls(read, torch.linalg.solve(shared @ read.T, shared).T)

    def variance_share(self, covariance: Tensor) -> float:
        """The mean square of G B (h - μ), over that of h - μ."""
        moved = (self.write.T @ self.write) * (self.read @ covariance @ self.read.T)
        return float(moved.sum() / covariance.trace())


@dataclass(frozen=True)
class Edit:
    """h + dose G B (goal - h). The goal is the mean to erase, and another vector to swap."""

    subspace: Subspace | None  # None is the whole space
    dose: float = 1.0

    def __call__(self, states: Tensor, goal: Tensor) -> Tensor:
        """(..., width) -> (..., width), worked out in fp32 at least."""
        exact = states.to(torch.promote_types(states.dtype, torch.float32))
        step = goal.to(exact) - exact
        if self.subspace:
            with torch.autocast(states.device.type, enabled=False):
                step = step @ self.subspace.read.to(exact).T @ self.subspace.write.to(exact).T
        return (exact + self.dose * step).to(states.dtype)


def token_moments(
    encoder: TextEncoder, sentences: Sequence[Sentence], layer: int
) -> dict[str, Tensor]:
    """The `mean` and `covariance` of a layer's token vectors, without start and end tokens."""
    aligner, by_length = encoder.aligner, defaultdict(list)
    for alignment in aligner.align(sentences, Counter()):
        for start in range(0, len(alignment.ids), encoder.capacity):
            piece = alignment.ids[start : start + encoder.capacity]
            by_length[len(piece)].append(aligner.prefix + piece + aligner.suffix)
    width, first, count = encoder.shape().width, len(aligner.prefix), 0
    total, products = torch.zeros(width).double(), torch.zeros(width, width).double()
    for length, rows in by_length.items():
        for ids in torch.tensor(rows).split(max(1, encoder.batch_tokens // length)):
            inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
            states = encoder.states(inputs, [layer])[layer][:, first : first + length]
            vectors = states.flatten(0, 1).cpu().double()
            total, products = total + vectors.sum(0), products + vectors.T @ vectors
            count += len(vectors)
    mean = total / count
    return {"mean": mean, "covariance": products / count - mean.outer(mean)}


def frame_tokens(aligner: Aligner) -> list[int]:
    """Start, end and padding tokens. No probe was trained on them, so no edit touches them."""
    tokenizer = aligner.tokenizer
    roles = (getattr(tokenizer, f"{role}_token_id") for role in ("bos", "eos", "pad", "cls", "sep"))
    return sorted({*aligner.prefix, *aligner.suffix, *roles} - {None})


def edit_where(chosen: Tensor, edit: Edit, states: Tensor, goal: Tensor) -> Tensor:
    """Edit the tokens that `chosen`, (batch, tokens), marks, and none that the model has added."""
    chosen = pad(chosen, (0, states.shape[1] - chosen.shape[1])).to(states.device)
    if goal.ndim == 3:
        goal = pad(goal, (0, 0, 0, states.shape[1] - goal.shape[1]))
    return torch.where(chosen[..., None], edit(states, goal), states)


@contextmanager
def erasing(
    blocks: Sequence[Site], layer: int, edit: Edit, mean: Tensor, aligner: Aligner
) -> Iterator[None]:
    """Edit every forward pass. Tokens are told apart by id, so padding and caches do not matter."""
    frame, seen = torch.tensor(frame_tokens(aligner), dtype=torch.long), dict[str, Tensor]()

    def keep_ids(_: Any, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        ids = named.get("input_ids", args[0] if args else None)
        if ids is None:
            raise ProbesError(
                "Start tokens cannot be told from words in inputs_embeds. Pass input_ids."
            )
        words = ~torch.isin(ids, frame.to(ids.device)).view(-1, ids.shape[-1])
        if not seen and aligner.prefix and words[:, 0].any():
            start = aligner.tokenizer.decode(aligner.prefix)
            log.warning(
                "The probe was trained on text that follows %s, and this input lacks it. Its first "
                "token is edited as a word, which can harm the model far more. Put %s first.",
                *(start, start),
            )
        seen["words"] = words

    with (
        blocks[layer].stack.register_forward_pre_hook(keep_ids, with_kwargs=True),
        hooked(blocks, layer, lambda states: edit_where(seen["words"], edit, states, mean)),
    ):
        yield
