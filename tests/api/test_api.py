import runpy
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from transformers import AutoModel, AutoTokenizer

import probes
from probes.data.readers import conll
from probes.data.sentence import Sentence
from tests.support import DEMO, ROOT
from tests.support.planted import EXAMPLE, planted_trees

WORDS = ["The", "baker", "waits", "."]


def test_importing_is_free_and_using_needs_no_hydra(polar_run):
    code = (
        "import sys, probes; assert not {'numpy', 'torch'} & set(sys.modules)\n"
        # A callback must subclass those of the trainers.
        "[getattr(probes, name) for name in probes.__all__ if name != 'ScorecardCallback']\n"
        f"probes.load({str(polar_run)!r}).B\n"
        "assert not {'hydra', 'transformers', 'pytorch_lightning'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_the_example_runs(polar_run, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(polar_run)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert lines[-3] == "B: (8, 32) points: (10, 8)"
    assert float(lines[-2].split()[-1]) > 0.99
    assert float(lines[-1].split()[-1]) < 10


def test_projecting_is_b_times_the_models_own_states(cli, quick, tiny_bert):
    probe = probes.load(cli("train", *quick, *DEMO, "layer=2", "precision=fp32").folder)
    inputs = AutoTokenizer.from_pretrained(tiny_bert)(" ".join(WORDS), return_tensors="pt")
    model = AutoModel.from_pretrained(tiny_bert)
    states = model(**inputs, output_hidden_states=True).hidden_states[2][0, 1:-1]
    points = states.detach().numpy() @ probe.B.T
    for given in ("The baker waits.", WORDS, states):
        assert probe.project(given) == pytest.approx(points, abs=1e-4)
        assert probe.distances(given) == pytest.approx(cdist(points, points) ** 2, abs=1e-3)
    assert probe.parse(WORDS).heads[:3].index(0) == probe.depths(WORDS)[:3].argmin()
    probe.B[:] = 0
    assert probe.B.any()


def test_a_moved_model_is_found_and_another_is_refused(polar_run, tiny_bert, tmp_path):
    moved = shutil.copytree(tiny_bert, tmp_path / "moved")
    assert probes.load(polar_run, model=moved).parse(WORDS) == probes.load(polar_run).parse(WORDS)
    (moved / "notes.txt").write_text("edited")
    with pytest.raises(probes.ProbesError, match="not the model"):
        probes.load(polar_run, model=moved).parse(WORDS)


def test_a_fit_on_arrays_is_seeded_leaves_them_alone_and_can_be_saved(cli, tmp_path):
    vectors, heads = planted_trees()
    before = np.stack(vectors)
    with torch.no_grad():
        probe = probes.fit(vectors[:250], heads[:250], probe="structural", rank=8)
    assert (np.stack(vectors) == before).all()
    tensors = [torch.tensor(each) for each in vectors[:250]]
    assert (probes.fit(tensors, heads[:250], probe="structural", rank=8).B == probe.B).all()
    scores = probe.score(vectors[250:], heads[250:])
    assert scores["uuas"] == scores["root_acc"] == 1
    assert probe.parse(vectors[-1]).heads == tuple(heads[-1])

    probe.save(tmp_path / "saved")
    assert probes.load(tmp_path / "saved").score(vectors[250:], heads[250:]) == scores
    written = (conll.write(Sentence(tuple("abcdefgh"), tuple(each))) for each in heads[250:])
    (tmp_path / "t.conllu").write_text("".join(written))
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file.update({str(index): each for index, each in enumerate(vectors[250:])})
    files = [f"dataset.test={tmp_path / 't.conllu'}", f"model.test={tmp_path / 't.h5'}"]
    metrics = cli("evaluate", f"run={tmp_path / 'saved'}", *files, "figures=false").metrics
    assert metrics["test/dspr"] == pytest.approx(scores["dspr"], abs=1e-3)
    with pytest.raises(probes.ProbesError, match="new text"):
        probe.parse("Words")


def test_the_polar_probe_learns_planted_relations():
    vectors, heads = planted_trees()
    relations = [["root", *"abcdefg"]] * len(heads)  # each word's edge has a direction of its own
    probe = probes.fit(vectors[:250], heads[:250], relations[:250], probe="polar", rank=8)
    assert probe.score(vectors[250:], heads[250:], relations[250:])["las"] > 0.95


ONE = [np.ones((2, 3))]


@pytest.mark.parametrize(
    ("arguments", "options", "phrase"),
    [
        (([], []), {}, "vectors is empty"),
        ((ONE, []), {}, "heads has 0 sentences"),
        ((None, None), {}, "not a list"),
        ((ONE, [3]), {}, "not a list"),
        ((ONE, [[0, 1]], [5]), {}, "not a list"),
        ((ONE, [[0, 1]]), {"settings": 3}, "must be a dict"),
        ((ONE, [[0, 1]]), {"probe": 3}, "probe"),
        ((ONE, [[0]]), {}, r"heads\[0\] must hold 2 integers"),
        ((ONE, [[-1, 0]]), {}, "count from 1"),
        (([*ONE, np.ones((2, 4))], [[0, 1]] * 2), {}, r"vectors\[1\] has shape"),
        (([ONE[0] * np.nan], [[0, 1]]), {}, "NaN"),
        ((ONE, [[0, 1]]), {"probe": "polar"}, "relations="),
        ((ONE, [[0, 1]]), {"probe": "poler"}, "Did you mean polar"),
        ((ONE, [[0, 1]]), {"rank": 0}, "rank=0"),
        ((ONE, [[0, 1]]), {"settings": {"layer": 3}}, "not a setting"),
        ((ONE, [[0, 1]]), {"settings": {"recipe.epoch": 3}}, "recipe.epochs"),
    ],
)
def test_bad_arrays_and_settings_are_refused(arguments, options, phrase):
    with pytest.raises(probes.ProbesError, match=phrase):
        probes.fit(*arguments, **options)


def test_a_probe_a_target_and_a_model_come_in_from_outside(cli, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    own = ["probe=manhattan", "target=preposition_heads", "model=letters", "probe.scale=0.5"]
    settings = [*own, *DEMO, "rank=8", "recipe.max_steps=30", "figures=false"]
    run = cli("train", "--config-dir", ROOT / "examples" / "plugin" / "conf", *settings)
    assert run.results["run"]["probe"] == "manhattan"
    assert "pobj" in run.results["breakdowns"]["dev/uuas_by_relation"]
    assert cli("evaluate", f"run={run.folder}", "figures=false").metrics == run.metrics
    vectors, heads = planted_trees()
    fitted = probes.fit(
        vectors, heads, probe="plugin.my_probe", rank=8, settings={"probe.scale": 2}
    )
    assert fitted.config["probe"] == {
        "kind": "plugin.my_probe",
        "label": "plugin.my_probe",
        "scale": 2,
    }
    probe = probes.load(run.folder)
    points = probe.project(WORDS)
    assert probe.distances(WORDS) == pytest.approx(0.5 * cdist(points, points, "cityblock"))
    assert probe.parse(WORDS).heads.count(0) == 1
