import json

import numpy as np
import pytest
from scipy import stats

import probes
from probes.metrics.compare import compare, holm
from tests.report.planted import EDGES, plant, tally


def bold(folder, **options):
    probes.make_report(folder, out=folder / "report", **options)
    rows = (folder / "report" / "table.md").read_text().splitlines()[2:-2]
    return [row.split(" | ")[0].removeprefix("| ") for row in rows if "**" in row]


def test_holm_worked_out_on_paper():
    assert holm([0.04, 0.01, 0.6, 0.03, 0.7]) == pytest.approx([0.12, 0.05, 1, 0.12, 1])


def test_a_small_p_follows_the_paired_t_test():
    first, second = np.random.default_rng(0).binomial(EDGES, [[0.57], [0.5]], (2, 200))
    expected = stats.ttest_rel(first, second).pvalue
    assert expected < 1e-4
    found = compare(tally(first), tally(second))
    assert np.log10(found.p_value) == pytest.approx(np.log10(expected), rel=0.2)


def test_where_seeds_outweigh_the_data_it_is_welchs_test():
    sides = [[10, 14, 15], [9, 10, 12, 11]]  # every sentence alike, so only the seeds vary
    found = compare(*([tally([right] * 50) for right in side] for side in sides))
    expected = stats.ttest_ind(*(np.array(side) / EDGES for side in sides), equal_var=False)
    assert found.p_value == pytest.approx(expected.pvalue)
    assert found.interval == pytest.approx(tuple(expected.confidence_interval()))


def test_a_clear_win_survives_28_tests_and_a_near_tie_is_not_bold(tmp_path):
    for index, score in enumerate([0.8, 0.7, *[0.6] * 6]):
        plant(tmp_path, {"uuas": score}, model=f"m{index}")
    assert bold(tmp_path) == ["m0"]
    tests = probes.make_report(tmp_path).tables["paired_tests"]
    ties = tests[tests.First > "m1"]
    assert (len(tests), len(ties)) == (28, 15)
    assert ties["Holm p"].median() > 0.5 > 0.002 > tests.drop(ties.index)["Holm p"].max()
    assert bold(tmp_path, runs="model!=m0,m1") == []


def test_one_lucky_seed_wins_nothing(tmp_path):
    for seed, score in enumerate([0.6, 0.6, 0.85]):
        plant(tmp_path, {"uuas": score}, model="lucky", seed=seed)
        plant(tmp_path, {"uuas": 0.6}, model="steady", seed=seed)
    assert bold(tmp_path) == []
    assert bold(tmp_path, runs={"seed": 2}) == ["lucky"]


def test_fewer_bits_win_and_pick_the_layer(tmp_path):
    for model, layer, bits in (("a", 1, 0.5), ("a", 2, 0.2), ("b", 1, 0.4)):
        plant(tmp_path, {"accuracy": bits, "bits": bits}, model=model, layer=layer, probe="pos")
    assert bold(tmp_path, metrics="bits") == ["a"]
    assert list(probes.make_report(tmp_path, metrics="bits").tables["table"].Layer) == [2, 1]


def test_named_models_are_paired_probe_by_probe(cli, tmp_path):
    for model, score in (("a", 0.7), ("b", 0.6), ("c", 0.5)):
        for probe in ("distance", "structural"):
            plant(tmp_path, {"uuas": score}, model=model, probe=probe)
    report = probes.make_report(tmp_path, compare=("b", "a"), names={"a": "A"})
    tests, scores = report.tables["paired_tests"], report.tables["table"].set_index("name").UUAS
    assert list(tests.Second) == ["A, distance", "A, structural"]
    assert list(tests.Difference) == pytest.approx(
        scores[tests.First].values - scores[tests.Second]
    )
    assert "Holm p" in cli("report", tmp_path, "--compare", "distance", "structural").out
    cli("report", tmp_path, "--compare", "a", "a").refused("alike in all else")


def test_compare_pools_folders_of_seeds(cli, tmp_path):
    means = []
    for name, score in (("a", 0.7), ("b", 0.6)):
        runs = [plant(tmp_path / name, {"uuas": score, "uas": 0.5}, seed=s) for s in range(3)]
        stored = (json.loads((run / "results.json").read_text()) for run in runs)
        means.append(np.mean([results["metrics"]["test/uuas"] for results in stored]))
    found = json.loads(cli("compare", tmp_path / "a", tmp_path / "b", "--json").out)["test/uuas"]
    assert list(found) == ["difference", "interval", "p_value", "p_holm"]
    assert found["difference"] == pytest.approx(means[0] - means[1])
    assert found["p_holm"] == 2 * found["p_value"]
    plant(tmp_path / "a", {"uuas": 0.7}, layer=2)
    cli("compare", tmp_path / "a", tmp_path / "b").refused("differ in layer")


def test_a_run_without_its_score_files_is_shown_untested(tmp_path):
    plant(tmp_path, {"uuas": 0.5}, model="a")
    (plant(tmp_path, {"uuas": 0.9}, model="b") / "scores" / "test.csv").unlink()
    assert bold(tmp_path) == []
    assert probes.make_report(tmp_path).warnings[0].startswith("b is not tested")
