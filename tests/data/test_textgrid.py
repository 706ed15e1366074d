import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from probes.core.errors import ProbesError
from probes.data.readers import textgrid as reader
from tests.support import CASES, EXPECTED, assert_names_the_place, cases
from tests.support.speech import evenly, textgrid

GOOD = textgrid({"words": evenly(["a", "b"], 0.5)})


@pytest.mark.parametrize("name", cases("textgrid", "read"))
def test_cases_are_read(cli, name):
    assert json.loads(cli("inspect", CASES / name, "--json").out) == EXPECTED[name]["read"]


@pytest.mark.parametrize("name", cases("textgrid", "refuse"))
def test_cases_are_refused(name):
    with pytest.raises(ProbesError) as error:
        reader.read(CASES / name)
    assert_names_the_place(str(error.value), name)


def test_inspect_prints_the_words(cli):
    out = cli("inspect", CASES / "long.TextGrid").out
    assert "6 words, 15 phones" in out
    assert "sleeps" in out


labels = st.text('ab"[]!=<>1.ʃ', min_size=1, max_size=6)


@given(
    st.lists(labels, min_size=1, max_size=6), st.booleans(), st.sampled_from(["utf-8", "utf-16"])
)
def test_any_labels_survive(tmp_path_factory, words, short, encoding):
    path, intervals = tmp_path_factory.getbasetemp() / "any.TextGrid", evenly(words, 0.25)
    path.write_text(textgrid({"words": intervals}, short), encoding=encoding)
    (recording,) = reader.read(path)
    assert [(*s, w) for s, w in zip(recording.times, recording.forms, strict=True)] == intervals


@given(st.integers(0, len(GOOD.rstrip()) - 1))
def test_a_file_cut_anywhere_is_refused(tmp_path_factory, length):
    path = tmp_path_factory.getbasetemp() / "cut.TextGrid"
    path.write_text(GOOD[:length])
    with pytest.raises(ProbesError):
        reader.read(path)


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("intervals: size = 2", "intervals: size = 1", "than were declared"),
        ("xmax = 0.5", "xmax = 0,5", "not a number"),
        ("xmax = 0.5", "xmax = 1e999", "not a number"),
        ("xmax = 0.5", "xmax = -1", "before it starts"),
        ('"TextGrid"', '"Pitch"', "not a TextGrid"),
    ],
)
def test_faults_are_named(tmp_path, old, new, phrase):
    (tmp_path / "a.TextGrid").write_text(GOOD.replace(old, new))
    with pytest.raises(ProbesError, match=phrase):
        reader.read(tmp_path / "a.TextGrid")


def test_each_speaker_is_a_recording(tmp_path):
    tiers = {"Ann - words": [(0, 1, "hi")], "Bo - words": [(0.5, 2, "yes")]}
    (tmp_path / "a.TextGrid").write_text(textgrid(tiers))
    found = [(each.speaker, each.forms) for each in reader.read(tmp_path)]
    assert found == [("Ann", ("hi",)), ("Bo", ("yes",))]
