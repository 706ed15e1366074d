"""Gold distances, the decoders and PARSEVAL, against brute force and NLTK."""

from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nltk import Tree

from probes.data.punctuation import EVALB_TAGS
from probes.data.readers import brackets
from probes.data.spans import binarised, branching_spans
from probes.data.targets.constituency import ConstituencyTarget
from probes.decoders import constituency as bracket_tags
from probes.decoders import merging
from probes.decoders.constituency import best_spans, meeting_depths, span_scores, top_down
from probes.metrics import parseval
from tests.support.brackets import TAGS, nltk_parseval, tree_texts

seeds = st.integers(0, 10_000)
targets = st.builds(ConstituencyTarget, keep_preterminals=st.booleans(), keep_unary=st.booleans())


def gold_batch(sentence, target=None):
    gold = (target or ConstituencyTarget()).gold(sentence)
    return gold["distances"][None].astype(float), gold["depths"][None].astype(float)


def random_points(seed, size=9):
    points = np.random.default_rng(seed).normal(size=(3, size, 4))
    return points, np.linalg.norm(points[:, :, None] - points[:, None], axis=-1)


def shared(first, second):
    return max(k for k in range(len(first) + 1) if first[:k] == second[:k])


@given(tree_texts())
def test_gold_distances_are_path_lengths(text):
    tree = Tree.fromstring(text)
    paths = (tree[0] if len(tree) == 1 else tree).treepositions("leaves")
    expected = [[len(a) + len(b) - 2 * shared(a, b) for b in paths] for a in paths]
    gold = ConstituencyTarget(keep_preterminals=True, keep_unary=True).gold(brackets.parse(text))
    assert gold["distances"].tolist() == expected
    assert gold["depths"].tolist() == [len(path) for path in paths]


def test_the_default_tree_is_collapsed_and_binarising_goes_to_the_right():
    sentence = brackets.parse("(S (NP (D a) (J b) (N c)) (S (VP (V d) (NP (N e)))) (. f))")
    plain, binary = (ConstituencyTarget(binarise=b).gold(sentence) for b in (False, True))
    assert plain["depths"].tolist() == [2, 2, 2, 2, 2, 1]
    assert plain["distances"][0].tolist() == [0, 2, 2, 4, 4, 3]
    assert binary["depths"].tolist() == [2, 3, 3, 3, 3, 2]


@given(tree_texts(), targets)
def test_top_down_and_the_chart_rebuild_any_tree(text, target):
    sentence = brackets.parse(text)
    distances, depths = gold_batch(sentence, target)
    meet = torch.from_numpy(meeting_depths(distances, depths))
    scores = span_scores(meet, torch.ones(depths.shape)).numpy()
    for (spans,) in (top_down(distances, depths, 0.3), best_spans(scores - 0.3)):
        assert sorted(spans) == sorted(branching_spans(sentence))


@given(tree_texts(binary=True))
def test_average_minus_one_rebuilds_any_binary_tree(text):
    sentence = brackets.parse(text)
    (spans,) = merging.merge_closest(gold_batch(sentence)[0], "average_minus_one")
    assert sorted(spans) == sorted(branching_spans(sentence))


@given(tree_texts())
def test_binarising_keeps_every_bracket(text):
    sentence = brackets.parse(text)
    spans = binarised(branching_spans(sentence))
    assert set(spans) >= set(branching_spans(sentence))
    assert len(set(spans)) == len(spans) == len(sentence) - 1


def merge_slowly(table, name):
    """The definitions, on a dictionary of distances between the nodes that are left."""
    nodes, made = [(i, i + 1) for i in range(len(table))], []
    d = {(a, b): table[a[0], b[0]] for a in nodes for b in nodes}
    while len(nodes) > 1:
        pairs, m = list(zip(nodes, nodes[1:], strict=False)), len(nodes)  # noqa: RUF007
        if name != "joining":
            a, b = min(pairs, key=d.get)
        else:
            costs = {p: (m - 2) * d[p] - sum(d[x, k] for x in p for k in nodes) for p in pairs}
            a, b = pairs[-1] if m == 3 else min(pairs, key=lambda p: round(costs[p], 9))
        new = (a[0], b[1])
        nodes = sorted({*nodes, new} - {a, b})
        for k in set(nodes) - {new}:
            both = d[a, k], d[b, k]
            rules = {"average": sum(both) / 2, "nearest": min(both), "furthest": max(both)}
            rules["joining"] = (sum(both) - d[a, b]) / 2
            d[new, k] = d[k, new] = rules[name.split("_")[0]] - name.endswith("minus_one")
        d[new, new] = 0
        made.append(new)
    return made


