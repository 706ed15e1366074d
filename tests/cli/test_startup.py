import subprocess
import sys

import pytest

from probes.cli.main import main
from probes.core.workspace import Workspace
from probes.data.readers import conll, remembered
from tests.support import CASES, ROOT, cases, write_treebank

LIGHT_COMMAND = """
import sys
from probes.cli.main import main
try:
    assert main(sys.argv[1:]) == 0
except SystemExit as stop:
    assert not stop.code
heavy = {"torch", "pytorch_lightning", "transformers", "wandb"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
"""


@pytest.mark.parametrize(
    "arguments", [["train", "--help"], ["inspect", str(CASES / "clean.conllu")], ["cache", "list"]]
)
def test_light_commands_import_no_heavy_library(arguments):
    subprocess.run([sys.executable, "-c", LIGHT_COMMAND, *arguments], cwd=ROOT, check=True)


@pytest.mark.parametrize("name", cases("conllu", "read"))
def test_a_remembered_file_is_read_as_it_was_parsed(name, tmp_path, monkeypatch):
    monkeypatch.setattr(remembered, "SMALLEST_BYTES", 0)
    expected, workspace = conll.read(CASES / name), Workspace(tmp_path, tmp_path)
    assert remembered.read_conll(CASES / name, workspace) == expected
    monkeypatch.setattr(conll, "read", None)
    assert remembered.read_conll(CASES / name, workspace) == expected


def test_an_edited_file_or_a_damaged_memo_is_parsed_again(tmp_path, monkeypatch):
    monkeypatch.setattr(remembered, "SMALLEST_BYTES", 0)
    path, workspace = write_treebank(tmp_path / "a.conllu"), Workspace(tmp_path, tmp_path)
    before = remembered.read_conll(path, workspace)
    (memo,) = tmp_path.glob("memos/*")
    memo.write_text(memo.read_text().replace("nsubj", "csubj"))
    assert remembered.read_conll(path, workspace) == before
    path.write_text(path.read_text().replace("nsubj", "csubj"))
    assert remembered.read_conll(path, workspace) == conll.read(path) != before


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--layer", "3"], "layer=3?"),
        (["--layer=3", "probe=polar"], "layer=3?"),
        (["-m", "--rank", "8,16", "--cache-dir", "my cache"], "rank=8,16 'cache_dir=my cache'?"),
        (["--model.name", "a/b", "--experiment", "polar"], "model.name=a/b experiment=polar?"),
        (["--seed", "layer=3"], "seed=VALUE?"),
    ],
)
def test_a_flag_is_answered_with_its_setting(cli, arguments, advice):
    done = cli("train", *arguments)
    done.refused(f"Did you mean {advice}")
    assert "usage" not in done.err


@pytest.mark.parametrize("flag", ["-m", "--multirun", "--multi", "hydra.mode=MULTIRUN"])
def test_the_config_of_a_sweep_is_that_of_its_first_job(capsys, flag):
    assert main(["train", flag, "layer=range(3,6)", "probe=polar,depth", "--cfg", "job"]) == 0
    out, err = capsys.readouterr()
    assert "layer: 3" in out
    assert "label: polar" in out
    assert err == "This is the first job of the sweep over layer, probe.\n"
