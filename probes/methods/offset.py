"""The offset probe: one linear map, in which each relation is a translation.

With z = B h, and a vector v_c and a bias b_c for each relation c:

    score(head i, relation c | dependent j) = b_c - |z_i - M z_j - v_c|^2
    score(root | j) = u . z_j + u_0

M is fixed. It is the identity, or with `mirror` it negates the second half of the coordinates.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from probes.core.errors import ProbesError
from probes.data.examples import Batch, Examples, Gold
from probes.data.sentence import Sentence
from probes.data.targets.base import Target
from probes.geometry.base import squared_distances
from probes.methods.base import (
    TREE_RECIPE,
    Blueprint,
    Labels,
    Projection,
    relation_labels,
    relation_numbers,
)
from probes.methods.likelihood import Code, LikelihoodMethod, LikelihoodProbe

# Chosen on EWT dev.
RECIPE = TREE_RECIPE | {"epochs": 7, "batch_words": 4096}
# All but B are stored at 1 / _GAIN of their size, so that one learning rate serves both.
_GAIN = 100
# Dependents whose scores for every head and relation are held at once.
_BLOCK = 32


class Offset(LikelihoodMethod):
    """A softmax over each word's heads and relations, by how well an offset joins the two."""

    mirror: bool = True
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2  # of the activations, in training

    def needs(self) -> set[str]:
        return {"distances", "relations"}

    def check(self, target: Target) -> None:
        super().check(target)
        if "graph" in target.offers:
            raise ProbesError(
                f"probe={self.label} gives each word one head, and in target={target.label} a word "
                "may have several. Use probe=polar."
            )

    def labels(self, train: Sequence[Sentence]) -> Labels:
        return relation_labels(train, self.label)

    def gold(self, sentence: Sentence, target: Target, labels: Labels) -> Gold:
        return {"types": relation_numbers(sentence, labels["relations"])}

    def recipe_defaults(self, target: Target) -> dict[str, Any]:
        return RECIPE

    def new_probe(self, blueprint: Blueprint) -> "OffsetProbe":
        return OffsetProbe(blueprint, self)


class Scores(NamedTuple):
    """The square, expanded: score(i, c | j) = pairs[j, i] + heads[i, c] + dependents[j, c]."""

    pairs: Tensor  # (batch, n, n)
    heads: Tensor  # (batch, n, relations)
    dependents: Tensor  # (batch, n, relations)
    roots: Tensor  # (batch, n)

    def log_totals(self, mask: Tensor) -> Tensor:
        """Each word's log-sum-exp over all its choices; (batch, n) -> (batch, n).

        The sum over relations is a product of two matrices, so no (n, n, relations) array is made.
        It is in float64, since it underflows where a head and a dependent favour other relations.
        """
        wide = torch.float32 if mask.is_mps else torch.float64  # Apple's GPUs have no float64
        sides = self.dependents.to(wide), self.heads.to(wide)
        tops = [side.detach().amax(-1, keepdim=True) for side in sides]
        sums = (sides[0] - tops[0]).exp() @ (sides[1] - tops[1]).exp().mT
        logs = sums.clamp_min(torch.finfo(wide).tiny ** 0.9).log()
        arcs = (logs + tops[0] + tops[1].mT).to(self.pairs) + self.pairs
        itself = torch.eye(mask.shape[1], dtype=torch.bool, device=mask.device)
        arcs = arcs.masked_fill(itself | (mask[:, None] == 0), -torch.inf)
        return torch.cat([arcs, self.roots[..., None]], -1).logsumexp(-1)


