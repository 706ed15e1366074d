"""What an earlier release stored must open whole. Mend the code, never these fixtures."""

import csv
import json
import shutil

import pytest

from tests.support import ROOT

FIXTURES = ROOT / "tests" / "fixtures"
RUNS = sorted(path.relative_to(FIXTURES) for path in FIXTURES.glob("format_*/runs/*"))


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "stored")


@pytest.mark.parametrize("run", RUNS, ids=str)
def test_a_stored_run_gives_its_scores_from_its_stored_vectors(cli, stored, run):
    home, before = stored / run.parts[0], json.loads((stored / run / "results.json").read_text())
    dev = home / f"dev.{before['run']['dataset']}"
    places = [f"model.name={home / 'model'}", f"dataset.dev={dev}", f"cache_dir={home / 'cache'}"]
    again = cli("evaluate", f"run={stored / run}", *places, "figures=false")
    assert again.results["seconds"]["extract"] == 0
    assert {key: again.metrics[key] for key in before["metrics"]} == pytest.approx(
        before["metrics"]
    )


@pytest.mark.usefixtures("blank_images")
def test_stored_runs_are_reported_and_compared(cli, stored):
    runs = stored / "format_1" / "runs"
    assert "Left out" not in cli("report", runs).err
    assert len(list(csv.DictReader((runs / "report" / "runs.csv").open()))) == 9
    assert "UUAS" in cli("compare", runs / "polar", runs / "structural").out
    assert "damaged" not in cli("cache", "list", "--cache-dir", runs.parent / "cache").out
