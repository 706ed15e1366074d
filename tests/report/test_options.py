import pytest

import probes
from tests.report.planted import plant
from tests.support import DEMO


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """UUAS peaks at layer 2 and DSpr at layer 1."""
    root = tmp_path_factory.mktemp("grid")
    for size, model in enumerate(("org/alpha", "org/beta"), 1):
        for probe in ("distance", "structural"):
            names = {"model": model, "probe": probe, "more": {"parameters": size * 10**8}}
            for layer, rank in ((1, 8), (2, 8), (1, 4), (2, 4)):
                scores = {"uuas": 0.3 * layer + rank / 50, "dspr": 0.9 - 0.3 * layer}
                plant(root, scores, layer=layer, rank=rank, **names)
            linear = {"control": "linear", "layer": 0, "model": model, "probe": probe}
            plant(root, {"uuas": 1}, **linear)
    return root


def series(report, figure):
    return list(dict.fromkeys(report.data[figure].series))


def test_runs_names_and_order(grid):
    names = {"org/beta": "B", "org/alpha": "A"}
    report = probes.make_report(grid, runs={"probe": "distance"}, names=names, order=["B"])
    assert list(report.tables["table"].name) == ["linear", "B", "A"]
    assert series(report, "layer_curves") == ["B", "A", "linear"]
    assert not (grid / "report").exists()


def test_a_filter_keeps_the_baselines_that_it_says_nothing_about(grid):
    report = probes.make_report(grid, runs=["model=*beta", "layer=range(1,2)", "probe!=distance"])
    assert report.tables["table"][["name", "Layer"]].fillna(0).values.tolist() == [
        ["linear", 0],
        ["org/beta", 1],
    ]


def test_metrics_and_split(grid):
    table = probes.make_report(grid, metrics=["dspr", "uuas"]).tables["table"]
    assert [c for c in table.columns if " " not in c][4:] == ["DSpr", "UUAS"]
    assert set(table.Layer[1:]) == {2}
    report = probes.make_report(grid, metrics="dspr", split="test", axis="layer")
    assert set(report.tables["table"].Layer[1:]) == {1}
    assert list(report.data) == ["layer_curves"]
    assert set(report.data["layer_curves"].measure) == {"DSpr, test"}
    runs = probes.read_runs(grid).query("model == 'org/beta' and probe == 'distance'")
    dev = probes.make_report(grid, split="dev").tables["table"].set_index("name").UUAS
    assert dev["org/beta, distance"] == pytest.approx(100 * runs["dev/uuas"][:4].max())


def test_grouping(grid):
    by_model = probes.make_report(grid, group="model")
    assert series(by_model, "layer_curves_2") == ["org/alpha", "org/beta", "linear"]
    assert "probe=structural" in by_model.tables["table_2"].attrs["caption"]
    assert series(probes.make_report(grid, group="probe"), "layer_curves_1")[:2] == [
        "distance",
        "structural",
    ]
    by_rank = probes.make_report(grid, group="rank", runs=["model=org/beta", "probe=distance"])
    assert series(by_rank, "layer_curves") == ["org/beta, rank=4", "org/beta, rank=8", "linear"]
    assert "rank_curves" not in by_rank.data


def test_model_size_only_when_asked(grid):
    assert "model-size" not in probes.make_report(grid).tables
    report = probes.make_report(grid, axis="parameters")
    assert list(report.data) == ["model-size"]
    assert set(report.data["model-size"].parameters) == {1e8, 2e8}
    alone = probes.make_report(grid, axis="parameters,rank", runs=["model=org/beta", "rank=4"])
    assert [warning.split(":")[0][-10:] for warning in alone.warnings] == [
        "along rank",
        "parameters",
    ]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ("--metrics uaas", "Did you mean uuas? Choose from: dspr, uuas."),
        ("--split train", "Choose from: dev, test."),
        ("--axis model", "layer, parameters, rank"),
        ("--group colour", "model, probe, rank"),
        ("--runs layer=7", "Choose from: 0, 1, 2."),
        ("--runs modle=x", "Did you mean model?"),
        ("--runs layer", "KEY=VALUE"),
        ("--runs layer=1 layer!=1", "no run is left"),
        ("--names gamma=G", "org/alpha"),
        ("--names org/alpha=X org/beta=X", "a name of its own"),
        ("--order gamma", "org/beta"),
        ("--compare org/alpha gamma", "org/beta"),
    ],
)
def test_a_bad_option_is_refused_with_the_choices(cli, grid, options, phrase):
    cli("report", grid, *options.split()).refused(phrase)
    assert not (grid / "report").exists()


