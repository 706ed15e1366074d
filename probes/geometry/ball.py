"""The geometries in the Poincaré ball of curvature -c."""

import math
from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from probes.geometry import hyperbolic
from probes.geometry.base import Geometry

# Below the least curvature, fp32 loses the distances to rounding.
LEAST_CURVATURE, MOST_CURVATURE = 1e-6, 1e3
# Adam moves a parameter by less than 0.1 in a whole fit. The parameters for log c and for the log
# of Q's scale are multiplied by these gains, so that both can change by orders of magnitude.
_CURVATURE_GAIN, _STRETCH_GAIN = 100, 50


class Ball(Geometry):
    """Base class of the geometries that map a projected point z into the ball.

    The ball point is exp_0(Q tangent(z)), which equals Q ⊗ exp_0(tangent(z)). Q is a (rank, rank)
    matrix, ⊗ is Möbius multiplication, and each subclass defines `tangent`.
    """

    curved = True
    has_matrix: ClassVar[bool] = True  # whether Q is learned, or the identity
    initial_curvature: Tensor

    def __init__(self, rank: int, curvature: float = 1.0, learn_curvature: bool = False) -> None:
        super().__init__(rank)
        # A buffer, so that a saved probe keeps its curvature even if the default changes.
        self.register_buffer("initial_curvature", torch.tensor(curvature))
        # `bend` sets the change in log c, and `stretch` the log of Q's scale. Saved probes store
        # them under these names.
        self.bend = nn.Parameter(torch.zeros(())) if learn_curvature else None
        self.matrix = nn.Parameter(torch.eye(rank)) if self.has_matrix else None
        self.stretch = nn.Parameter(torch.zeros(())) if self.has_matrix else None

    @abstractmethod
    def tangent(self, points: Tensor) -> Tensor:
        """log_0 of the ball point that z is mapped to, (..., rank) -> (..., rank)."""

    @property
    def curvature(self) -> Tensor:
        """The curvature c: its fixed value, or the learned one kept within the allowed range."""
        if self.bend is None:
            return self.initial_curvature
        log_curvature = self.initial_curvature.log() + _CURVATURE_GAIN * self.bend
        return log_curvature.clamp(math.log(LEAST_CURVATURE), math.log(MOST_CURVATURE)).exp()

    @property
    def q(self) -> Tensor | None:
        """The learned matrix Q, (rank, rank), or None if Q is the identity."""
        if self.matrix is None or self.stretch is None:
            return None
        return self.matrix * (_STRETCH_GAIN * self.stretch).exp()

    def place(self, points: Tensor) -> Tensor:
        """The normal coordinates 2 Q tangent(z), (..., rank) -> (..., rank)."""
        tangents = self.tangent(points)
        q = self.q
        if q is not None:
            tangents = tangents @ q.T
        # At the centre of the ball, lengths are twice their Euclidean value.
        return 2 * tangents

    def distances(self, points: Tensor) -> Tensor:
        """Geodesic distances, squared if `squares` is set, (batch, n, rank) -> (batch, n, n)."""
        # The formulas are for curvature -1, so scale by sqrt(c) before them and undo it after.
        scale = self.curvature.sqrt()
        distances = hyperbolic.pairwise_distances(self.place(points) * scale) / scale
        return distances.square() if self.squares else distances

    def separation(self, first: Tensor, second: Tensor) -> Tensor:
        """The geodesic distance between paired positions, (..., rank) twice -> (...)."""
        scale = self.curvature.sqrt()
        return hyperbolic.distance(first * scale, second * scale) / scale

    def midpoint(self, first: Tensor, second: Tensor) -> Tensor:
        """The position halfway along the geodesic, (..., rank) twice -> (..., rank)."""
        scale = self.curvature.sqrt()
        return hyperbolic.midpoint(first * scale, second * scale) / scale

    def direction(self, start: Tensor, end: Tensor) -> Tensor:
        """log_start(end), transported to the origin, (..., rank) twice -> (..., rank)."""
        scale = self.curvature.sqrt()
        return hyperbolic.direction(start * scale, end * scale) / scale

    def shrunk(self, points: Tensor) -> Tensor:
        """Shorten each z from its length r to asinh(sqrt(c) r) / sqrt(c)."""
        lengths = points.norm(dim=-1, keepdim=True)
        scaled = (lengths * self.curvature.sqrt()).clamp_min(1e-9)
        return points * (scaled.asinh() / scaled)


class Poincare(Ball):
    """Distance between the points exp_0(z) (Sandstrom 2023)."""

    has_matrix = False

    def tangent(self, points: Tensor) -> Tensor:
        """Use z itself as the tangent vector."""
        return points


class PoincareSquared(Ball):
    """Squared distance between the points Q ⊗ exp_0(z) (Chen et al. 2021)."""

    squares = True
    # Its depth, d(0, Q ⊗ exp_0(B h))^2, is |2 Q B h|^2 at any curvature: the usual depth probe.
    has_depth = True

    def tangent(self, points: Tensor) -> Tensor:
        """Use z itself as the tangent vector."""
        return points


class Gnomonic(Ball):
    """Distance between the points Q ⊗ z / sqrt(1 + |z|^2) (Auyespek et al. 2021)."""

    def tangent(self, points: Tensor) -> Tensor:
        """log_0 of z / sqrt(1 + |z|^2)."""
        return self.shrunk(points)  # r / sqrt(1 + r^2) = tanh(asinh(r))


class Hyperboloid(Ball):
    """Distance between the points Q ⊗ z / (1 + sqrt(1 + |z|^2)) (Auyespek et al. 2021)."""

    def tangent(self, points: Tensor) -> Tensor:
        """log_0 of z / (1 + sqrt(1 + |z|^2))."""
        return self.shrunk(points) / 2  # r / (1 + sqrt(1 + r^2)) = tanh(asinh(r) / 2)
