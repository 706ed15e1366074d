"""Seeded simulations: each kind of interval must hold the true value 92 times in 100."""

import numpy as np
import pytest
from scipy import stats

from probes.metrics.combined import Difference
from probes.metrics.compare import compare, compare_summaries, interval
from probes.metrics.items import by_paradigm, item_scores
from probes.metrics.statistic import Tally
from tests.report.simulated import Suite, edge_scores

pytestmark = pytest.mark.slow

TRIALS = 250


def coverage(study, truth, trials=TRIALS):
    random = np.random.default_rng(0)
    lows, highs = np.array([study(random) for _ in range(trials)]).T
    return np.mean((lows <= truth) & (truth <= highs))


@pytest.mark.parametrize(
    ("paradigms", "items", "draws", "seeds"),
    [(1, 24, 8, 1), (1, 200, 2, 1), (5, 20, 3, 1), (12, 10, 8, 1), (34, 6, 3, 1), (6, 10, 3, 3)],
)
def test_a_random_subspace_in_the_probes_place(paradigms, items, draws, seeds):
    def study(random):
        suite = Suite(random, paradigms, items)
        controls = suite.draws(draws)
        return interval(*(Difference(suite.subspace(), controls) for _ in range(seeds)))

    assert coverage(study, 0) >= 0.92


@pytest.mark.parametrize("scored", [3, 5, 20])
def test_a_score_on_a_few_of_many_sentences(scored):
    def study(random):
        tally = Tally(200)
        for unit in random.choice(200, scored, replace=False):
            tally.add(unit, random.normal(50, 10), 10)
        return interval(tally)

    assert coverage(study, 5, trials=1000) >= 0.92


def test_a_score_within_one_sentence_or_document_has_no_interval():
    tally = Tally(9)
    tally.add(4, 62.0, 10)
    assert interval(tally) is None
    assert interval(Difference(tally, tally)) is None
    tally.add(5, 41.0, 10)
    assert interval(tally) is not None
    tally.documents = np.arange(9) // 3
    assert interval(tally) is None
    assert interval(item_scores(np.array([2.5, np.nan, np.nan]), ["one"] * 3)) is None


def test_leaving_paradigms_and_draws_out_would_fail_that_simulation():
    def study(random):
        suite = Suite(random, 12, 24)
        gaps = suite.right() - np.mean([suite.right() for _ in range(3)], 0)
        return interval(item_scores(gaps, ["one"] * len(gaps)))

    assert coverage(study, 0) < 0.75


@pytest.mark.parametrize("paradigms", [5, 12, 34])
def test_the_mean_of_the_draws_over_paradigms(paradigms):
    assert coverage(lambda random: interval(Suite(random, paradigms, 8).draws(3)), 0.5) >= 0.92


@pytest.mark.parametrize("paradigms", [5, 34])
@pytest.mark.parametrize("between", [0, 1])
def test_shifts_whose_paradigms_differ_or_do_not(paradigms, between):
    names = np.repeat(np.arange(paradigms), 10)

    def study(random):
        shifts = between * random.normal(size=paradigms)[names] + random.normal(size=len(names))
        return interval(item_scores(shifts, names))

    assert coverage(study, 0) >= 0.92


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("spread", [0.01, 0.05])
def test_seeds_that_disagree(seeds, spread):
    def scores(random):
        return [edge_scores(random, random.normal(0.6, spread)) for _ in range(seeds)]

    def from_summaries(random):
        found = scores(random)
        return compare_summaries([s.value() for s in found], list(map(interval, found))).interval

    assert coverage(lambda random: interval(*scores(random)), 0.6) >= 0.92
    assert coverage(lambda random: compare(scores(random), scores(random)).interval, 0) >= 0.92
    assert coverage(from_summaries, 0.6) >= 0.92


@pytest.mark.parametrize("items", [5, 24, 100])
def test_a_proportion_anywhere_from_0_to_1(items):
    """Exactly, by the binomial chance of each count."""
    counts = np.arange(items + 1)
    bounds = [interval(item_scores(np.arange(items) < count, [""] * items)) for count in counts]
    lows, highs = np.array(bounds).T
    for truth in (0.03, 0.1, 0.3, 0.5, 0.8, 0.9, 0.95, 0.99):
        holds = (lows <= truth) & (truth <= highs)
        assert stats.binom.pmf(counts, items, truth)[holds].sum() >= 0.92, truth


def test_a_difference_of_proportions_that_seldom_disagree():
    def study(random):
        first, second = (item_scores(random.random(24) < p, [""] * 24) for p in (0.99, 0.94))
        return compare(first, second).interval

    assert coverage(study, 0.05) >= 0.92


def test_24_right_of_24_has_wilsons_interval():
    wilson = stats.binomtest(24, 24).proportion_ci(method="wilson")
    assert interval(item_scores(np.ones(24, bool), [""] * 24)) == pytest.approx(tuple(wilson))


def test_draws_alone_give_the_prediction_interval():
    """Every item is alike, so the interval is that of one more draw: t s sqrt(1 + 1 / n)."""
    draws = np.array([1.5, 2.25, 4.5, 3.25])
    names = ["a"] * 10
    found = compare(
        item_scores(np.full(10, 7.5), names), item_scores(draws[:, None] + [0] * 10, names)
    )
    expected = stats.ttest_ind([7.5], draws)
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_one_draw_gives_no_interval_and_two_items_no_difference():
    suite = Suite(np.random.default_rng(0), 1, 50)
    assert compare(suite.subspace(), suite.draws(1)) is None
    right, wrong = (item_scores(np.full(2, each), ["a"] * 2) for each in (True, False))
    assert compare(right, wrong).p_value > 0.05


def test_p_and_the_interval_agree_and_a_planted_effect_is_found():
    random = np.random.default_rng(0)
    for effect, expected in ((-0.5, None), (-2.5, True)):
        significant = []
        for _ in range(40):
            suite = Suite(random, 20, 12)
            found = compare(suite.subspace(effect), suite.draws(8))
            significant.append(found.p_value < 0.05)
            assert significant[-1] == (not found.interval[0] <= 0 <= found.interval[1])
        assert all(significant) if expected else 0 < sum(significant) < 40


def test_a_paradigms_own_score_keeps_its_draws():
    scores = np.array([[1.0, 3, 10, 20], [3, 5, 30, 40]])
    parts = by_paradigm(item_scores(scores, list("bbaa")))
    assert [(name, part.value()) for name, part in parts.items()] == [("b", 3), ("a", 25)]
    assert parts["a"].variances()[0].value == np.var([15, 35], ddof=1) / 2
