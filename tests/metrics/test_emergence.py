import numpy as np
import pytest
from scipy.optimize import curve_fit

from probes.metrics.emergence import fit_emergence

STEPS = np.array([0, *np.geomspace(1, 100_000, 15)])


def logistic(steps, midpoint=700, width=0.3, floor=0.1, rise=0.6):
    power = steps ** (np.log10(np.e) / width)
    return floor + rise * power / (power + midpoint ** (np.log10(np.e) / width))


def noise(seed, size=0.02):
    return np.random.default_rng(seed).normal(0, size, len(STEPS))


@pytest.mark.parametrize("midpoint", [20, 700, 9000])
def test_a_known_midpoint_is_recovered(midpoint):
    fit = fit_emergence(STEPS, logistic(STEPS, midpoint))
    assert fit.midpoint == pytest.approx(midpoint, rel=0.03)
    assert fit.earliest < midpoint < fit.latest
    assert fit.curve(STEPS) == pytest.approx(logistic(STEPS, midpoint), abs=0.01)


def test_it_agrees_with_scipy():
    scores = logistic(STEPS) + noise(0)
    expected = curve_fit(logistic, STEPS, scores, (700, 0.3, 0.1, 0.6))[0][0]
    assert fit_emergence(STEPS, scores).midpoint == pytest.approx(expected, rel=0.03)


def test_the_interval_covers_the_truth_and_is_narrow():
    fits = [fit_emergence(STEPS, logistic(STEPS) + noise(seed)) for seed in range(60)]
    assert sum(fit.earliest < 700 < fit.latest for fit in fits) >= 53
    assert np.median([fit.latest / fit.earliest for fit in fits]) < 1.7


def test_noise_is_flat():
    shapes = [fit_emergence(STEPS, 0.3 + noise(seed)).shape for seed in range(60)]
    assert shapes.count("flat") >= 58
    assert fit_emergence(STEPS, np.full(len(STEPS), 0.3)).shape == "flat"


def test_a_smooth_rise_within_the_sampling_error_is_flat():
    assert fit_emergence(STEPS, logistic(STEPS, rise=0.01), standard_error=0.02).shape == "flat"


def test_other_shapes_get_no_midpoint():
    assert fit_emergence(STEPS, -logistic(STEPS)).shape == "falls"
    for recovery in (0.2, 0.6):
        dip = logistic(STEPS, 10_000, rise=recovery) - logistic(STEPS, 30)
        assert fit_emergence(STEPS, dip, standard_error=0.01).shape == "irregular"
    assert fit_emergence(STEPS[::4], logistic(STEPS[::4])).shape == "too few"


def test_a_rise_outside_the_checkpoints_is_not_bounded():
    late = fit_emergence(STEPS, logistic(STEPS, 150_000) + noise(0, 0.005))
    early = fit_emergence(STEPS, logistic(STEPS, 0.1) + noise(0, 0.005))
    assert (late.shape, late.latest, early.shape, early.earliest) == ("rises", None, "rises", None)
    assert early.precedes(late)
    assert not late.precedes(early)