@pytest.mark.parametrize("name", [*sorted(merging.RULES.keys() - {"midpoint"}), "joining"])
@given(seed=seeds)
def test_merging_follows_the_definitions(name, seed):
    _, tables = random_points(seed)
    joining = name == "joining"
    found = merging.neighbour_joining(tables) if joining else merging.merge_closest(tables, name)
    assert found == [merge_slowly(table, name) for table in tables]


@given(seeds, st.integers(1, 9))
def test_midpoint_merging_follows_the_definition(seed, size):
    batch, _ = random_points(seed, size)
    found = merging.merge_midpoints(
        batch, lambda a, b: np.linalg.norm(a - b, axis=-1), lambda a, b: (a + b) / 2
    )
    for points, spans in zip(map(list, batch), found, strict=True):
        borders = list(range(size + 1))
        for span in spans:
            i = np.linalg.norm(np.diff(points, axis=0), axis=1).argmin()
            assert span == (borders[i], borders[i + 2])
            points[i : i + 2] = [(points[i] + points[i + 1]) / 2]
            del borders[i + 1]
        assert len(points) == 1


@given(seeds)
def test_the_chart_finds_the_best_set_of_spans(seed):
    scores = np.random.default_rng(seed).normal(size=(5, 5))
    spans = [(a, b + 1) for a, b in combinations(range(5), 2)]
    subsets = (chosen for count in range(5) for chosen in combinations(spans, count))
    trees = (t for t in subsets if not any(a < c < b < d for a, b in t for c, d in t))
    best = max(trees, key=lambda tree: sum(scores[a, b - 1] for a, b in tree))
    assert sorted(best_spans(scores[None])[0]) == sorted(best)


@given(tree_texts())
def test_bracket_tags_encode_and_decode_any_tree_unchanged(text):
    sentence = brackets.parse(text)
    assert bracket_tags.decode(bracket_tags.encode(sentence)) == sentence.brackets


def test_bracket_tags_on_paper():
    sentence = brackets.parse("(S (NP (D a) (N b)) (S (VP (V c) (NP (N d)))) (. e))")
    assert bracket_tags.encode(sentence) == (
        ["NP", "S", "S VP", "S"],
        ["+1", "root", "+1", "root"],
        ["", "", "", "NP", ""],
    )


@given(st.lists(st.sampled_from(["root", "-3", "-1", "+0", "+1", "+4"]), max_size=10))
def test_any_bracket_tags_decode_to_a_tree(steps):
    found = bracket_tags.decode(
        bracket_tags.Tags(["A"] * len(steps), steps, ["B"] * (len(steps) + 1))
    )
    assert found[0][1:] == (0, len(steps) + 1)
    assert not any(a < c < b < d for _, a, b in found for _, c, d in found)


def our_parseval(gold_text, predicted_text):
    gold, predicted = brackets.parse(gold_text), brackets.parse(predicted_text)
    keep = [tag not in EVALB_TAGS for tag in gold.xpos]
    spans = (parseval.scored_spans(branching_spans(each), keep) for each in (gold, predicted))
    labelled = parseval.match_labelled(gold.brackets, predicted.brackets, keep)
    return parseval.match_spans(*spans), labelled


@given(st.data(), st.lists(st.sampled_from(TAGS), min_size=1, max_size=9))
def test_parseval_agrees_with_a_scorer_built_on_nltk(data, tags):
    gold, predicted = data.draw(tree_texts(tags=tags)), data.draw(tree_texts(tags=tags))
    assert our_parseval(gold, predicted) == nltk_parseval(gold, predicted)


def test_labelled_counts_are_those_that_evalb_prints():
    gold = (
        "(TOP (S (NP-SBJ (NP (N a))) (, ,) (VP (V b) (PRT (R c)) (PRN (-LRB- -LRB-))) (X (. .))))"
    )
    ours = "(TOP (S (NP (N a) (, ,)) (S (VP (V b) (ADVP (R c))) (-LRB- -LRB-) (. .))))"
    assert our_parseval(gold, ours)[1] == (3, 6, 5)
