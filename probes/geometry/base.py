"""A geometry turns projected points into the numbers that are fitted to a tree."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn


class Geometry(nn.Module, ABC):
    """How distances between projected points are measured.

    Fitting needs only `distances`. The other methods are used by the midpoint decoder, the merge
    loss and the analyses. They take positions, as returned by `place`, and are Euclidean unless a
    subclass overrides them.
    """

    curved: ClassVar[bool] = False
    squares: ClassVar[bool] = False  # whether the square of the distance is what is fitted
    has_depth: ClassVar[bool] = False  # whether a depth probe is part of the published method

    def __init__(self, rank: int, curvature: float = 1.0, learn_curvature: bool = False) -> None:
        super().__init__()

    @abstractmethod
    def distances(self, points: Tensor) -> Tensor:
        """The values that are fitted to the gold distances, (batch, n, rank) -> (batch, n, n)."""

    def place(self, points: Tensor) -> Tensor:
        """Map projected points to positions, (..., rank) -> (..., rank).

        A position is in normal coordinates: its length is the point's distance from the origin, and
        its direction is that of the geodesic from the origin to the point.
        """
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
    squared_norms = gram.diagonal(dim1=-2, dim2=-1)
    norm_sums = squared_norms[..., :, None] + squared_norms[..., None, :]
    distances = norm_sums.sub(gram, alpha=2)
    # Rounding can push the distance of near-identical points below zero.
    return distances.clamp_min(0)


class Squared(Geometry):
    """Squared Euclidean distance (Hewitt and Manning 2019)."""

    squares = True

    def distances(self, points: Tensor) -> Tensor:
        """|z_i - z_j|^2, (batch, n, rank) -> (batch, n, n)."""
        return squared_distances(points)


class Euclidean(Geometry):
    """Euclidean distance, not squared (Sandstrom 2023)."""

    def distances(self, points: Tensor) -> Tensor:
        """|z_i - z_j|, (batch, n, rank) -> (batch, n, n)."""
        # The square root's gradient is infinite at zero. The clamp makes it zero there.
        return squared_distances(points).clamp_min(1e-30).sqrt()
