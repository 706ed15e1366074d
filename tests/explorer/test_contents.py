"""What `probes explore` puts in its page, against the runs' own scores and the Python API."""

import json
import shutil

import numpy as np
import pytest

import probes
from probes.data.sentence import Sentence
from probes.explorer.build import is_right_to_left
from probes.explorer.verdicts import Judge
from tests.explorer.conftest import Page, unpacked
from tests.support import ROOT, sentence, write_treebank

FIXTURES = ROOT / "tests" / "fixtures"


def pooled(layer):
    right, total = np.sum([prediction["score"] for prediction in layer], 0)
    return right / total


@pytest.mark.parametrize(
    ("settings", "metric"),
    [
        (["probe=offset"], "tree_las"),
        (["probe=structural"], "tree_uas"),
        (["probe=distance"], "uuas"),
        (["probe=structural", "control=linear"], "tree_uas"),
        (["probe=euclidean", "target=constituency"], "parseval_f1"),
        (["probe=bracket_tags", "target=constituency"], "labelled_f1"),
    ],
)
def test_the_sentences_add_up_to_the_run_s_score(train, explore, settings, metric):
    run = train(*settings)
    page = explore(run)
    score = probes.Run(run).metrics[f"dev/{page.overview['metric']}"]
    assert pooled(page.predictions[0]) == pytest.approx(score)
    assert page.overview["curves"][0]["scores"] == [pytest.approx(100 * score, abs=1e-3)]
    assert page.overview["metric"] == metric


def test_wrong_heads_and_wrong_labels_are_told_apart():
    tags = ("DET", "NOUN", "VERB", "NOUN", "PUNCT")
    gold_labels = ("det", "nsubj:pass", "root", "obj", "punct")
    gold = sentence("a b c d .", [2, 3, 0, 3, 3], relations=gold_labels, upos=tags)
    labels = ("det", "nsubj", "root", "obl", "punct")
    predicted = sentence("a b c d .", [4, 3, 0, 3, 4], relations=labels)
    found = Judge("tree_las").compare(gold, predicted, "upos")
    assert (found["verdicts"], found["score"]) == ("hr-l-", (1, 3))
    assert Judge("tree_uas").compare(gold, predicted, "upos")["verdicts"] == "hr-r-"

    reversed_edge = sentence("a b c d .", [0, 1, 2, 2, 3])
    found = Judge("uuas").compare(gold, reversed_edge, "upos")
    assert (found["goldVerdicts"], found["verdicts"], found["score"]) == ("rr-h-", "-rrh-", (2, 3))


def test_wrong_spans_and_wrong_phrase_labels_are_told_apart():
    gold = Sentence(tuple("abcd"), brackets=(("S", 0, 4), ("NP", 0, 2), ("VP", 2, 4)))
    predicted = Sentence(tuple("abcd"), brackets=(("S", 0, 4), ("NP", 0, 3), ("PP", 0, 2)))
    found = Judge("labelled_f1").compare(gold, predicted, "none")
    assert found["tree"] == [[1, 4, "S"], [1, 3, "NP"], [1, 2, "PP"]]
    assert (found["verdicts"], found["goldVerdicts"], found["score"]) == ("rhl", "rlh", (2, 6))


def test_a_sweep_shows_one_probe_at_each_layer_beside_its_baseline(sweep, cli, explore):
    done = cli("explore", sweep)
    assert "not shown: 1" in done.err
    page = Page(sweep / "explorer.html")
    scores = [probes.Run(sweep / str(n)).metrics["dev/tree_las"] for n in range(3)]
    assert page.overview["layers"] == [0, 1, 2]
    assert page.overview["firstLayer"] == np.argmax(scores)
    assert list(map(pooled, page.predictions)) == pytest.approx(scores)
    uuas = next(curve for curve in page.overview["curves"] if curve["metric"] == "uuas")
    linear = 100 * probes.Run(sweep / "4").metrics["dev/uuas"]
    assert [line["scores"] for line in uuas["baselines"]] == [pytest.approx([linear] * 3, abs=1e-3)]
    assert explore(sweep, "--runs", "seed=1", "--trees-only").overview["layers"] == [1]


@pytest.mark.usefixtures("blank_images")
def test_the_report_links_to_the_explorer(polar_run, cli, tmp_path):
    runs = shutil.copytree(polar_run, tmp_path / "my runs")
    cli("report", runs)
    assert "<code>probes explore</code>" in (runs / "report" / "index.html").read_text()
    cli("explore", runs, "--trees-only")
    cli("report", runs, "--output", tmp_path / "paper")
    assert 'href="../my%20runs/explorer.html"' in (tmp_path / "paper" / "index.html").read_text()