class OffsetProbe(LikelihoodProbe):
    signs: Tensor  # the diagonal of M

    def __init__(self, blueprint: Blueprint, method: Offset) -> None:
        super().__init__(blueprint)
        rank, relations = blueprint.rank, len(blueprint.labels["relations"])
        self.projection = Projection(blueprint.width, rank)
        self.offsets = nn.Parameter(torch.zeros(relations, rank))
        self.biases = nn.Parameter(torch.zeros(relations))
        self.root = nn.Parameter(torch.zeros(rank))
        self.root_bias = nn.Parameter(torch.zeros(()))
        mirrored = rank // 2 if method.mirror else 0
        self.register_buffer("signs", torch.tensor([1.0] * (rank - mirrored) + [-1.0] * mirrored))
        self.dropout = method.dropout
        self.random: torch.Generator | None = None  # only during a fit

    def terms(self) -> list[Tensor]:
        """v (relations, rank), b (relations,), u (rank,) and u_0, at their true size."""
        return [_GAIN * each for each in (self.offsets, self.biases, self.root, self.root_bias)]

    def edges(self, heads: Tensor, dependents: Tensor) -> Tensor:
        """z_i - M z_j, which is compared with v_c; (..., width) twice -> (..., rank)."""
        return self.projection(heads) - self.signs * self.projection(dependents)

    def scores(self, points: Tensor) -> Scores:
        offsets, biases, root, root_bias = self.terms()
        # Moving both ends alike changes no score, and keeps the expanded terms small.
        centre = (points.detach() * (self.signs > 0)).mean(1, keepdim=True)
        heads = points - centre
        dependents, norms = heads * self.signs, heads.square().sum(-1)
        return Scores(
            2 * dependents @ heads.mT - norms[:, None] - norms[..., None],
            heads @ (2 * offsets.T),
            biases - offsets.square().sum(1) - dependents @ (2 * offsets.T),
            points @ root + root_bias,
        )

    def predict(self, vectors: Tensor) -> dict[str, Tensor]:
        """`arcs[j, i]` is the log-probability of head i with its best relation, `types[j, i]`."""
        points = self.projection(vectors)
        scores = self.scores(points)
        totals = scores.log_totals(torch.ones_like(scores.roots))
        blocks = scores.dependents.split(_BLOCK, 1)
        best = [(block[:, :, None] + scores.heads[:, None]).max(-1) for block in blocks]
        return {
            "points": points,
            "distances": squared_distances(points),
            "arcs": torch.cat([b.values for b in best], 1) + scores.pairs - totals[..., None],
            "types": torch.cat([b.indices for b in best], 1),
            "roots": scores.roots - totals,
        }

    def code(self, batch: Batch) -> Code:
        scores, gold = self.scores(self._points(batch.vectors)), batch.gold
        is_root, relations = gold["parents"] < 0, len(self.biases)
        head, relation = gold["parents"].clamp_min(0), (gold["types"] - 1).clamp_min(0)
        arc = scores.pairs.gather(2, head[..., None]) + scores.dependents.gather(
            2, relation[..., None]
        )
        arc = arc[..., 0] + scores.heads.flatten(1).gather(1, head * relations + relation)
        nats = scores.log_totals(batch.mask) - torch.where(is_root, scores.roots, arc)
        counted = (is_root | (gold["types"] > 0)) * batch.mask
        choices, words = (batch.mask.sum(1) - 1) * relations + 1, counted.sum(1)
        return Code((nats * counted).sum(1), words * choices.log(), words)

    def weigh(self, nats: Tensor, batch: Batch) -> Tensor:
        """Every word weighs the same, as it does in the attachment scores."""
        return nats

    def prepare(self, train: Examples, seed: int) -> None:
        self.random = torch.Generator(self.signs.device).manual_seed(seed)
        if self.baseline is not None:
            self.baseline.prepare(train, seed)

    def finish(self, train: Examples) -> None:
        self.random = None
        if self.baseline is not None:
            self.baseline.finish(train)

    def _points(self, vectors: Tensor) -> Tensor:
        if not (self.training and self.dropout and self.random):
            return self.projection(vectors)
        # A sentence's words share one mask: drawing one for each would outlast the product.
        size = (len(vectors), 1, vectors.shape[-1])
        kept = torch.rand(size, generator=self.random, device=vectors.device) >= self.dropout
        return self.projection(vectors * kept.to(vectors.dtype)) / (1 - self.dropout)
