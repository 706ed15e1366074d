"""Probes that give the gold labels a probability, and so can be scored in bits."""

from abc import abstractmethod
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from probes.core.errors import ProbesError
from probes.core.parts import Natural, later
from probes.data.examples import Batch
from probes.methods.base import Blueprint, Method, Probe


class Code(NamedTuple):
    """What it costs to send each sentence's gold labels; each is (batch,).

    A label that training did not see has no probability, and is in none of the three.
    """

    nats: Tensor
    uniform: Tensor  # the nats if every choice were equally likely
    words: Tensor  # how many words those are spread over


class LikelihoodProbe(Probe):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        # With `probe.given`, a twin that sees zeros in the place of all but the first layer.
        self.baseline: LikelihoodProbe | None = None

    @abstractmethod
    def code(self, batch: Batch) -> Code: ...

    def baseline_nats(self, batch: Batch) -> Tensor:
        """The twin's cost of each sentence, (batch,)."""
        assert self.baseline is not None
        width = self.blueprint.width
        given = width // len(self.blueprint.layers)
        alone = torch.nn.functional.pad(batch.vectors[..., :given], (0, width - given))
        return self.baseline.code(replace(batch, vectors=alone)).nats

    def weigh(self, nats: Tensor, batch: Batch) -> Tensor:
        """Each sentence's part of the loss. All weigh the same, whatever their length."""
        return nats / batch.mask.sum(1)

    def loss(self, batch: Batch) -> Tensor:
        """The twins share no weight, so one fit of their sum trains each as if it were alone."""
        nats = self.code(batch).nats
        if self.baseline is not None:
            nats = nats + self.baseline_nats(batch)
        return self.weigh(nats, batch).sum()


class LikelihoodMethod(Method):
    # Conditional probing (Hewitt et al. 2021): what the layer adds to this one.
    given: Natural | None = later(None)

    @abstractmethod
    def new_probe(self, blueprint: Blueprint) -> LikelihoodProbe: ...

    def own_layers(self, layer: int, last_layer: int) -> tuple[int, ...]:
        """The layers that it reads, apart from the given one."""
        return (layer,)

    def layers(self, layer: int, last_layer: int) -> tuple[int, ...]:
        if self.given is None:
            return self.own_layers(layer, last_layer)
        if self.given > last_layer:
            raise ProbesError(
                f"probe.given={self.given} is out of range for these vectors. "
                f"Choose a layer from 0 to {last_layer}."
            )
        return (self.given, *self.own_layers(layer, last_layer))

    def check_scaling(self, scaling: str) -> None:
        if self.given is not None and scaling == "whiten":
            raise ProbesError(
                "Whitening blends the layer into probe.given. Use recipe.scaling=standardise."
            )

    def build(self, blueprint: Blueprint) -> LikelihoodProbe:
        probe = self.new_probe(blueprint)
        if self.given is not None:
            probe.baseline = self.new_probe(blueprint)
        return probe
