import itertools
import json
import os
import subprocess
import sys

import pytest
import yaml

from probes.cli.dashboard import build_workspace
from probes.methods.distance import DistanceProbe
from probes.pipeline.config import composing
from probes.runs.tracking import Tracking, server
from tests.support import DEMO, ROOT, loopback_server, wandb_runs


@pytest.fixture(autouse=True)
def not_logged_in(monkeypatch):
    import wandb

    monkeypatch.delenv("WANDB_MODE")
    yield
    wandb.teardown()


def test_a_fit_is_logged_offline_with_its_figures(cli, quick):
    run = cli("train", *quick, *DEMO, "probe=polar", "figures=true")
    (logged,) = wandb_runs(run.folder)
    assert "offline-run" in next(run.folder.rglob("*.wandb")).parent.name
    flat = {"probe": "polar", "layer": 2, "rank": 8, "dataset": "demo", "control": "none"}
    assert logged["config"].items() >= (flat | {"provenance": "synthetic"}).items()
    assert logged["history"][-1].items() >= run.metrics.items()
    assert any(key.startswith("figures/edge_pca") for key in logged["history"][-1])
    assert logged["history"][0]["train/loss"] > 0
    assert logged["exit"] == 0


def test_a_sweep_is_one_group_with_a_run_for_each_fit(cli, quick):
    sweep = cli("train", "-m", *quick, *DEMO, "layer=1,2", "sweep.report=false")
    logged = wandb_runs(sweep.folder)
    assert [(run["group"], run["config"]["layer"]) for run in logged] == [
        ("run-0", 1),
        ("run-0", 2),
    ]
    for section in build_workspace("someone", "project").sections:
        assert section.panels[0].x in logged[0]["history"][-1]
        assert section.panels[0].y[0] in logged[0]["history"][-1]


@pytest.mark.parametrize("method", ["wandb.init", "wandb.Run.log", "wandb.Run.finish"])
def test_a_failure_of_wandb_costs_no_results(cli, quick, monkeypatch, method):
    def broken(*_, **__):
        raise ConnectionError("the service went away")

    expected = cli("train", *quick, *DEMO, "wandb.mode=disabled").metrics
    with monkeypatch.context() as patch:
        patch.setattr(method, broken)
        run = cli("train", *quick, *DEMO)
    assert run.metrics == expected
    assert run.err.count("W&B failed") == 1


def test_a_failed_start_leaves_the_callers_own_run_going(cli, quick, monkeypatch, tmp_path):
    import wandb

    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setattr("probes.callbacks.logger.START_SECONDS", 1)
    with loopback_server({}) as (url, _):  # it answers every request with an error
        monkeypatch.setenv("WANDB_BASE_URL", url)
        (tmp_path / "own").mkdir()
        with wandb.init(mode="offline", dir=tmp_path / "own") as own:
            run = cli("train", *quick, *DEMO, "wandb.mode=online")
            own.log({"afterwards": 1})
    assert "logging offline" in run.err
    (callers,) = wandb_runs(tmp_path / "own")
    assert callers["history"][-1]["afterwards"] == 1
    assert any(each["history"] for each in wandb_runs(run.folder))


def test_online_only_when_logged_in(monkeypatch, tmp_path):
    assert Tracking().chosen_mode() == Tracking(mode="online").chosen_mode() == "offline"
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for host in ("api.wandb.ai", server().removeprefix("https://")):
        (tmp_path / "netrc").write_text(f"machine {host} login user password 0123")
        assert Tracking().chosen_mode() == "online"
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert Tracking().chosen_mode() == "offline"


@pytest.mark.slow
def test_the_command_lines_of_a_sweep_agent(corpora, tmp_path):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    sweep = yaml.safe_load((ROOT / "sweep.yaml").read_text())
    axes = {k: v.get("values", [v.get("value")]) for k, v in sweep["parameters"].items()}
    lines = []
    for values in itertools.product(*axes.values()):
        chosen = {key: {"value": value} for key, value in zip(axes, values, strict=True)}
        macros = create_sweep_command_args({"args": chosen})
        macros |= {"env": ["/usr/bin/env"], "interpreter": [sys.executable]}
        macros["program"] = [str(ROOT / sweep["program"])]
        lines.append([word for macro in sweep["command"] for word in macros[macro[2:-1]]])
    with composing() as composer:
        configs = [composer.plain("config", line[3:]) for line in lines[::4]]
    assert {config["layer"] for config in configs} == set(range(13))
    # One line runs as it stands, on the start of EWT so that it is quick.
    (tmp_path / "ewt").mkdir()
    for path in (corpora / "ewt").glob("*.conllu"):
        (tmp_path / "ewt" / path.name).write_text("\n\n".join(path.read_text().split("\n\n")[:12]))
    environment = os.environ | {"PROBES_DATA": str(tmp_path)}
    subprocess.run(lines[6], cwd=tmp_path, env=environment, check=True)
    (logged,), (results,) = wandb_runs(tmp_path), tmp_path.rglob("results.json")
    assert (logged["config"]["layer"], logged["config"]["rank"]) == (1, 8)
    metric = sweep["metric"]["name"]
    assert logged["history"][-1][metric] == json.loads(results.read_text())["metrics"][metric]


