import math
from dataclasses import replace

import pytest

from probes.data.readers import conll
from probes.data.sentence import Split
from probes.data.stimuli.grammar import sentences
from probes.models.gold_tags import EDGE, OTHER, SLOTS, UPOS, GoldTagEncoder, tag_vectors
from tests.support import DEMO, sentence

ITEM = sentence("a b c", upos=("DET", "NOUN", "odd"))


def test_a_vector_holds_three_tags_and_a_position():
    vectors, det, noun = tag_vectors(ITEM), UPOS.index("DET"), UPOS.index("NOUN")
    tags, (sines, cosines) = vectors[:, : 3 * SLOTS], vectors[:, 3 * SLOTS :].chunk(2, 1)
    assert tags.sum(1).tolist() == [3, 3, 3]
    expected = [[EDGE, det, noun], [det, noun, OTHER], [noun, OTHER, EDGE]]
    assert tags.view(3, 3, SLOTS).argmax(-1).tolist() == expected
    assert sines[:, 0].tolist() == pytest.approx([0, math.sin(1), math.sin(2)])
    assert cosines[2, 32] == pytest.approx(math.cos(2 / 100))


def test_the_fingerprint_follows_the_tags():
    other = replace(ITEM, upos=("DET", "VERB", "odd"))
    first, second = (GoldTagEncoder().fingerprint(Split("dev", [s])) for s in (ITEM, other))
    assert first != second


def test_it_needs_no_model_and_gives_the_tags_away(cli, tmp_path):
    absent = ["model=hf", f"model.name={tmp_path / 'absent'}", "figures=false"]
    run = cli("train", *absent, *DEMO, "probe=pos", "control=gold_tags", "layer=5")
    assert run.metrics["dev/accuracy"] == 1
    assert run.results["run"]["layer"] == 0
    assert cli("evaluate", f"run={run.folder}").metrics == run.metrics


def test_data_without_tags_is_refused(cli, quick, tmp_path):
    path = tmp_path / "bare.conllu"
    path.write_text("".join(conll.write(replace(s, upos=())) for s in sentences(30, 0)))
    run = cli("train", *quick, "dataset=conllu", f"dataset.train={path}", "control=gold_tags")
    run.refused("bare.conllu", "universal tags")
