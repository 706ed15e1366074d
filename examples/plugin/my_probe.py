"""A probe of your own: L1 distance after the linear map."""

import torch
from torch import Tensor

from probes.data.examples import Batch
from probes.losses import distance_loss
from probes.methods.base import Blueprint, Method, Probe, Projection


class Manhattan(Method):
    """The settings of `probe=manhattan`."""

    scale: float = 0.25  # each field is a key of the YAML, and of the command line

    def needs(self) -> set[str]:
        """The gold arrays that the target must offer."""
        return {"distances"}

    def build(self, blueprint: Blueprint) -> Probe:
        """Make an untrained probe of the blueprint's width and rank."""
        return ManhattanProbe(blueprint, self.scale)


class ManhattanProbe(Probe):
    """Predicts the tree distance as scale * |B h_i - B h_j|_1."""

    def __init__(self, blueprint: Blueprint, scale: float) -> None:
        super().__init__(blueprint)
        self.scale = scale
        self.projection = Projection(blueprint.width, blueprint.rank)

    def predict(self, vectors: Tensor) -> dict[str, Tensor]:
        """Map (batch, n, width) to points (batch, n, rank) and distances (batch, n, n)."""
        points = self.projection(vectors)
        return {"points": points, "distances": self.scale * torch.cdist(points, points, p=1)}

    def loss(self, batch: Batch) -> Tensor:
        """The absolute error of the distances, summed over the batch's sentences."""
        predicted = self.predict(batch.vectors)["distances"]
        return distance_loss(predicted, batch.gold["distances"], batch.mask, "absolute")
