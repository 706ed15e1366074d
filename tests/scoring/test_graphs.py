import csv
import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

import probes
from probes.data.readers import conll
from probes.data.sentence import Corpus, Split
from probes.data.stimuli.grammar import sentences
from probes.data.targets.dependency import tree_metric
from probes.data.targets.graphs import EnhancedTarget
from probes.scoring.graphs import best_threshold
from tests.support import DEMO, sentence


def graph_of(*deps):
    made = sentence("a b c d", enhanced=tuple(tuple(each.split()) for each in deps))
    target = EnhancedTarget()
    corpus = target.select(Corpus({"dev": Split("dev", [made])}, "none"), None, None)
    (found,) = corpus.splits["dev"].sentences
    return target.gold(found)["distances"].tolist(), found.arcs


def test_paths_run_through_empty_nodes_and_second_heads():
    distances, arcs = graph_of(
        "1 2:nsubj|3:nsubj:xsubj", "2 0:root", "2.1 2:conj", "3 2:xcomp", "4 2.1:obj"
    )
    assert distances == [[0, 1, 1, 3], [1, 0, 1, 2], [1, 1, 0, 3], [3, 2, 3, 0]]
    assert arcs == ((0, 1, "nsubj"), (0, 2, "nsubj"), (2, 1, "xcomp"))
    assert graph_of("1 0:root", "2 1:obj", "3 0:root", "4 3:obj")[0][1] == [1, 0, 3, 4]


@pytest.mark.parametrize("last", ["4 9:obj", "4 _", "4 4:obj", "4 obj"])
def test_a_broken_graph_is_refused(last):
    with pytest.raises(probes.ProbesError, match="DEPS of word 4"):
        graph_of("1 0:root", "2 1:obj", "3 1:obj", last)


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1))
def test_no_threshold_has_a_better_f1(pairs):
    distances, gold = map(np.array, zip(*pairs, strict=True))

    def f1(threshold):
        return (
            2
            * (gold & (distances < threshold)).sum()
            / max(1, gold.sum() + (distances < threshold).sum())
        )

    assert f1(best_threshold(distances / 1, gold)) == pytest.approx(max(map(f1, np.arange(11))))


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """Each sentence's first word has a second head: the last word but one."""
    made = [replace(s, name=f"s/{i}") for i, s in enumerate(sentences(90, 5))]
    folder = tmp_path_factory.mktemp("graphs")
    for name, some in {"train": made[:60], "dev": made[60:]}.items():
        lines = []
        for each in some:
            for line in conll.write(each).split("\n")[:-1]:
                if len(cells := line.split("\t")) == 10:
                    extra = cells[0] == "1" and len(each) - 1 not in (1, each.heads[0])
                    cells[8] = f"{cells[6]}:{cells[7]}" + f"|{len(each) - 1}:ref" * extra
                lines.append("\t".join(cells))
        (folder / f"{name}.conllu").write_text("\n".join(lines) + "\n")
    return made, ["dataset=conllu", *(f"dataset.{n}={folder}/{n}.conllu" for n in ("train", "dev"))]


def test_edge_scores_agree_with_a_count_by_hand(cli, quick, named):
    made, data = named
    run = cli("train", *quick, *data, "target=enhanced", "probe=polar", "precision=fp32")
    probe, threshold = probes.load(run.folder), run.metrics["dev/threshold"]
    gold, basic, predicted = set(), set(), set()
    for number, each in enumerate(made[60:]):
        words = [i for i, tag in enumerate(each.upos) if tag != "PUNCT"]
        distances = probe.distances(list(each.forms))
        for i, j in itertools.combinations(words, 2):
            if each.heads[i] == j + 1 or each.heads[j] == i + 1:
                basic.add((number, i, j))
            if (number, i, j) in basic or (i, j) == (0, len(each) - 2):
                gold.add((number, i, j))
            if distances[i, j] < threshold:
                predicted.add((number, i, j))
    f1 = 2 * len(gold & predicted) / (len(gold) + len(predicted))
    assert run.metrics["dev/edge_f1"] == pytest.approx(f1, abs=0.005)  # the store is 16-bit
    extra = len((gold - basic) & predicted) / len(gold - basic)
    assert run.metrics["dev/extra_edge_recall"] == pytest.approx(extra)
    assert 0 < run.metrics["dev/labelled_edge_f1"] < run.metrics["dev/edge_f1"]
    assert "ref" in run.results["breakdowns"]["dev/labelled_edge_recall_by_relation"]
    with (run.folder / "scores/dev-edges.csv").open() as file:
        assert sum(int(row["gold"]) for row in csv.DictReader(file)) == len(gold)
    assert cli("evaluate", f"run={run.folder}").metrics == run.metrics
    chain = cli("train", *quick, *data, "target=enhanced", "control=linear")
    assert chain.metrics["dev/threshold"] % 1 == 0.5  # between two whole distances
    cli("train", *quick, *data, "target=enhanced", "control=control_task").refused("control_task")
    cli("train", *quick, *DEMO, "target=enhanced").refused("DEPS", "target=dependency")


