import json
import os

import pytest

from probes.data.store.entry import list_entries
from probes.pipeline.config import composing
from probes.pipeline.sweeps.launcher import HydraLauncher
from tests.pipeline.test_sweeps import scores
from tests.support import DEMO, ROOT
from tests.support.cluster import Witness, write_slurm


@pytest.mark.parametrize(
    "launcher",
    ["joblib", *(pytest.param(name, marks=pytest.mark.slow) for name in ("submitit_local", "ray"))],
)
def test_a_launcher_gives_the_scores_of_a_plain_sweep(cli, quick, tmp_path, launcher):
    arguments = ["train", "-m", *quick, *DEMO, "layer=1,2", "sweep.report=false"]
    parallel = cli(*arguments, f"launcher={launcher}", f"cache_dir={tmp_path / 'cache'}")
    assert parallel.status == 0, parallel.err
    found, expected = scores(parallel.folder), scores(cli(*arguments).folder)
    assert len(found) == 2
    for name, metrics in expected.items():
        assert found[name] == pytest.approx(metrics, abs=1e-4)


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda _: range(2), raising=False)

    def run(overrides, titles, crowd=1):
        jobs = [Witness(title, tmp_path, crowd=crowd) for title in titles]
        with composing() as composer:
            launcher = HydraLauncher(composer.with_hydra(overrides), tmp_path, "")
            with launcher.running:
                return launcher.launch(jobs)

    return run


def test_joblib_gives_each_worker_a_gpu_of_its_own(launch):
    from joblib.externals.loky import get_reusable_executor

    try:
        found = launch(["launcher=joblib", "hydra.launcher.n_jobs=2"], "abcd", crowd=2)
    finally:
        get_reusable_executor().shutdown()  # its workers now believe in GPUs
    assert {each[:9] for each in found} == {'["cuda:0"', '["cuda:1"'}, found


def test_submitit_local_keeps_the_gpus_that_the_user_allowed(launch, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    found = launch(["launcher=submitit_local"], "ab", crowd=2)
    assert sorted(map(json.loads, found)) == [["cuda:0", "2,5"], ["cuda:1", "2,5"]]


@pytest.mark.slow
def test_ray_deals_out_its_gpus_and_outlives_a_dead_job(launch, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    options = ["init.num_gpus=2", "init.num_cpus=2", "remote.max_retries=0"]
    overrides = ["launcher=ray", *(f"+hydra.launcher.ray.{each}" for each in options)]
    dead, *found = launch(overrides, ["dies", "a", "b"], crowd=2)
    assert "Its worker stopped" in dead
    assert sorted(json.loads(each)[1] for each in found) == ["0", "1"]


def test_many_cores_do_not_crowd_one_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr(HydraLauncher, "_launch", lambda _, jobs: [len(jobs)])
    with composing() as composer:
        pool, local = (
            HydraLauncher(composer.with_hydra([f"launcher={name}"]), tmp_path, "")
            for name in ("joblib", "submitit_local")
        )
    assert local.launch([Witness("a", tmp_path)] * 20) == [8, 8, 4]
    assert local.launch([Witness("a", tmp_path, "cpu")] * 20) == [20]
    pool.launch([Witness("a", tmp_path)])
    assert (pool.config.hydra.launcher.n_jobs, pool.threads) == (8, 8)


@pytest.fixture
def login_node(cli, quick, tmp_path, monkeypatch):
    """It has bf16 and no GPU, and may not load a model."""

    def forbidden(*_, **__):
        raise AssertionError("The model ran on the login node.")

    monkeypatch.setenv("PATH", str(write_slurm(tmp_path / "bin")), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr("probes.core.hardware._has_native_bf16", lambda _: True)
    monkeypatch.setattr("probes.models.network.Network.__init__", forbidden)
    monkeypatch.setattr("submitit.core.core.Job._results_timeout_s", 0)
    arguments = ["train", "-m", *quick, *DEMO, "launcher=slurm", "sweep.report=false"]
    arguments += ["device=cuda", f"cache_dir={tmp_path / 'cache'}"]
    return lambda *more: cli(*arguments, *more, folder=tmp_path / "sweep")


def test_slurm_from_a_login_node_with_a_dead_job(login_node, tmp_path):
    done = login_node("layer=1,2", "hydra.launcher.partition=gpu")
    listed = done.err.partition("Failed jobs: 1.")[2]
    assert "layer=1: Its worker stopped" in listed, done.err
    assert "OUT_OF_MEMORY" in listed
    assert "--gpus-per-node=1" in (tmp_path / "bin" / "submitted").read_text()
    (results,) = done.folder.glob("*layer2*/results.json")
    assert json.loads(results.read_text())["config"]["precision"] == "fp32"
    stored = [entry.description for entry in list_entries(tmp_path / "cache")]
    assert {(e["layer"], e["key"]["settings"]["precision"]) for e in stored} == {
        (1, "fp32"),  # by the same pass
        (2, "fp32"),
    }
    assert "1 finished earlier and skipped, 0 to do" in login_node("layer=2").err


def test_what_slurm_or_its_workers_would_refuse_is_a_short_message(login_node):
    login_node("layer=1,2", "hydra.launcher.partition=nowhere").refused("invalid partition")
    login_node("layer=1,2", "device=gpu").refused("device=gpu is not known")