def test_the_dashboard(cli):
    spec = build_workspace("someone", "project")._to_model().model_dump_json(by_alias=True)
    assert all(word in spec for word in ("dev/uuas", '"layer"', '"rank"', "model", "probe"))
    assert "Scores against rank: dev/uuas" in cli("dashboard", "--entity=a", "--dry-run").out
    cli("dashboard", "--entity=a").refused("wandb login")


@pytest.fixture
def wandb_command(monkeypatch, tmp_path):
    """W&B's own command line, in a folder and a home of their own."""
    import wandb
    from click.testing import CliRunner
    from wandb.cli.cli import cli

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")

    def run(*arguments):
        wandb.teardown()
        done = CliRunner().invoke(cli, arguments)
        wandb.teardown()
        assert done.exit_code == 0, done.output

    return run


@pytest.mark.parametrize("elsewhere", [False, True])
def test_wandbs_own_commands_are_obeyed(wandb_command, monkeypatch, tmp_path, elsewhere):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    if elsewhere:
        (tmp_path / "logs").mkdir()
        monkeypatch.setenv("WANDB_DIR", str(tmp_path / "logs"))
    for command in ("offline", "online", "disabled"):
        wandb_command(command)
        assert Tracking().chosen_mode() == command
    assert Tracking().for_workers().mode == "disabled"
    assert Tracking(mode="offline").chosen_mode() == "offline"
    monkeypatch.setenv("WANDB_MODE", "online")
    assert Tracking().chosen_mode() == "online"


def test_a_login_to_a_server_of_ones_own(wandb_command, cli, quick, monkeypatch):
    def unreachable(**options):
        asked.append((options["mode"], options["settings"].base_url))
        raise ConnectionError

    asked = []
    with loopback_server({}) as (url, _):
        monkeypatch.setenv("WANDB_BASE_URL", url)
        wandb_command("login", "--host", url, "--no-verify", "0" * 40)
        monkeypatch.delenv("WANDB_BASE_URL")
        monkeypatch.delenv("WANDB_API_KEY", raising=False)
        monkeypatch.setattr("wandb.init", unreachable)
        assert cli("train", *quick, *DEMO).status == 0
    assert asked == [("online", url)]


def test_damaged_settings_upload_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
    for text in ("mode = offline", "[default]\nmode = ofline"):
        (tmp_path / "settings").write_text(text)
        assert Tracking().chosen_mode() == "offline"


@pytest.mark.parametrize(("name", "value"), [("MODE", "ofline"), ("BASE_URL", "no address")])
def test_variables_that_are_not_understood_upload_nothing(monkeypatch, name, value):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv(f"WANDB_{name}", value)
    assert Tracking().chosen_mode() == "offline"


def test_ranks_that_share_a_pass_each_log_their_own_loss(cli, quick):
    sweep = cli("train", "-m", *quick, *DEMO, "rank=4,8", "sweep.report=false")
    small, large = (run["history"][0]["train/loss"] for run in wandb_runs(sweep.folder))
    (single,) = wandb_runs(cli("train", *quick, *DEMO).folder)
    assert small != large == single["history"][0]["train/loss"]


def test_a_users_probe_can_log_alone_and_in_a_sweep(cli, quick, monkeypatch):
    def loss(self, batch):
        self.log("rank", float(self.blueprint.rank), on_step=False, on_epoch=True)
        return original(self, batch)

    original = DistanceProbe.loss
    monkeypatch.setattr(DistanceProbe, "loss", loss)
    sweep = cli("train", "-m", *quick, *DEMO, "rank=4,8", "sweep.report=false")
    logged = [run["history"][:-1] for run in wandb_runs(sweep.folder)]
    assert [{row["rank"] for row in rows if "rank" in row} for rows in logged] == [{4}, {8}]
