"""A geometry turns projected points into the numbers that are fitted to a tree."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn


class Geometry(nn.Module, ABC):
    """Holds only what a geometry learns; its formulas are plain functions beside it.

    Fitting needs `distances` alone. The other methods serve the midpoint decoder, the merge loss
    and the analyses. They work on positions, which `place` gives, and are flat unless overridden.
    """

    curved: ClassVar[bool] = False
    squares: ClassVar[bool] = False  # whether the square of the distance is what is fitted
    has_depth: ClassVar[bool] = False  # whether a depth probe is part of the published method

    def __init__(self, rank: int, curvature: float = 1.0, learn_curvature: bool = False) -> None:
        super().__init__()

    @abstractmethod
    def distances(self, points: Tensor) -> Tensor:
        """What is fitted to the gold distance, (batch, n, rank) -> (batch, n, n)."""

    def place(self, points: Tensor) -> Tensor:
        """Positions: vectors whose direction and length are those of the way from the origin."""
        return points

    def separation(self, first: Tensor, second: Tensor) -> Tensor:
        """The distance, never squared, between paired positions, (..., rank) twice -> (...)."""
        return (first - second).norm(dim=-1)

    def midpoint(self, first: Tensor, second: Tensor) -> Tensor:
        """The position halfway along the geodesic, (..., rank) twice -> (..., rank)."""
        return (first + second) / 2

    def direction(self, start: Tensor, end: Tensor) -> Tensor:
        """log_start(end), transported to the origin, (..., rank) twice -> (..., rank)."""
        return end - start


def squared_distances(points: Tensor) -> Tensor:
    """|z_i - z_j|^2 from the Gram matrix, (batch, n, rank) -> (batch, n, n)."""
    gram = points @ points.mT
    norms = gram.diagonal(dim1=-2, dim2=-1)
    # Rounding can push the distance of near-identical points below zero.
    return (norms[..., :, None] + norms[..., None, :]).sub(gram, alpha=2).clamp_min(0)


class Squared(Geometry):
    """Squared Euclidean distance (Hewitt and Manning 2019)."""

    squares = True

    def distances(self, points: Tensor) -> Tensor:
        return squared_distances(points)


class Euclidean(Geometry):
    """Euclidean distance, not squared (Sandstrom 2023)."""

    def distances(self, points: Tensor) -> Tensor:
        # The root has no finite slope at zero, where the clamp stops the gradient.
        return squared_distances(points).clamp_min(1e-30).sqrt()
