import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path

from probes.data.readers.conll import tree_fault
from probes.data.targets.dependency import tree_metric
from probes.decoders.dependency import (
    adjacency,
    arborescence_tree,
    best_arborescence,
    minimum_spanning_trees,
    read_edges,
    rooted_tree,
    signed_tree,
)
from tests.support import trees

randoms = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@given(trees())
def test_gold_distances_are_path_lengths_and_decode_to_their_tree(parents):
    distances, depths = tree_metric(parents)
    edges = adjacency(np.array(parents))
    assert (distances == shortest_path(edges)).all()
    assert (depths == distances[parents.index(-1)]).all()
    spanning = minimum_spanning_trees(distances[None])[0]
    assert rooted_tree(distances, spanning, depths, np.ones(len(parents), bool)).tolist() == parents


@given(randoms, st.integers(1, 12))
def test_spanning_trees_match_scipy_with_ties_going_to_the_earlier_pair(random, size):
    upper = np.triu(random.integers(1, 4, (3, size, size)), 1)
    keep = random.random((3, size)) < 0.8
    found = adjacency(minimum_spanning_trees(upper + upper.transpose(0, 2, 1), keep))
    for edges, weights, kept in zip(found, upper, keep, strict=True):
        untied = weights + np.arange(size * size).reshape(size, size) / 1000
        expected = minimum_spanning_tree(np.triu(untied, 1) * np.outer(kept, kept)).toarray() > 0
        assert (edges == expected | expected.T).all()


@given(randoms, st.integers(1, 5), st.sampled_from([1e-9, 1, 1e9]))
def test_the_arborescence_is_the_best_single_root_tree(random, size, scale):
    scores = random.normal(size=(size, size)) * scale

    def total(parents):
        return sum(scores[word, parent] for word, parent in enumerate(parents) if parent >= 0)

    every = (np.array(h) - 1 for h in itertools.product(range(size + 1), repeat=size))
    best = max((parents for parents in every if not tree_fault(parents + 1)), key=total)
    assert best_arborescence(scores).tolist() == best.tolist()


@given(randoms)
def test_the_sign_decoder_follows_its_definition(random):
    points, prototypes = random.normal(size=(5, 3)), random.normal(size=(4, 3))
    edges = read_edges(points, prototypes)
    for dependent, head in itertools.permutations(range(5), 2):
        edge = points[head] - points[dependent]
        cosines = prototypes @ edge / np.linalg.norm(prototypes, axis=1) / np.linalg.norm(edge)
        assert edges.undirected_type[dependent, head] == abs(cosines).argmax()
        assert edges.points_to_head[dependent, head] == (cosines[abs(cosines).argmax()] > 0)
        assert np.isclose(edges.cosine[dependent, head], cosines.max())


@given(randoms, st.integers(1, 9), st.sampled_from([0, 0.6, 1]), st.sampled_from([0, 1]))
def test_every_written_tree_is_a_tree_in_which_punctuation_heads_nothing(
    random, size, kept, spread
):
    points, keep = random.normal(size=(size, 3)) * spread, random.random(size) < kept
    distances = ((points[:, None] - points) ** 2).sum(-1)
    edges = read_edges(points, random.normal(size=(4, 3)))
    spanning = minimum_spanning_trees(distances[None], keep[None])[0]
    signed = signed_tree(distances, spanning, edges, keep)
    rooted = rooted_tree(distances, spanning, None, keep)
    for parents in (arborescence_tree(distances, edges, keep, 4), signed, rooted):
        assert tree_fault(parents + 1) is None
        assert not keep.any() or keep[parents[parents >= 0]].all()
    for parents in (signed, rooted):
        assert (adjacency(parents) & np.outer(keep, keep) == adjacency(spanning)).all()


@given(size=st.integers(2, 40), seed=st.integers(0, 1000), ties=st.booleans())
def test_long_sentences_get_the_tree_that_the_library_gives(size, seed, ties):
    scores = np.random.default_rng(seed).normal(size=(size, size))
    scores = scores.round() if ties else scores
    expected = best_arborescence(scores)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("probes.decoders.dependency.LIBRARY_WORDS", 0)
        found = best_arborescence(scores)
    assert tree_fault((found + 1).tolist()) is None
    totals = [scores[np.arange(size), tree][tree >= 0].sum() for tree in (found, expected)]
    assert totals[0] == totals[1]
    assert ties or (found == expected).all()
