"""Each geometry against geoopt, and at the values that break naive formulas."""

import geoopt
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from probes.core.kinds import find
from probes.geometry import hyperbolic
from probes.losses import distance_loss

CURVED = ["poincare", "poincare_squared", "gnomonic", "hyperboloid"]
ALL = ["euclidean", *CURVED]
RANK = 4

seeds = st.integers(0, 10_000)
curvatures = st.sampled_from([2**-10, 0.125, 1.0, 2.0])


def make(name, curvature=1.0, learn=False, seed=0):
    geometry = find("geometry", name)(RANK, curvature, learn).double()
    if getattr(geometry, "matrix", None) is not None:
        geometry.matrix.data += 0.2 * draw(seed + 1, RANK, RANK)
        geometry.stretch.data -= 0.005
    return geometry


def draw(seed, *shape):
    return 0.5 * torch.randn(shape, generator=torch.Generator().manual_seed(seed)).double()


def ball_of(curvature):
    return geoopt.PoincareBall(torch.tensor(curvature).double())


def ball_points(name, geometry, ball, z):
    """The maps as their papers write them."""
    root = (1 + ball.c * z.square().sum(-1, keepdim=True)).sqrt()
    mapped = {"gnomonic": z / root, "hyperboloid": z / (1 + root)}.get(name, ball.expmap0(z))
    return mapped if name == "poincare" else ball.mobius_matvec(geometry.q, mapped)


@pytest.mark.parametrize("name", CURVED)
@given(seed=seeds, curvature=curvatures)
def test_distances_and_depths_agree_with_geoopt(name, seed, curvature):
    geometry, ball, z = make(name, curvature, seed=seed), ball_of(curvature), draw(seed, 2, 5, RANK)
    x = ball_points(name, geometry, ball, z)
    expected = ball.dist(x[:, :, None], x[:, None]) ** (2 if name == "poincare_squared" else 1)
    torch.testing.assert_close(geometry.distances(z), expected, atol=1e-6, rtol=1e-6)
    torch.testing.assert_close(geometry.place(z).norm(dim=-1), ball.dist0(x))


@given(seed=seeds, curvature=curvatures)
def test_midpoints_and_directions_agree_with_geoopt(seed, curvature):
    geometry, ball, z = make("poincare", curvature), ball_of(curvature), draw(seed, 2, 6, RANK)
    z[0, 0], z[1, 1], z[1, 2] = 0, 0, 2 * z[0, 2]  # from the origin, to it, and along one ray
    (x, y), (first, second) = ball.expmap0(z), geometry.place(z)
    torch.testing.assert_close(geometry.separation(first, second), ball.dist(x, y))
    halfway = ball.geodesic(torch.tensor(0.5).double(), x, y)
    torch.testing.assert_close(geometry.midpoint(first, second), 2 * ball.logmap0(halfway))
    transported = ball.transp0back(x, ball.logmap(x, y))
    torch.testing.assert_close(geometry.direction(first, second), 2 * transported)
    scale = curvature**0.5
    torch.testing.assert_close(hyperbolic.to_ball(first * scale) / scale, x)


def test_euclidean_distances_agree_with_cdist():
    z = draw(0, 2, 7, RANK)
    torch.testing.assert_close(make("euclidean").distances(z), torch.cdist(z, z))


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [0, 1e-25, 1e-11, 1, 50, 1e4, 1e15])
def test_losses_and_gradients_are_finite_at_the_extremes(name, dtype, size):
    geometry, z = make(name, learn=True).to(dtype), (size * draw(0, 1, 6, RANK)).to(dtype)
    z[0, 1], z[0, 2], z[0, 3], z[0, 4] = z[0, 0], 0, -z[0, 0], 2 * z[0, 0]
    z.requires_grad_()
    distances, placed = geometry.distances(z), geometry.place(z)
    middles = geometry.midpoint(placed[:, :1], placed)
    loss = distance_loss(distances, torch.ones(1, 6, 6), torch.ones(1, 6), "absolute")
    loss = loss + geometry.separation(middles, placed).sum()
    loss.backward()
    assert loss.isfinite()
    assert all(each.grad.isfinite().all() for each in (z, *geometry.parameters()))
    assert distances[0].diagonal().abs().max() < 1e-12
    assert geometry.direction(placed[:, :1], placed).isfinite().all()


def test_distances_stay_right_far_beyond_where_ball_coordinates_round_off():
    points = torch.tensor([[[500.0, 0], [0, 300], [-200, 0], [450, 0]]])
    # Far out, a right angle saves log 2 on the way through the origin.
    expected = torch.tensor([0, 800 - 0.6931, 700, 50])
    torch.testing.assert_close(hyperbolic.pairwise_distances(points)[0, 0], expected)


@pytest.mark.parametrize("name", ALL)
def test_gradients_match_finite_differences(name):
    geometry = make(name, 0.5)
    assert torch.autograd.gradcheck(geometry.distances, draw(1, 1, 3, RANK).requires_grad_())


def test_the_flattest_ball_is_euclidean_space_in_fp32():
    z = 5 * draw(2, 1, 8, RANK).float()
    found = make("poincare", 1e-6).float().distances(z)
    torch.testing.assert_close(found, 2 * torch.cdist(z, z), atol=2e-3, rtol=1e-3)


def test_curvature_is_recovered_by_learning():
    z, geometry = 3 * draw(3, 1, 12, RANK), make("poincare", 1.0, learn=True)
    target, optimiser = make("poincare", 0.1).distances(z), torch.optim.Adam([geometry.bend], 6e-4)
    for _ in range(200):
        optimiser.zero_grad()
        (geometry.distances(z) - target).square().mean().backward()
        optimiser.step()
    assert geometry.curvature.item() == pytest.approx(0.1, rel=0.05)
