"""The labels of gold spans, by attention pooling and a two-layer MLP (Tenney et al. 2019)."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from probes.core.errors import ProbesError
from probes.core.parts import Positive
from probes.data.examples import Batch, Gold
from probes.data.sentence import Sentence
from probes.data.targets.base import Target
from probes.decoders.bracket_tags import chains
from probes.methods.base import Blueprint, Labels, Method, Probe, Projection
from probes.methods.shared import classes

# Lets the layers' weights move far enough within one short fit.
_MIX_GAIN = 10


class SpanLabel(Method):
    # One layer; the embeddings beside the top layer; or a learned mean of all layers.
    input: Literal["layer", "concat", "mix"] = "layer"
    hidden: Positive = 256

    def needs(self) -> set[str]:
        return {"brackets"}

    def check_scaling(self, scaling: str) -> None:
        if self.input == "mix" and scaling == "whiten":
            raise ProbesError(
                "Whitening blends the layers of a mix. Use recipe.scaling=standardise."
            )

    def scorer(self, target: Target) -> str:
        return "span_label"

    def layers(self, layer: int, last_layer: int) -> tuple[int, ...]:
        read = {"layer": {layer}, "concat": {0, last_layer}, "mix": set(range(last_layer + 1))}
        return tuple(sorted(read[self.input]))

    def labels(self, train: Sequence[Sentence]) -> Labels:
        return {"phrases": classes.commonest_first(b[0] for s in train for b in s.brackets)}

    def gold(self, sentence: Sentence, target: Target, labels: Labels) -> Gold:
        """`spans` (spans, 2), and 1 for each of a span's labels, of which a chain has several."""
        found, known = chains(sentence), labels["phrases"]
        table = [[label in chain for label in known] for chain in found.values()]
        return {
            "spans": np.array(list(found), dtype=np.int64).reshape(-1, 2),
            "labels": np.array(table, dtype=np.int8).reshape(-1, len(known)),
        }

    def recipe_defaults(self, target: Target) -> dict[str, Any]:
        return classes.PHRASE_RECIPE | {"epochs": 8}

    def build(self, blueprint: Blueprint) -> Probe:
        return SpanProbe(blueprint, self)


class Mix(nn.Module):
    """A learned mean of layers. Each has its own input scaling, which one matrix cannot absorb."""

    scaling: Tensor

    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(layers))
        self.register_buffer("scaling", torch.ones(width))

    @property
    def weights(self) -> Tensor:
        return (_MIX_GAIN * self.logits).softmax(0)

    def forward(self, vectors: Tensor) -> Tensor:
        """(..., layers * width) -> (..., width)."""
        layers = (vectors * self.scaling.to(vectors.dtype)).unflatten(-1, (len(self.logits), -1))
        return (layers * self.weights.to(vectors.dtype)[:, None]).sum(-2)


class SpanProbe(Probe):
    def __init__(self, blueprint: Blueprint, method: SpanLabel) -> None:
        super().__init__(blueprint)
        mixed, rank = len(blueprint.layers) if method.input == "mix" else 1, blueprint.rank
        self.mix = Mix(mixed, blueprint.width) if method.input == "mix" else None
        self.projection = Projection(blueprint.width // mixed, rank)
        self.attention = nn.Linear(rank, 1, bias=False)
        self.mlp = nn.Sequential(
            nn.Linear(rank, method.hidden),
            nn.Tanh(),
            nn.LayerNorm(method.hidden),
            nn.Linear(method.hidden, len(blueprint.labels["phrases"])),
        )

    def predict(self, vectors: Tensor) -> dict[str, Tensor]:
        return {"words": self.projection(vectors if self.mix is None else self.mix(vectors))}

    def classify(self, words: Tensor, spans: Tensor) -> Tensor:
        """Logits of each label; (batch, n, rank), (batch, spans, 2) -> (batch, spans, labels)."""
        places = torch.arange(words.shape[1], device=words.device)
        inside = (spans[..., :1] <= places) & (places < spans[..., 1:])
        weights = torch.where(inside, self.attention(words).mT, -1e9).softmax(-1)
        return self.mlp(weights @ words)

    def loss(self, batch: Batch) -> Tensor:
        spans = batch.gold["spans"]
        logits = self.classify(self.predict(batch.vectors)["words"], spans)
        gold = batch.gold["labels"].to(logits.dtype)
        errors = binary_cross_entropy_with_logits(logits, gold, reduction="none").sum(-1)
        return ((errors * (spans[..., 1] > 0)).sum(1) / batch.mask.sum(1)).sum()

    def facts(self) -> dict[str, float]:
        weights = [] if self.mix is None else self.mix.weights.tolist()
        return {f"weight_of_layer_{layer}": weight for layer, weight in enumerate(weights)}

    @torch.no_grad()
    def fold(self, scaling: Tensor) -> None:
        if self.mix is None:
            super().fold(scaling)
        else:
            self.mix.scaling.copy_(scaling)
