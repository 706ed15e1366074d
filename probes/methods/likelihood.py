"""Probes that give the gold labels a probability, and so can be scored in bits."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from probes.core.errors import ProbesError
from probes.core.parts import Natural, later
from probes.data.examples import Batch, Gold
from probes.data.targets.base import Target
from probes.methods.base import Blueprint, Method, Probe


class Code(NamedTuple):
    """What it costs to send each sentence's gold labels; each is (batch,).

    A label that training did not see has no probability, and is in none of the three.
    """

    nats: Tensor
    uniform: Tensor  # the nats if every choice were equally likely
    words: Tensor  # how many words those are spread over


class LikelihoodProbe(Probe):
    """A probe whose loss is the cross-entropy of the gold labels."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        # With `probe.given`, a second probe that reads only the given layer.
        self.baseline: LikelihoodProbe | None = None

    @abstractmethod
    def code(self, batch: Batch) -> Code:
        """The cost of each sentence's gold labels."""

    @property
    def given_width(self) -> int:
        """How many of the input's first coordinates are the given layer's."""
        return self.blueprint.width // len(self.blueprint.layers)

    def given_alone(self, batch: Batch) -> Batch:
        """What the baseline reads: the batch with zeros in the place of the probed layers."""
        given = batch.vectors[..., : self.given_width]
        padded = torch.nn.functional.pad(given, (0, self.blueprint.width - self.given_width))
        return replace(batch, vectors=padded)

    def baseline_nats(self, batch: Batch) -> Tensor:
        """The cost of each sentence from the given layer alone, (batch,)."""
        assert self.baseline is not None
        return self.baseline.code(self.given_alone(batch)).nats

    def count_nats(self, sent: Sequence[Gold], block: Sequence[Gold]) -> float | None:
        """The cost of `block` from counts of the labels in `sent`; None if it has no such code."""
        return None

    def sentence_losses(self, batch: Batch) -> Tensor:
        """Each sentence's part of the loss, (batch,). All weigh the same, whatever their length."""
        return self.code(batch).nats / batch.mask.sum(1)

    def loss(self, batch: Batch) -> Tensor:
        """The sum over sentences. With `probe.given`, the sum of both probes' losses."""
        losses = self.sentence_losses(batch)
        if self.baseline is not None:
            losses = losses + self.baseline.sentence_losses(self.given_alone(batch))
        return losses.sum()


class LikelihoodMethod(Method):
    """The settings of a `LikelihoodProbe`, which may be conditional on another layer."""

    # Conditional probing (Hewitt et al. 2021): what the layer adds to this one.
    given: Natural | None = later(None)

    recipe: ClassVar[dict[str, Any]] = {}  # its defaults of the fast recipe
    conditional_recipe: ClassVar[dict[str, Any]] = {}  # what `given` changes in those

    @abstractmethod
    def new_probe(self, blueprint: Blueprint) -> LikelihoodProbe:
        """An untrained probe, with no baseline."""

    def probed_layers(self, layer: int, last_layer: int) -> tuple[int, ...]:
        """The layers that it reads, apart from the given one."""
        return (layer,)

    def layers(self, layer: int, last_layer: int) -> tuple[int, ...]:
        """The given layer, if any, and then the probed ones."""
        if self.given is None:
            return self.probed_layers(layer, last_layer)
        if self.given > last_layer:
            raise ProbesError(
                f"probe.given={self.given} is out of range for these vectors. "
                f"Choose a layer from 0 to {last_layer}."
            )
        return (self.given, *self.probed_layers(layer, last_layer))

    def recipe_defaults(self, target: Target) -> dict[str, Any]:
        """Conditional fits follow the dev loss, so that neither is scored past its best."""
        if self.given is None:
            return self.recipe
        return self.recipe | {"stop_early": True} | self.conditional_recipe

    def build(self, blueprint: Blueprint) -> LikelihoodProbe:
        """An untrained probe, with its baseline if it is conditional."""
        probe = self.new_probe(blueprint)
        if self.given is not None:
            probe.baseline = self.new_probe(blueprint)
        return probe
