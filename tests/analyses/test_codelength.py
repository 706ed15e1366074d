import csv
import itertools
import math

import numpy as np
import pytest

from probes.methods import counts
from tests.support import DEMO
from tests.support.tagged import WORDS, write_tagged


@pytest.mark.parametrize(("layer", "least", "most"), [(2, 0.93, 1.005), (1, 1.7, 2.01)])
def test_compression_follows_the_planted_bits(cli, tmp_path, layer, least, most):
    """Layer 2 says nothing of the four tags, and layer 1 holds one of their two bits."""
    settings = [*write_tagged(tmp_path)[0], "recipe.min_steps=40", f"layer={layer}"]
    fit = cli("train", *settings, folder=tmp_path / "runs" / "fit")
    run = cli(
        "evaluate", f"run={fit.folder}", "analysis=codelength", folder=tmp_path / "runs" / "code"
    )
    assert least < run.metrics["train/compression"] < most
    assert run.metrics["train/uniform_codelength_bits"] == pytest.approx(2 * 400 * WORDS)
    assert run.metrics["train/count_compression"] == pytest.approx(1, abs=0.01)
    with (run.folder / "scores" / "blocks.csv").open() as file:
        blocks = [{k: float(v) for k, v in row.items()} for row in csv.DictReader(file)]
    assert [b["trained_on"] for b in blocks] == [0, 1, 2, 4, 7, 13, 25, 50, 100, 200]
    assert sum(b["sentences"] for b in blocks) == 400
    assert blocks[0]["bits"] == pytest.approx(2 * WORDS)
    total = math.fsum(b["bits"] for b in blocks)
    assert run.metrics["train/codelength_bits"] == pytest.approx(total)
    assert (run.folder / "figures" / "codelength.png").exists()
    assert cli("report", tmp_path / "runs").status == 0
    assert f"{total:,.0f}" in (tmp_path / "runs" / "report" / "codelength.md").read_text()


def test_codes_from_counts_worked_on_paper():
    sent, block = [{"tags": np.array([1, 1, 2, 0])}], [{"tags": np.array([1, 3, 0])}]
    assert counts.class_nats(sent, block, "tags", 3) == pytest.approx(-math.log(2.5 * 0.5 / 4.5**2))

    sent, block = [{"labels": np.array([[1, 0], [1, 1], [1, 0]])}], [{"labels": np.array([[1, 0]])}]
    assert counts.span_nats(sent, block) == pytest.approx(-math.log(3.5 / 4 * 2.5 / 4))


def test_the_code_of_arcs_from_counts_is_a_distribution_that_follows_them():
    sent = [{"parents": np.array([1, -1, 1]), "types": np.array([1, 0, 2])}] * 50
    choices = [[(-1, 0), *((h, t) for h in range(3) if h != w for t in (1, 2))] for w in range(3)]
    probabilities = {}
    for chosen in itertools.product(*choices):
        parents, types = np.array(chosen).T
        nats = counts.arc_nats(sent, [{"parents": parents, "types": types}], 2)
        probabilities[chosen] = math.exp(-nats)
    assert sum(probabilities.values()) == pytest.approx(1)
    assert probabilities[(1, 1), (-1, 0), (1, 2)] > 10 / len(probabilities)


@pytest.mark.parametrize("probe", ["offset", "bracket_tags", "span_label"])
def test_the_floor_is_the_same_for_any_vectors(cli, quick, probe):
    floors = []
    for layer in (0, 2):
        settings = [
            f"probe={probe}",
            f"layer={layer}",
            "dataset.sentences=20",
            "recipe.max_steps=1",
        ]
        fit = cli("train", *quick, *DEMO, *settings)
        run = cli("evaluate", f"run={fit.folder}", "analysis=codelength", "figures=false")
        floors.append(run.metrics["train/count_compression"])
    assert floors[0] == floors[1] > 1


def test_a_probe_without_a_likelihood_is_refused(cli, polar_run):
    cli("evaluate", f"run={polar_run}", "analysis=codelength").refused("likelihood", "probe=offset")
