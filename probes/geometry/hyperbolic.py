"""Hyperbolic space of curvature -1, in normal coordinates.

A point is a vector: its direction from the origin, times its distance from it. Ball coordinates
round to the boundary at a distance of 17 in fp32, and these never do. Each formula is divided
through by its largest exponential, so that none overflows.
"""

import torch
from torch import Tensor

from probes.geometry.base import squared_distances

_TINY = 1e-30
_SHORTEST = 1e-12  # a vector shorter than this has no direction


def pairwise_distances(points: Tensor) -> Tensor:
    """(batch, n, rank) -> (batch, n, n), with no n x n x rank tensor."""
    radii, units = _polar(points)
    return _third_side(radii, radii.mT, squared_distances(units))


def distance(first: Tensor, second: Tensor) -> Tensor:
    """Between paired points, (..., rank) twice -> (...)."""
    (a, u), (b, v) = _polar(first), _polar(second)
    return _third_side(a, b, _squared_norm(u - v))[..., 0]


def midpoint(first: Tensor, second: Tensor) -> Tensor:
    """(X + Y) / (2 cosh(d / 2)) on the hyperboloid, (..., rank) twice -> (..., rank)."""
    (a, u), (b, v) = _polar(first), _polar(second)
    apart, farther = _third_side(a, b, _squared_norm(u - v)), torch.maximum(a, b)
    total = (a - farther).exp() * _rise(a) * u + (b - farther).exp() * _rise(b) * v
    size, unit = _polar(total / (2 + 2 * (-apart).exp()))
    exponent = farther - apart / 2
    return unit * (exponent + (size + (size.square() + (-2 * exponent).exp() + _TINY).sqrt()).log())


def direction(start: Tensor, end: Tensor) -> Tensor:
    """Where `end` lands when `start` slides along its geodesic to the origin.

    That is log_start(end) after parallel transport; (..., rank) twice -> (..., rank).
    """
    (a, u), (b, v) = _polar(start), _polar(end)
    chord = _squared_norm(u - v)
    across = (-a).exp() * _rise(b) * (v - u + chord / 2 * u)
    along = (-2 * a).exp() - (-2 * b).exp() - (2 - _rise(a)) * _rise(b) * chord / 4
    heading = across + along * u
    unit = heading / heading.norm(dim=-1, keepdim=True).clamp_min(_TINY)
    return torch.where(chord > 0, unit * _third_side(a, b, chord), end - start)


def to_ball(points: Tensor) -> Tensor:
    """Coordinates in the unit Poincaré ball, (..., rank) -> (..., rank)."""
    radii, units = _polar(points)
    return units * (radii / 2).tanh()


def _third_side(a: Tensor, b: Tensor, chord: Tensor) -> Tensor:
    """The law of cosines, for radii a and b whose unit vectors are sqrt(chord) apart.

    sinh^2(d / 2) = sinh^2((a - b) / 2) + sinh(a) sinh(b) chord / 4, which is exp(a + b) w below.
    """
    p, q = (-a).exp(), (-b).exp()
    w = torch.addcmul((p / 2 - q / 2).square() + _TINY, _rise(a) / 16 * _rise(b), chord)
    general = torch.add(a + b, (w.sqrt() + torch.addcmul(w, p, q).sqrt()).log(), alpha=2)
    # On one ray w can underflow; this also makes a point's distance to itself exactly zero.
    return torch.where(chord > 0, general, (a - b).abs())


def _rise(radius: Tensor) -> Tensor:
    """2 sinh(r) / exp(r), which rises from 0 to 1."""
    return -(-2 * radius).expm1()


def _polar(points: Tensor) -> tuple[Tensor, Tensor]:
    """Lengths (..., 1) and unit vectors (..., rank)."""
    radii = points.norm(dim=-1, keepdim=True)
    return radii, points / radii.clamp_min(_SHORTEST)


def _squared_norm(vectors: Tensor) -> Tensor:
    return vectors.square().sum(-1, keepdim=True)
