import csv
import json
from pathlib import Path

import pytest

from probes.data.store.entry import list_entries
from probes.data.targets.dependency import DependencyTarget
from probes.models.text import TextEncoder
from probes.pipeline.config import composing
from probes.pipeline.sweeps import grids
from probes.pipeline.sweeps.launcher import HydraLauncher
from probes.pipeline.train import Training
from probes.runs.saved_probe import SavedProbe
from tests.support import DEMO, ROOT, save_tiny_model, write_treebank


def stamps(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("*/results.json")}


def scores(folder):
    return {
        p.parent.name: json.loads(p.read_text())["metrics"] for p in folder.glob("*/results.json")
    }


@pytest.fixture
def sweep(cli, quick):
    def run(*overrides, folder=None):
        return cli("train", "-m", *quick, "sweep.report=false", *overrides, folder=folder)

    return run


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a: calls.append(a[1:]) or original(*a))
    return calls


def test_one_pass_of_the_model_and_one_build_of_the_gold(cli, quick, sweep, tmp_path, monkeypatch):
    passes, golds = (
        counted(monkeypatch, TextEncoder, "encode"),
        counted(monkeypatch, DependencyTarget, "gold"),
    )
    done = sweep(*DEMO, "layer=range(0,3)", "seed=0,1", f"cache_dir={tmp_path / 'cache'}")
    assert [layers for _, layers, _ in passes] == [[0, 1, 2]] * 3
    assert len(golds) == 120
    assert "6/6 fits done" in done.err
    (inside,) = (
        found for name, found in scores(done.folder).items() if "layer2-rank8-seed1" in name
    )
    assert inside == cli("train", *quick, *DEMO, "layer=2", "seed=1").metrics


def test_only_what_is_missing_damaged_or_changed_is_done(sweep, tmp_path):
    path = write_treebank(tmp_path / "a.conllu")
    data = ["dataset=conllu", f"dataset.train={path}"]
    folder = sweep(*data, "layer=1,2").folder
    before = stamps(folder)
    next(folder.glob("*layer2*/probe.safetensors")).write_bytes(b"")
    assert (
        "1 finished earlier"
        in sweep("layer=1,2,3", *data, "data_mode=streaming", folder=folder).err
    )
    after = stamps(folder)
    assert [after[name] == before.get(name) for name in sorted(after)] == [True, False, False]
    path.write_text(path.read_text().replace("\tobj\t", "\tiobj\t"))
    assert "0 finished earlier" in sweep(*data, "layer=1,2,3", folder=folder).err
    assert stamps(folder).keys() == after.keys()


def test_the_default_folder_is_the_same_for_a_wider_sweep(quick, tmp_path, monkeypatch):
    from probes.cli.main import main

    monkeypatch.chdir(tmp_path)
    for more in (["layer=1"], ["layer=1,2", "probe=structural,depth"]):
        assert main(["train", "-m", *quick, *DEMO, "sweep.report=false", *more]) == 0
    (folder,) = Path("multirun").iterdir()
    assert len(stamps(folder)) == 4


@pytest.mark.usefixtures("blank_images")
def test_failures_lose_no_other_job(sweep, monkeypatch):
    original = Training.run
    monkeypatch.setattr(
        Training, "run", lambda s, f: 1 / 0 if s.experiment.layer == 0 else original(s, f)
    )
    done = sweep(*DEMO, "layer=0,9,1", "sweep.report=true")
    listed = done.err.partition("Failed jobs: 2")[2]
    assert done.status != 0
    assert "layer=9 is out of range" in listed
    assert "layer=0: ZeroDivisionError" in listed
    assert len(list(csv.DictReader((done.folder / "report" / "runs.csv").open()))) == 1


def test_a_mistake_in_every_fit_is_one_short_message(sweep):
    done = sweep(*DEMO, "layer=1,2", "rnak=3")
    assert done.err == "rnak is not a setting here. Did you mean rank?\n"
    assert not done.folder.exists()


def test_a_baseline_without_layers_is_fitted_once(sweep):
    assert len(stamps(sweep(*DEMO, "layer=1,2", "control=none,embeddings").folder)) == 3


def test_a_preset_with_grids_and_evaluations(cli, quick, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "mine.yaml").write_text(
        "# @package _global_\nsweep:\n  grids: ['probe=polar layer=1,2 rank=64', probe=depth]\n"
        "  evaluations: [{of: probe=polar layer=2, with: 'decoder=sign,spanning_tree'}]\n"
    )
    arguments = ["train", "-m", "-cd", tmp_path, "experiment=mine", *quick, *DEMO]
    done = cli(*arguments)
    rows = list(csv.DictReader((done.folder / "report" / "runs.csv").open()))
    assert sorted(row["job"] for row in rows) == ["evaluate"] * 2 + ["train"] * 3
    assert {row["rank"] for row in rows} == {"8"}  # the user's value wins
    before = stamps(done.folder)
    assert cli(*arguments, "sweep.report=false", folder=done.folder).status == 0
    assert stamps(done.folder) == before


