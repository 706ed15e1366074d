"""Phrases as shapes: the optional losses, and what the analyses are built from."""

import geoopt
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from probes.data.examples import Ragged
from probes.data.readers import brackets
from probes.data.spans import branching_spans, merges, occurrences, recurring, wording
from probes.data.stimuli.grammar import sentences
from probes.data.stimuli.swaps import Swapper
from probes.figures.disk import flatten, geodesic
from probes.geometry import hyperbolic
from probes.geometry.ball import Poincare
from probes.geometry.base import Euclidean
from probes.methods import phrases
from tests.support.brackets import tree_texts

seeds = st.integers(0, 10_000)


def stack_padded(arrays):
    return Ragged(arrays).take(np.arange(len(arrays))).numpy()


def draw(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).normal(size=shape))


@given(seeds)
def test_homogeneity_is_zero_under_a_rigid_motion_in_both_spaces(seed):
    points, shift = 0.5 * draw(seed, 5, 3), 0.5 * draw(seed + 1, 3)
    rotation = torch.linalg.qr(draw(seed + 2, 3, 3)).Q
    ball, flat, curved = geoopt.PoincareBall(torch.ones(()).double()), Euclidean(3), Poincare(3)
    slid = points @ rotation + shift
    moved = ball.logmap0(ball.mobius_add(ball.expmap0(shift), ball.expmap0(points @ rotation)))
    assert phrases.homogeneity(flat, points, slid) < 1e-9
    assert phrases.homogeneity(curved, curved.place(points), curved.place(moved)) < 1e-6
    # Neither space's motions are rigid in the other.
    assert phrases.homogeneity(flat, points, moved) > 1e-4
    assert phrases.homogeneity(curved, curved.place(points), curved.place(slid)) > 1e-4


def test_homogeneity_of_a_doubled_shape():
    points = draw(0, 4, 2)
    assert phrases.homogeneity(Euclidean(2), points, 2 * points) == pytest.approx(2.5**-0.5)


def test_the_merge_loss_on_paper():
    sentence = brackets.parse("(S (NP (D a) (J b) (N c)) (V d))")
    steps = torch.from_numpy(merges(branching_spans(sentence), 4))[None]
    points = torch.tensor([[[0.0], [2], [6], [12]]])
    # b and c meet at 4, a joins them at 2, and d is 10 from there.
    assert phrases.merge_loss(Euclidean(1), points, steps) == 4 + 4 + 10


@settings(max_examples=15)
@given(st.lists(tree_texts(), min_size=2, max_size=3), seeds)
def test_padding_changes_neither_loss_nor_gradient(texts, seed):
    trees, geometry = [brackets.parse(text) for text in texts], Poincare(3).double()
    points = draw(seed, len(trees), max(map(len, trees)), 3).requires_grad_()

    def loss(chosen, z):
        steps = stack_padded([merges(branching_spans(tree), len(tree)) for tree in chosen])
        tables = stack_padded([phrases.phrase_table(tree) for tree in chosen])
        mask = torch.from_numpy(stack_padded([np.ones(len(tree)) for tree in chosen]))
        merged = phrases.merge_loss(geometry, z, torch.from_numpy(steps))
        return merged + phrases.span_loss(z @ z.mT, torch.from_numpy(tables), mask)

    together = loss(trees, points)
    alone = sum(loss([tree], points[i : i + 1, : len(tree)]) for i, tree in enumerate(trees))
    torch.testing.assert_close(together, alone)
    torch.testing.assert_close(*(torch.autograd.grad(each, points) for each in (together, alone)))


def test_a_phrase_recurs_only_with_the_same_words_and_tree_in_another_sentence():
    phrase = "(PP (I in) (NP (D the) (J old) (N mill)))"
    texts = [
        f"(S {phrase.replace('in', 'In')} (V a))",
        f"(S (V b) {phrase})",
        f"(S (V b) {phrase})",
        "(S (V c) (PP (I in) (D the) (NP (J old) (N mill))))",
    ]
    trees = [brackets.parse(text) for text in texts]
    (group,) = recurring(trees, occurrences(trees, bracketed=True))
    assert [each[:3] for each in group] == [(0, 0, 4), (1, 1, 5)]


def test_dependency_phrases_are_whole_subtrees():
    for sentence in sentences(30, 0):
        found = {each[1:3] for each in occurrences([sentence], bracketed=False)}
        assert found >= {(a, b) for label, a, b in sentence.brackets if label == "PP"}
        for start, end in found:
            inside = [start < head <= end for head in sentence.heads]
            assert sum(inside) == sum(inside[start:end]) == end - start - 1


def test_swaps_change_only_what_they_should():
    corpus = sentences(60, 0)
    tags = {(f.lower(), t) for s in corpus for f, t in zip(s.forms, s.xpos, strict=True)}
    found = occurrences(corpus, bracketed=True)
    swapper, tried = Swapper(corpus, found, 0), 0
    for phrase in found:
        if (variants := swapper.variants(phrase)) is None:
            continue
        original, tried = corpus[phrase.sentence], tried + 1
        changed = {
            kind: [i for i, form in enumerate(each.forms) if form != original.forms[i]]
            for kind, each in variants.items()
        }
        assert all(phrase.start <= i < phrase.end for places in changed.values() for i in places)
        assert changed["same_tag"] == changed["other_tag"] != []
        for i in changed["same_tag"]:
            assert (variants["same_tag"].forms[i].lower(), original.xpos[i]) in tags
            assert (variants["other_tag"].forms[i].lower(), original.xpos[i]) not in tags
        put_in = wording([variants["other_tree"]], phrase._replace(sentence=0))
        assert any(wording(corpus, p) == put_in and p.tree != phrase.tree for p in found)
    assert tried > 100


def test_the_disk_is_an_isometry_at_rank_two_and_its_edges_are_geodesics():
    def apart(a, b):
        return 2 * np.arctanh(abs(a - b) / abs(1 - np.conj(a) * b))

    positions = draw(0, 6, 2)
    points = flatten(positions, centre=2)
    expected = hyperbolic.pairwise_distances(positions[None])[0]
    np.testing.assert_allclose(apart(points[:, None], points), expected, atol=1e-9)
    path = geodesic(points[0], points[1])
    assert apart(path[:-1], path[1:]).sum() == pytest.approx(expected[0, 1].item())
