"""Hyperbolic space of curvature -1, in normal coordinates.

A point is a vector: its direction from the origin, times its distance from it. Ball coordinates are
not used, because in fp32 they round to the boundary at a distance of 17. Each formula is divided
through by its largest exponential, so that none overflows.

In the formulas, a and b are the radii of two points, u and v are their unit vectors, and `chord` is
|u - v|^2.
"""

import torch
from torch import Tensor

from probes.geometry.base import squared_distances

_TINY = 1e-30
_SHORTEST = 1e-12  # a vector shorter than this has no direction


def pairwise_distances(points: Tensor) -> Tensor:
    """All geodesic distances, (batch, n, rank) -> (batch, n, n).

    No n x n x rank tensor is built.
    """
    radii, units = _polar(points)
    return _law_of_cosines(radii, radii.mT, squared_distances(units))


def distance(first: Tensor, second: Tensor) -> Tensor:
    """The geodesic distance between paired points, (..., rank) twice -> (...)."""
    a, u = _polar(first)
    b, v = _polar(second)
    return _law_of_cosines(a, b, _squared_norm(u - v))[..., 0]


def midpoint(first: Tensor, second: Tensor) -> Tensor:
    """The point halfway along the geodesic, (..., rank) twice -> (..., rank).

    On the hyperboloid it is (X + Y) / (2 cosh(d / 2)), for points X and Y at distance d.
    """
    a, u = _polar(first)
    b, v = _polar(second)
    d = _law_of_cosines(a, b, _squared_norm(u - v))
    larger = torch.maximum(a, b)
    # The spatial part of X + Y, which is sinh(a) u + sinh(b) v, times 2 / exp(larger).
    total = (a - larger).exp() * _scaled_sinh(a) * u + (b - larger).exp() * _scaled_sinh(b) * v
    size, unit = _polar(total / (2 + 2 * (-d).exp()))
    # The midpoint's radius is asinh(size * exp(exponent)), here expanded so as not to overflow.
    exponent = larger - d / 2
    root = (size.square() + (-2 * exponent).exp() + _TINY).sqrt()
    radius = exponent + (size + root).log()
    return unit * radius


def direction(start: Tensor, end: Tensor) -> Tensor:
    """log_start(end), parallel transported to the origin, (..., rank) twice -> (..., rank).

    This is where `end` lands under the translation that moves `start` to the origin.
    """
    a, u = _polar(start)
    b, v = _polar(end)
    chord = _squared_norm(u - v)
    # The components perpendicular and parallel to u, up to a common positive factor.
    across = (-a).exp() * _scaled_sinh(b) * (v - u + chord / 2 * u)
    along = (-2 * a).exp() - (-2 * b).exp() - (2 - _scaled_sinh(a)) * _scaled_sinh(b) * chord / 4
    heading = across + along * u
    unit = heading / heading.norm(dim=-1, keepdim=True).clamp_min(_TINY)
    return torch.where(chord > 0, unit * _law_of_cosines(a, b, chord), end - start)


def to_ball(points: Tensor) -> Tensor:
    """Coordinates in the unit Poincaré ball, (..., rank) -> (..., rank)."""
    radii, units = _polar(points)
    return units * (radii / 2).tanh()


def _law_of_cosines(a: Tensor, b: Tensor, chord: Tensor) -> Tensor:
    """The distance d between points of radii a and b whose unit vectors are sqrt(chord) apart.

    sinh^2(d / 2) = sinh^2((a - b) / 2) + sinh(a) sinh(b) chord / 4, which is exp(a + b) w below.
    """
    p = (-a).exp()
    q = (-b).exp()
    w = torch.addcmul(
        (p / 2 - q / 2).square() + _TINY, _scaled_sinh(a) / 16 * _scaled_sinh(b), chord
    )
    # d = 2 asinh(sqrt(exp(a + b) w)) = a + b + 2 log(sqrt(w) + sqrt(w + p q))
    root_sum = w.sqrt() + torch.addcmul(w, p, q).sqrt()
    general = torch.add(a + b, root_sum.log(), alpha=2)
    # For points on one ray from the origin w can underflow, so use |a - b|. This also makes a
    # point's distance to itself exactly zero.
    return torch.where(chord > 0, general, (a - b).abs())


def _scaled_sinh(radius: Tensor) -> Tensor:
    """2 sinh(r) / exp(r), which rises from 0 to 1."""
    return -(-2 * radius).expm1()


def _polar(points: Tensor) -> tuple[Tensor, Tensor]:
    """Lengths (..., 1) and unit vectors (..., rank)."""
    radii = points.norm(dim=-1, keepdim=True)
    return radii, points / radii.clamp_min(_SHORTEST)


def _squared_norm(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1, keepdim=True)
