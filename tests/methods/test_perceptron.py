from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import probes
from probes.data.readers.conll import tree_fault
from probes.data.targets.dependency import tree_metric
from probes.methods.perceptron import perceptron_loss
from tests.support import DEMO, trees
from tests.support.planted import planted_trees


def edges(parents):
    return {frozenset((word, head)) for word, head in enumerate(parents) if head >= 0}


def loss(distances, parents, margin=1.0):
    mask = torch.ones(1, len(parents), dtype=torch.float64)
    return perceptron_loss(torch.as_tensor(distances)[None], torch.tensor([parents]), mask, margin)


@given(trees(largest=5), st.integers(0, 99), st.sampled_from([0.1, 1.0]))
def test_the_loss_is_the_worst_violation_over_all_trees(parents, seed, margin):
    size = len(parents)
    distances = np.random.default_rng(seed).random((size, size))
    distances += distances.T

    def weight(tree):
        return sum(distances[tuple(edge)] for edge in tree)

    every = (heads for heads in product(range(size + 1), repeat=size) if heads[0] == 0)
    rivals = [edges([h - 1 for h in heads]) for heads in every if tree_fault(heads) is None]
    gold = edges(parents)
    worst = max(weight(gold) - weight(rival) + margin * len(rival - gold) for rival in rivals)
    assert float(loss(distances, parents, margin)) == pytest.approx(worst / size)


@given(trees(smallest=4))
def test_a_collapsed_probe_is_worse_than_a_right_one(parents):
    gold = tree_metric(parents)[0].astype(float)
    assert float(loss(gold, parents)) == pytest.approx(0)
    assert float(loss(0 * gold, parents)) > 0.2


def test_padding_changes_nothing():
    points = torch.randn(1, 6, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    distances, parents = torch.cdist(points, points), [2, -1, 1, 0]
    mask = torch.tensor([[1.0, 1, 1, 1, 0, 0]])
    padded = perceptron_loss(distances, torch.tensor([[*parents, 0, 0]]), mask, 1.0)
    assert float(padded) == pytest.approx(float(loss(distances[0, :4, :4], parents)))


def test_vectors_that_do_not_differ_are_reported_as_a_collapse():
    with pytest.raises(probes.ProbesError, match="collapsed"):
        probes.fit(
            [np.ones((3, 4))] * 5,
            [[0, 1, 2]] * 5,
            probe="perceptron",
            rank=2,
            settings={"recipe.max_steps": 3},
        )


def test_vectors_that_say_nothing_do_not_shrink_the_probe():
    vectors, heads = list(np.random.default_rng(0).normal(size=(200, 6, 8))), [0, 1, 2, 2, 1, 5]
    probe = probes.fit(vectors, [heads] * 200, probe="perceptron", rank=4)
    lengths = [probe.distances(each)[range(1, 6), [0, 1, 1, 0, 4]] for each in vectors]
    assert np.mean(lengths) == pytest.approx(1, abs=0.02)


def test_planted_trees_are_found():
    vectors, heads = planted_trees()
    probe = probes.fit(vectors[:250], heads[:250], probe="perceptron", rank=8)
    assert probe.score(vectors[250:], heads[250:])["uuas"] == 1


def test_no_margin_is_refused(cli, quick):
    cli("train", *quick, *DEMO, "probe=perceptron", "probe.margin=0").refused("probe.margin")
