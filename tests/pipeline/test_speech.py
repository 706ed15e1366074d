import ctypes.util
import itertools

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

from probes.data.lexical.phones import feature_distances, read_labels
from probes.data.stimuli.grammar import sentences
from probes.pipeline.evaluate import Evaluation
from tests.support.speech import PHONES, save_speech_model, write_recording, write_speakers
from tests.support.stanza import tiny_stanza_dir


def test_phonemes_from_folder_to_figures(cli, hearing, speakers):
    run = cli("train", *hearing, f"dataset.train={speakers}", "figures=true", "rank=2")
    results = run.results
    assert (results["run"]["probe"], results["run"]["target"]) == ("distance", "phonemes")
    assert results["counts"]["test/phones"] == 42
    assert results["counts"]["test/skipped_diphthongs"] == 6
    assert "test is unseen speakers (s2)" in run.out
    assert "test interval resamples only 3 recordings" in run.out
    assert {"figures/vowel_space.png", "figures/phone_space.png"} <= results["files"].keys()

    evaluation = Evaluation(run.folder)
    test = evaluation.splits["test"]
    labels = np.array([label for each in test.sentences for label in each.forms])
    rows = np.flatnonzero(labels != "AY1")
    points = evaluation.setup.vectors([test])[0].take(rows) @ evaluation.probe.projection.weight.T
    table = feature_distances([read_labels(PHONES)[label].ipa for label in labels[rows]])
    gold = [table[pair] for pair in itertools.combinations(range(42), 2)]
    expected = spearmanr(pdist(points.numpy()), gold)[0]
    assert run.metrics["test/spearman"] == pytest.approx(expected, abs=1e-3)
    assert cli("evaluate", f"run={run.folder}").metrics == pytest.approx(run.metrics)


def test_the_sound_explains_chords_and_shuffling_does_not(cli, hearing, speakers):
    arguments = ["train", *hearing, f"dataset.train={speakers}", "recipe.max_steps=100"]
    sound = cli(*arguments, "control=log_mel", "recipe.learning_rate=0.02")
    assert sound.metrics["test/spearman"] > 0.9
    assert abs(cli(*arguments, "control=shuffled").metrics["test/spearman"]) < 0.25


@pytest.mark.parametrize(
    "probe", ["euclidean", "poincare", "poincare_squared", "gnomonic", "hyperboloid"]
)
def test_every_geometry_learns_phonemes(cli, hearing, speakers, probe):
    settings = [
        "control=log_mel",
        "recipe.max_steps=40",
        "recipe.learning_rate=0.02",
        f"probe={probe}",
    ]
    assert (
        cli("train", *hearing, f"dataset.train={speakers}", *settings).metrics["test/spearman"]
        > 0.5
    )


def test_the_targets_settings_share_one_extraction(cli, hearing, speakers):
    arguments = ["train", *hearing, f"dataset.train={speakers}"]
    assert cli(*arguments).results["counts"]["test/skipped_consonants"] == 0
    vowels = cli(*arguments, "target.vowels_only=true", "target.diphthongs=true").results
    assert vowels["counts"]["test/phones"] == vowels["counts"]["test/skipped_consonants"] == 24
    assert vowels["seconds"]["extract"] == 0


def test_model_hf_finds_that_it_is_a_speech_model(cli, hearing, speakers):
    arguments = ["train", *hearing, f"dataset.train={speakers}"]
    plain = cli(*arguments).metrics
    assert cli(*arguments, "model=hf").metrics == plain
    assert (
        cli(*arguments, "control=random_init", "seed=1").metrics
        != cli(*arguments, "seed=1").metrics
    )


def test_an_unknown_phone_is_refused_or_counted(cli, hearing, tmp_path):
    folder = write_speakers(tmp_path / "data")
    write_recording(folder / "s2" / "odd.wav", ["P", "XX", "B"])
    line = (folder / "s2/odd.TextGrid").read_text().split("\n").index('text = "XX"') - 1
    arguments = ["train", *hearing, f"dataset.train={folder}"]
    cli(*arguments).refused(f"odd.TextGrid:{line}:", "'XX'", "target.unknown=skip")
    counts = cli(*arguments, "target.unknown=skip").results["counts"]
    assert counts["test/skipped_unknown_phones"] == 1


def test_mismatched_parts_are_refused(cli, hearing, quick, speakers, tiny_bert):
    speech = ["dataset=speech", f"dataset.train={speakers}"]
    cli("train", *quick, *speech).refused("needs a speech model")
    cli("train", *quick, "dataset=demo", "target=phonemes").refused("needs audio")
    cli("train", *quick, "dataset=demo", "control=log_mel").refused("reads text")
    cli("train", *quick, "dataset=demo", "control=shuffled").refused("target=wordnet")
    cli("train", *hearing, "dataset=demo").refused("reads audio")
    cli("train", *hearing, *speech, f"model.name={tiny_bert}").refused("not a speech model")
    cli("train", *hearing, *speech, "target=dependency").refused("dataset.parser=stanza")
    cli("train", *hearing, *speech, "probe=depth").refused("needs depths")


@pytest.mark.skipif(not ctypes.util.find_library("espeak-ng"), reason="needs espeak-ng")
def test_syntax_from_synthetic_speech_and_from_its_text(cli, hearing, quick, tmp_path):
    from benchmarks.synthetic_speech import Voice, write_corpus

    write_corpus(list(sentences(40, 0)), tmp_path / "data", 12, Voice())
    data = ["dataset=speech", f"dataset.train={tmp_path / 'data'}", "target=dependency"]
    heard, read = cli("train", *hearing, *data, "probe=polar"), cli("train", *quick, *data)
    assert heard.results["counts"]["train/sentences"] == 10
    assert heard.results["data"]["digests"] == read.results["data"]["digests"]
    assert 0 <= heard.metrics["test/las"] <= heard.metrics["test/uuas"] <= 1
    assert "PUNCT" not in (heard.folder / "predictions/test.conllu").read_text()


def test_transcripts_are_parsed_and_marked_automatic(cli, hearing, speakers, tmp_path_factory):
    parser = ["dataset.parser=stanza", f"dataset.stanza_dir={tiny_stanza_dir(tmp_path_factory)}"]
    run = cli("train", *hearing, f"dataset.train={speakers}", "target=dependency", *parser)
    assert run.results["data"]["provenance"] == "automatic"
    assert run.metrics["test/uuas"] == 1  # two words have only one tree


def test_a_folder_of_checkpoints_gives_an_emergence_section(cli, hearing, speakers, tmp_path):
    for step in (0, 10):
        save_speech_model(tmp_path / "models" / f"checkpoint-{step}", initializer_range=step + 0.1)
    run = cli("train", "-m", *hearing, f"dataset.train={speakers}", f"model.name={tmp_path}/models")
    assert run.status == 0, run.err
    assert "too few checkpoints" in (run.folder / "report" / "emergence.md").read_text()