@pytest.fixture
def fit_matrices(cli, quick, named, tmp_path):
    def run(change=lambda matrix, index: matrix, *more):
        trees = (tree_metric([h - 1 for h in each.heads])[0].astype(float) for each in named[0])
        found = {f"s/{i}": change(matrix, i) for i, matrix in enumerate(trees)}
        np.savez(tmp_path / "own.npz", **{k: v for k, v in found.items() if v is not None})
        chosen = ["target=matrix", f"target.path={tmp_path}/own.npz", "precision=fp32"]
        return cli("train", *quick, *named[1], *chosen, *more), found

    return run


def test_tree_distances_as_matrices_give_the_trees_own_score(cli, quick, named, fit_matrices):
    trees = cli("train", *quick, *named[1], "probe=distance", "precision=fp32").metrics["dev/dspr"]
    assert fit_matrices()[0].metrics["dev/dspr"] == pytest.approx(trees)
    half = fit_matrices(lambda m, _: np.where(np.tri(len(m)), np.nan, m))[0]
    assert half.metrics["dev/dspr"] == pytest.approx(trees)
    large = fit_matrices(lambda m, _: 1024 * m)[0]
    assert large.metrics["dev/dspr"] == pytest.approx(trees, abs=0.03)
    assert any("multiplied by" in note for note in large.results["notes"])


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2"])
def test_one_minus_cosine_is_read_despite_its_rounding(fit_matrices, dtype):
    def cosine_distances(matrix, index):
        vectors = np.random.default_rng(index).normal(size=(len(matrix), 5))
        vectors[1:] = vectors[1] if index == 70 else vectors[1:]  # equal words are 0 apart too
        vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(dtype)
        return 1 - vectors @ vectors.T

    run, matrices = fit_matrices(cosine_distances)
    assert min(matrix.min() for matrix in matrices.values()) < 0
    exact = fit_matrices(lambda *given: cosine_distances(*given).clip(min=0))[0]
    assert run.metrics == exact.metrics


def test_unknown_distances_are_masked(named, fit_matrices):
    def hide(matrix, _):
        matrix[1, :] = matrix[:, 1] = np.nan
        return matrix

    run, matrices = fit_matrices(hide)
    probe, scores = probes.load(run.folder), []
    for each in named[0][60:]:
        known = np.triu(np.isfinite(matrices[each.name]), 1)
        scores.append(
            spearmanr(probe.distances(list(each.forms))[known], matrices[each.name][known])[0]
        )
    assert run.metrics["dev/spearman"] == pytest.approx(np.nanmean(scores), abs=0.003)
    assert np.isfinite(run.metrics["dev/loss"])


@pytest.mark.parametrize(
    ("fault", "phrase"),
    [
        (lambda m: m[1:, 1:], "has shape"),
        (lambda m: -m, "negative"),
        (lambda m: m + 1, "diagonal"),
        (np.triu, "not symmetric"),
        (lambda m: m.astype(object), "object"),
        (lambda m: None, "target.missing=skip"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_sentence(fit_matrices, fault, phrase):
    fit_matrices(lambda m, i: fault(m) if i == 70 else m)[0].refused(phrase, "s/70", "dev.conllu:")


def test_sentences_without_a_matrix_can_be_skipped(fit_matrices):
    run, _ = fit_matrices(lambda m, i: None if i in (3, 70) else m, "target.missing=skip")
    assert run.results["counts"]["dev/without_matrix"] == 1
    assert run.results["counts"]["train/sentences"] == 59
