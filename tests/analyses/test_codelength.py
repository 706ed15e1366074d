import csv
import math

import pytest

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


def test_a_probe_without_a_likelihood_is_refused(cli, polar_run):
    cli("evaluate", f"run={polar_run}", "analysis=codelength").refused("likelihood", "probe=offset")
