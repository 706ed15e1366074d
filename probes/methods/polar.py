"""The polar probe (Diego-Simón et al. 2024): distance gives the tree, direction the relations."""

from typing import Literal, Self

from pydantic import model_validator
from torch import Tensor

from probes.core.parts import Weight
from probes.data.examples import Batch
from probes.losses import angular_loss
from probes.methods.base import Blueprint
from probes.methods.distance import Distance, DistanceProbe
from probes.relations import gold_edges


class Polar(Distance):
    """The angular probe is this with no distance term."""

    relations: Literal[True] = True
    distance_weight: Weight = 1.0
    angular_weight: Weight = 10.0

    @model_validator(mode="after")
    def _has_a_loss(self) -> Self:
        if not (self.distance_weight or self.angular_weight):
            raise ValueError("distance_weight and angular_weight are both 0; raise one of them")
        return self

    def fits_distances(self) -> bool:
        return bool(self.distance_weight)

    def build(self, blueprint: Blueprint) -> "PolarProbe":
        return PolarProbe(blueprint, self)


class PolarProbe(DistanceProbe):
    def __init__(self, blueprint: Blueprint, method: Polar) -> None:
        super().__init__(blueprint, method)
        self.distance_weight, self.angular_weight = method.distance_weight, method.angular_weight

    def points_loss(self, points: Tensor, batch: Batch) -> Tensor:
        edges, types = gold_edges(points, batch.gold)
        angular = angular_loss(edges, types, len(self.blueprint.labels["relations"]))
        loss = self.angular_weight * len(points) * angular
        if self.distance_weight:
            loss = loss + self.distance_weight * super().points_loss(points, batch)
        return loss