def test_a_sweep_carries_options(cli, quick):
    sweep = ["train", "-m", *quick, *DEMO, "layer=1,2"]
    cli(*sweep, "+sweep.report_options.axes=layer").refused("sweep.report_options.axis")
    done = cli(*sweep, "sweep.report_options.metrics=[dspr]")
    assert "UUAS" not in (done.folder / "report" / "table.md").read_text()


def test_what_differs_is_said_in_the_open(tmp_path):
    note = {"notes": ["Half of the words are unknown."]}
    plant(tmp_path, {"uuas": 0.5}, model="a", recipe__epochs=3, model__pooling="mean")
    plant(tmp_path, {"uuas": 0.5}, model="b", recipe__epochs=1, model__pooling="last", more=note)
    other = {"conventions": {"punctuation": "none"}, "counts": {"test/sentences": 30}}
    plant(tmp_path, {"uuas": 0.5}, model="c", dataset__limit=30, more=other)
    report = probes.make_report(tmp_path)
    facts = report.tables["data"][["punctuation", "dataset.limit", "Test sentences", "Runs"]]
    assert facts.values.tolist() == [["upos", "none", 120, 2], ["none", 30, 30, 1]]
    caption = report.tables["table_2"].attrs["caption"]
    assert "30 test sentences, dataset.limit=30, punctuation=none" in caption
    unfolded = report._repr_html_().partition("<details>")[0]
    assert "recipe.epochs (a: 3; b: 1)" in unfolded
    assert "model.pooling (a: mean; b: last)" in unfolded
    assert "unknown. (1 of 3 runs; model=b)" in unfolded


@pytest.mark.parametrize(
    ("settings", "metric"),
    [
        ({"probe": "offset"}, "tree_las"),
        ({"target": "enhanced"}, "edge_f1"),
        ({"target": "matrix"}, "spearman"),
    ],
)
def test_each_task_picks_its_layer_by_its_own_metric(tmp_path, settings, metric):
    plant(tmp_path, {"uuas": 0.9, metric: 0.2}, layer=1, **settings)
    plant(tmp_path, {"uuas": 0.2, metric: 0.9}, layer=2, **settings)
    assert list(probes.make_report(tmp_path).tables["table"].Layer) == [2]


def test_treebanks_and_held_out_ones(tmp_path):
    splits = ("dev", "test", "test/en", "test/fi")
    for seed in (0, 1):
        plant(tmp_path, {"uuas": 0.5}, splits=splits, seed=seed, dataset="treebanks")
    for name in ("en", "fi"):
        plant(tmp_path, {"uuas": 0.5}, splits=splits, dataset="treebanks", dataset__hold_out=name)
    report, runs = probes.make_report(tmp_path), probes.read_runs(tmp_path)
    assert report.warnings == []
    assert "held out: fi" in report.tables["table_3"].attrs["caption"]
    assert [name for name in report.tables if "treebank" in name] == ["by_treebank_1"]
    each = report.tables["by_treebank_1"].set_index("Treebank")["lm (UUAS)"]
    assert each["fi"] == pytest.approx(100 * runs["test/fi/uuas"][:2].mean())
    assert probes.make_report(tmp_path, split="test/fi").tables["table_1"].UUAS[0] == each["fi"]


def test_gold_tags_is_shown_once_and_is_no_version_of_the_model(cli, quick):
    sweep = ["train", "-m", *quick, *DEMO, "probe=offset", "sweep.report=false"]
    folder = cli(*sweep, "model.pooling=mean,last", "control=none,gold_tags", "seed=0,1").folder
    report = probes.make_report(folder)
    assert report.warnings == []
    rows = report.tables["table"][["name", "Seeds"]].values.tolist()
    assert (rows[0], len(rows)) == (["gold_tags", 2], 3)