@pytest.mark.parametrize(
    "preset", [path.stem for path in (ROOT / "conf/experiment").glob("*.yaml")]
)
def test_every_grid_of_a_preset_composes(preset):
    from probes.pipeline.experiment import Experiment

    with composing() as composer:
        lines = composer.with_hydra([f"experiment={preset}"]).sweep.grids
        assert lines
        for line in lines:
            last = grids.expand([line], {})[-1]
            config = composer.plain("config", [f"experiment={preset}", "model.name=a/b", *last])
            assert Experiment.from_config(config).rank > 0


def test_many_checkpoints_leave_no_activations_behind(sweep, tmp_path):
    for step in (1, 20, 100):
        save_tiny_model(tmp_path / "models" / f"step{step}", "bert", seed=step)
    cache = tmp_path / "cache"
    sweep(*DEMO, f"model.name={tmp_path / 'models' / 'step1'}", f"cache_dir={cache}")
    earlier = list_entries(cache)
    done = sweep(
        *DEMO,
        f"model.name={tmp_path / 'models'}",
        f"cache_dir={cache}",
        "sweep.max_stored_checkpoints=2",
    )
    assert len(stamps(done.folder)) == 3
    assert list_entries(cache) == earlier != []


@pytest.mark.parametrize(
    ("overrides", "threads", "at_once"),
    [
        (["launcher=joblib"], 1, None),
        (["launcher=joblib", "hydra.launcher.n_jobs=2"], 4, None),
        (["launcher=submitit_local", "hydra.launcher.cpus_per_task=2"], 2, 4),
        (["launcher=slurm"], 4, None),
        (["launcher=ray"], 1, None),
    ],
)
def test_workers_share_out_the_cores(monkeypatch, tmp_path, overrides, threads, at_once):
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda _: range(8), raising=False)
    with composing() as composer:
        launcher = HydraLauncher(composer.with_hydra(overrides), tmp_path, "")
    assert (launcher.threads, launcher.at_once) == (threads, at_once)


@pytest.mark.usefixtures("blank_images")
def test_layers_that_differ_in_precision_form_one_curve_and_distorted_fits_are_redone(
    sweep, monkeypatch
):
    from probes.models.base import Rounding

    errors = {1: 0.0, 2: 0.0}

    def rounding(encoder, layers):
        reduced = encoder.hardware.precision != "fp32"
        return Rounding("bf16", errors[layers[0]], "fp32") if reduced else None

    monkeypatch.setattr("probes.core.hardware._has_native_bf16", lambda _: True)
    monkeypatch.setattr(TextEncoder, "rounding", rounding)
    folder = sweep(*DEMO, "layer=1,2").folder
    errors[2] = 0.4
    assert "1 finished earlier" in sweep(*DEMO, "layer=1,2", "sweep.report=true", folder=folder).err
    found = (json.loads(path.read_text()) for path in sorted(folder.glob("*/results.json")))
    assert [results["config"]["precision"] for results in found] == ["bf16", "fp32"]
    assert (folder / "report" / "layer_curves.png").exists()


@pytest.mark.parametrize(
    ("settings", "passes"),
    [
        (["probe=polar"], [2, 2]),
        (["probe=poincare", "probe.learn_curvature=true"], [2, 2]),
        (["control=control_task"], [2, 2]),
        (["recipe=paper"], [1, 1, 1, 1]),
    ],
)
def test_ranks_share_a_pass_and_give_the_probes_of_single_runs(
    cli, quick, sweep, monkeypatch, settings, passes
):
    from probes.data.store.vectors import Vectors
    from probes.training import fit

    sizes, original = [], fit.fit_together
    monkeypatch.setattr(fit, "fit_together", lambda *a: sizes.append(len(a[0])) or original(*a))
    placed = counted(monkeypatch, Vectors, "make_resident")
    done = sweep(*DEMO, *settings, "rank=4,8", "seed=0,1")
    assert sizes == passes
    assert len(placed) == (1 if "probe" in settings[0] else 2)  # for each seed, or train and dev
    single = cli("train", *quick, *DEMO, *settings, "seed=1")
    (inside,) = done.folder.glob("*rank8-seed1*")
    assert scores(done.folder)[inside.name] == single.metrics
    ours, theirs = (SavedProbe.read(folder).tensors for folder in (inside, single.folder))
    assert all(ours[name].equal(theirs[name]) for name in theirs)


def test_a_rank_that_diverges_fails_alone(sweep, monkeypatch):
    from probes.methods.distance import DistanceProbe

    original = DistanceProbe.loss
    monkeypatch.setattr(
        DistanceProbe, "loss", lambda s, b: original(s, b) / (s.blueprint.rank != 4)
    )
    done = sweep(*DEMO, "rank=2,4,8")
    assert "rank=4: The training loss" in done.err.partition("Failed jobs: 1")[2]
    assert len(stamps(done.folder)) == 2


def test_no_fit_takes_the_vectors_of_another(cli, quick, sweep):
    grid = [
        "control=none,random_init",
        "recipe.scaling=none,whiten",
        "seed=0,1",
        "recipe.max_steps=3",
    ]
    found = list(scores(sweep(*DEMO, *grid).folder).values())
    for last in (["control=random_init", "seed=1"], ["control=none", "seed=0"]):
        assert (
            cli("train", *quick, *DEMO, "recipe.scaling=whiten", grid[-1], *last).metrics in found
        )
