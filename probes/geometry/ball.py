"""The geometries in the Poincaré ball of curvature -c."""

import math
from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from probes.geometry import hyperbolic
from probes.geometry.base import Geometry

# Flatter than this, fp32 loses the distances to rounding.
LEAST_CURVATURE, MOST_CURVATURE = 1e-6, 1e3
# Adam moves a parameter by less than 0.1 in a whole fit. These gains on the logarithms of c and of
# Q's size let each change by orders of magnitude.
_CURVATURE_GAIN, _STRETCH_GAIN = 100, 50


class Ball(Geometry):
    """The point of z is exp_0(Q tangent(z)), which is Q ⊗ exp_0(tangent(z))."""

    curved = True
    has_matrix: ClassVar[bool] = True  # whether Q is learned, or the identity
    initial_curvature: Tensor

    def __init__(self, rank: int, curvature: float = 1.0, learn_curvature: bool = False) -> None:
        super().__init__(rank)
        # Saved with the probe, so that it stays valid whatever becomes of the defaults.
        self.register_buffer("initial_curvature", torch.tensor(curvature))
        self.bend = nn.Parameter(torch.zeros(())) if learn_curvature else None
        self.matrix = nn.Parameter(torch.eye(rank)) if self.has_matrix else None
        self.stretch = nn.Parameter(torch.zeros(())) if self.has_matrix else None

    @abstractmethod
    def tangent(self, points: Tensor) -> Tensor:
        """log_0 of the ball point that z is mapped to, (..., rank) -> (..., rank)."""

    @property
    def curvature(self) -> Tensor:
        """c, as set or as learned."""
        if self.bend is None:
            return self.initial_curvature
        logarithm = self.initial_curvature.log() + _CURVATURE_GAIN * self.bend
        return logarithm.clamp(math.log(LEAST_CURVATURE), math.log(MOST_CURVATURE)).exp()

    @property
    def q(self) -> Tensor | None:
        if self.matrix is None or self.stretch is None:
            return None
        return self.matrix * (_STRETCH_GAIN * self.stretch).exp()

    def place(self, points: Tensor) -> Tensor:
        tangents, q = self.tangent(points), self.q
        # The ball's metric is twice the flat one at its centre.
        return 2 * (tangents if q is None else tangents @ q.T)

    def distances(self, points: Tensor) -> Tensor:
        scale = self.curvature.sqrt()
        distances = hyperbolic.pairwise_distances(self.place(points) * scale) / scale
        return distances.square() if self.squares else distances

    def separation(self, first: Tensor, second: Tensor) -> Tensor:
        scale = self.curvature.sqrt()
        return hyperbolic.distance(first * scale, second * scale) / scale

    def midpoint(self, first: Tensor, second: Tensor) -> Tensor:
        scale = self.curvature.sqrt()
        return hyperbolic.midpoint(first * scale, second * scale) / scale

    def direction(self, start: Tensor, end: Tensor) -> Tensor:
        scale = self.curvature.sqrt()
        return hyperbolic.direction(start * scale, end * scale) / scale

    def shrunk(self, points: Tensor) -> Tensor:
        """z with its length r replaced by asinh(sqrt(c) r) / sqrt(c)."""
        size = (points.norm(dim=-1, keepdim=True) * self.curvature.sqrt()).clamp_min(1e-9)
        return points * (size.asinh() / size)


class Poincare(Ball):
    """Distance between the points exp_0(z) (Sandstrom 2023)."""

    has_matrix = False

    def tangent(self, points: Tensor) -> Tensor:
        return points


class PoincareSquared(Ball):
    """Squared distance between the points Q ⊗ exp_0(z) (Chen et al. 2021)."""

    squares = True
    # Its depth, d(0, Q ⊗ exp_0(B h))^2, is |2 Q B h|^2 at any curvature: the usual depth probe.
    has_depth = True

    def tangent(self, points: Tensor) -> Tensor:
        return points


class Gnomonic(Ball):
    """Distance between the points Q ⊗ z / sqrt(1 + |z|^2) (Auyespek et al. 2021)."""

    def tangent(self, points: Tensor) -> Tensor:
        return self.shrunk(points)  # r / sqrt(1 + r^2) = tanh(asinh(r))


class Hyperboloid(Ball):
    """Distance between the points Q ⊗ z / (1 + sqrt(1 + |z|^2)) (Auyespek et al. 2021)."""

    def tangent(self, points: Tensor) -> Tensor:
        return self.shrunk(points) / 2  # r / (1 + sqrt(1 + r^2)) = tanh(asinh(r) / 2)
