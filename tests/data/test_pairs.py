"""The pairs that a patch maps: CausalGym's, and those found in other suites."""

import hashlib
import json

import pytest

from probes.core.errors import ProbesError
from probes.core.workspace import Workspace
from probes.data.stimuli import causalgym
from probes.data.stimuli.pairs import tasks_of
from probes.data.stimuli.suites import load_suite
from tests.support import loopback_server

NOUNS = ["baker", "nurse", "pilot", "judge", "king", "poet"]
TEMPLATES = {
    "comma": {
        "templates": ["As the {noun} {vp.verb}{comma} the {vp.noun}"],
        "label": "comma",
        "result_prepend_space": True,
        "labels": {"with": ["was", "has"], "without": ["for", "to"]},
        "variables": {
            "noun": NOUNS,
            "comma": {"without": [""], "with": [","]},
            "vp.verb": [f"verb{index}" for index in range(8)],
            "vp.noun": [f"noun{index}" for index in range(8)],
        },
    }
}


def regions(written):
    return [written.text[slice(*span)] for span in written.spans]


def contexts(pairs):
    return {tuple(regions(text)[:-1]) for pair in pairs for text in (pair.first, pair.second)}


def test_templates_are_downloaded_checked_and_filled(tmp_path, monkeypatch):
    content = json.dumps(TEMPLATES).encode()
    workspace = Workspace.at(tmp_path, tmp_path)
    with loopback_server({"/tasks.json": content}) as (url, asked):
        monkeypatch.setattr(causalgym, "URL", f"{url}/tasks.json")
        with pytest.raises(ProbesError, match="checksum is wrong"):
            causalgym.load_causalgym(workspace, [], None, [])
        monkeypatch.setattr(causalgym, "SHA256", hashlib.sha256(content).hexdigest())
        (task,) = causalgym.load_causalgym(workspace, [], None, [])
        (few,) = causalgym.load_causalgym(workspace, ["com*"], 3, [])
    assert len(asked) == 2

    assert task.regions == ('"As the"', "noun", "vp.verb", "comma", '"the"', "vp.noun")
    assert (len(task.training), len(task.pairs), few.pairs) == (200, 50, task.pairs[:3])
    assert not contexts(task.training) & contexts(task.pairs)
    for pair in task.pairs:
        _, noun, verb, _, _, patient, label = regions(pair.first)
        other = {"was": "for", "has": "to"}[label]
        assert verb[-1] == patient[-1]
        assert pair.first.text == f"As the {noun} {verb}, the {patient} {label}"
        assert regions(pair.second) == ["As the", noun, verb, "", "the", patient, other]

    with pytest.raises(ProbesError, match="Did you mean comma"):
        causalgym.load_causalgym(workspace, ["coma"], None, [])
    (tmp_path / "causalgym" / "syntaxgym.json").write_text("<html>")
    with pytest.raises(ProbesError, match="is not CausalGym's file"):
        causalgym.load_causalgym(workspace, [], None, [])


@pytest.mark.slow
def test_all_published_tasks_keep_their_test_sentences_apart(corpora):
    if not (corpora / "causalgym").is_dir():
        pytest.skip("needs causalgym/ in PROBES_DATA")
    notes = []
    tasks = causalgym.load_causalgym(Workspace.at(corpora), [], None, notes)
    assert (len(tasks), notes) == (29, [causalgym.CREDIT])
    for task in tasks:
        assert not contexts(task.training) & contexts(task.pairs)
        assert len(set(task.regions)) == len(task.pairs[0].first.spans) - 1


def test_syntaxgym_gives_labels_where_the_verbs_cross(corpora):
    items = load_suite("syntaxgym", Workspace.at(corpora), ["number_prep", "npz_ambig"]).items
    garden, number = tasks_of(items, (), None, [])
    assert (garden.labelled, number.labelled) == (False, True)
    first, second = garden.pairs[0].first, garden.pairs[0].second
    assert second.text.replace(" ,", "") == first.text != second.text
    verbs = [
        {regions(text)[len(number.regions)] for text in side}
        for side in zip(*((pair.first, pair.second) for pair in number.pairs), strict=True)
    ]
    assert "is" in verbs[0] - verbs[1]
    assert "are" in verbs[1] - verbs[0]


def test_agreement_puts_the_singular_first():
    tasks = tasks_of(load_suite("agreement", Workspace.at(), limit=6).items, (), None, [])
    assert [task.regions for task in tasks] == [("subject", "relative clause")] * 4
    for pair in (pair for task in tasks for pair in task.pairs):
        singular, plural = regions(pair.first), regions(pair.second)
        assert len(singular[2]) > len(plural[2])  # follows and follow
        assert singular[1] == plural[1]


def spreadsheet(tmp_path, *rows):
    path = tmp_path / "mine.csv"
    path.write_text("\n".join(["item,condition,cue,middle,verb,end", *rows]))
    return load_suite(str(path), Workspace.at()).items


def test_a_spreadsheet_says_what_it_chose(tmp_path):
    items = spreadsheet(tmp_path, "1,a,A,b,is,x", "1,b,B,b,are,x", "1,c,C,b,is,x")
    notes = []
    (task,) = tasks_of(items, (), None, notes)
    assert (task.regions, task.labelled) == (("cue", "middle"), True)
    assert "a and b are patched both ways, and call for their own region verb" in notes[0]
    (task,) = tasks_of(items, ("c", "a"), None, [])
    assert (task.regions[-1], task.labelled, task.pairs[0].first.text) == (
        "verb",
        False,
        "C b is x",
    )
    (task,) = tasks_of(items, ("c", "a"), "middle", [])
    assert task.regions == ("cue",)


def test_a_spreadsheet_that_cannot_be_patched(tmp_path):
    mixed = spreadsheet(tmp_path, "1,a,A,b,is,x", "1,b,B,b,are,x", "2,a,A,c,is,x", "2,b,B,c,is,x")
    with pytest.raises(ProbesError, match=r"mine.csv:4: region verb is the same in a and b"):
        tasks_of(mixed, (), None, [])
    with pytest.raises(ProbesError, match="Did you mean middle"):
        tasks_of(mixed, (), "midle", [])
    with pytest.raises(ProbesError, match="conditions: mine has no z"):
        tasks_of(mixed, ("a", "z"), None, [])
    with pytest.raises(ProbesError, match="needs two conditions that differ in a region before"):
        tasks_of(mixed, (), "cue", [])