def test_a_sample_and_added_sentences_match_the_probe(sweep, explore, tmp_path):
    text, treebank = "The baker follows the nurse.", write_treebank(tmp_path / "own.conllu", 2, 9)
    page = explore(sweep, "--limit", 5, "--sentence", text, "--file", treebank)
    assert "A random sample of 5 of the 12 dev sentences" in page.html
    assert str(tmp_path.parent) not in page.html
    sentences = page.overview["sentences"]
    assert ["gold" in shown for shown in sentences] == [False] + [True] * 7
    for layer in (0, 2):
        probe = probes.load(sweep / str(layer))
        for shown, prediction in zip(sentences, page.predictions[layer], strict=True):
            distances = probe.distances(shown["words"])
            assert unpacked(prediction["distances"], len(distances)) == pytest.approx(
                distances, abs=0.07
            )
        heads = [head for head, _ in page.predictions[layer][0]["tree"]]
        assert heads == list(probe.parse(text).heads)


def test_an_offset_probe_gives_head_probabilities(train, explore):
    run, text = train("probe=offset"), "The baker follows the nurse ."
    (layer,) = explore(run, "--sentence", text).predictions
    percents = 100 * probes.load(run).arcs(text).groupby(["word", "head"]).probability.sum()
    shown = {
        (word, head): sum(changes)
        for word, choices in enumerate(layer[0]["heads"], 1)
        for head, _, changes in choices
    }
    assert shown.keys() >= set(percents[percents > 2].index)
    assert shown == pytest.approx({arc: percents[arc] for arc in shown}, abs=0.6)


def test_an_evaluation_shows_its_own_data(polar_run, cli, explore, tmp_path):
    other = write_treebank(tmp_path / "other.conllu", 7, 5)
    run = cli(
        "evaluate", f"run={polar_run}", "dataset=conllu", f"dataset.test={other}", "figures=false"
    )
    (layer,) = explore(run.folder).predictions
    assert pooled(layer) == pytest.approx(run.metrics["test/tree_las"])
    assert ["distances" in prediction for prediction in layer] == [True] * 7


def test_a_run_whose_data_has_changed_keeps_its_own_gold_trees(quick, cli, tmp_path):
    dev = write_treebank(tmp_path / "dev.conllu", 6, 1)
    files = [f"dataset.train={write_treebank(tmp_path / 'train.conllu')}", f"dataset.dev={dev}"]
    run = cli("train", *quick, "probe=polar", "dataset=conllu", *files)
    write_treebank(dev, 6, 2)
    assert "dev data has changed" in cli("explore", run.folder).err
    page = Page(run.folder / "explorer.html")
    assert pooled(page.predictions[0]) == pytest.approx(run.metrics["dev/tree_las"])
    assert "No distances or probabilities are shown" in page.html


@pytest.mark.parametrize(
    "results",
    sorted(FIXTURES.glob("*/runs/*/predictions/dev.*")),
    ids=lambda path: f"{path.parts[-5]}-{path.parts[-3]}",
)
def test_a_released_run_opens_without_its_model_and_data(results, cli, tmp_path):
    run = shutil.copytree(results.parents[1], tmp_path / "run")
    stored = json.loads((run / "results.json").read_text())
    done = cli("explore", run)
    if stored["run"]["probe"] in ("depth", "pos", "span_label") or stored.get("analysis"):
        assert "no run here predicts trees" in done.err
    else:
        assert len(Page(run / "explorer.html").predictions[0]) == stored["counts"]["dev/sentences"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--split", "tset"], "Did you mean test?"),
        (["--limit", "0"], "1 or more"),
        (["-o", "results.json"], "ends in .html"),
        (["--sentence", " "], "--sentence 1: the sentence has 0 words"),
        (["--sentence", "a", "--trees-only"], "need the model"),
        (["--sentence", "a", "--sentence", "b", "--limit", "1"], "You add 2 sentences"),
        (["--file", "missing.txt"], "missing.txt"),
        (["--runs", "probe=offset"], "polar"),
    ],
)
def test_mistakes_are_refused(polar_run, cli, arguments, message):
    cli("explore", polar_run, *arguments).refused(message)
    assert not (polar_run / "explorer.html").exists()


def test_a_sentence_runs_the_way_that_most_of_its_words_do():
    assert is_right_to_left(["Google", "היא", "חברה", "."])
    assert is_right_to_left(["«مرحبا»", "2024"])
    assert not is_right_to_left(["שלום", "means", "peace"])
