import json
import re
import subprocess
import sys
from pkgutil import resolve_name

import pytest

from probes.cli.main import main
from probes.core.kinds import BASES, KINDS, find
from probes.core.parts import build_part
from probes.data.readers import conll
from probes.pipeline.config import composing
from probes.pipeline.experiment import Experiment
from probes.runs.results import read_results
from probes.runs.saved_probe import SavedProbe
from probes.runs.statistics import read_statistics
from tests.support import CASES, DEMO, ROOT, loopback_server, write_treebank

METRICS = {
    "distance": {"uuas", "dspr"},
    "depth": {"root_acc", "nspr"},
    "structural": {"uuas", "dspr", "root_acc", "nspr", "uas", "tree_uas"},
    "angular": {
        "uuas",
        "dspr",
        "uas",
        "las",
        "type_acc",
        "type_acc_balanced",
        "tree_uas",
        "tree_las",
    },
}
METRICS["polar"] = METRICS["angular"]


@pytest.mark.parametrize("probe", METRICS)
def test_a_fit_leaves_a_run_that_evaluates_to_the_same_scores(cli, quick, probe):
    run = cli("train", *quick, *DEMO, f"probe={probe}")
    names = {f"{split}/{name}" for split in ("dev", "test") for name in METRICS[probe] | {"loss"}}
    assert run.metrics.keys() == names
    assert run.results["format"] == 1
    assert run.results["seconds"].keys() == {"extract", "fit", "evaluate"}
    assert (run.results["counts"]["train/sentences"], run.results["counts"]["dev/skipped"]) == (
        96,
        0,
    )
    assert "synthetic" in run.out
    for name, tally in read_statistics(run.folder, read_results(run.folder), "test").items():
        assert tally.value() == pytest.approx(run.metrics[f"test/{name}"])
    assert cli("evaluate", f"run={run.folder}", "figures=false").metrics == run.metrics


def test_the_run_folder(cli, quick, tiny_bert):
    run = cli("train", *quick, *DEMO, "probe=polar", "figures=true", "recipe=paper")
    names = ("trees", "distances", "edge_pca", "type_cosines")
    figures = {f"figures/{name}.{suffix}" for name in names for suffix in ("png", "pdf")}
    assert figures | {"config.yaml", "scores/dev.csv"} <= run.results["files"].keys()
    assert len(conll.read(run.folder / "predictions" / "test.conllu")) == 12
    saved = SavedProbe.read(run.folder)
    assert saved.tensors["projection.weight"].shape == (8, 32)
    assert (saved.config["layer"], saved.config["model"]["name"]) == (2, str(tiny_bert))
    assert "nsubj" in saved.labels["relations"]


def test_evaluating_on_other_data(cli, quick, tmp_path):
    run = cli("train", *quick, *DEMO, "dataset.limit=5", "dataset.punctuation=none")
    other = write_treebank(tmp_path / "my data (é), v=2.conllu", 9, seed=5)
    found = cli("evaluate", f"run={run.folder}", "dataset=conllu", f"dataset.test={other}").results
    assert found["counts"]["test/sentences"] == 9
    assert found["conventions"]["punctuation"] == "upos"
    assert not any(key.startswith("dev/") for key in found["metrics"])
    refused = cli("evaluate", f"run={run.folder}", folder=run.folder)
    assert "overwritten" in refused.err
    assert json.loads((run.folder / "results.json").read_text()) == run.results


@pytest.mark.parametrize("probe", ["structural", "polar"])
def test_extreme_sentences_train_and_draw(cli, quick, probe):
    files = [f"dataset.{split}={CASES / 'extreme_lengths.conllu'}" for split in ("train", "dev")]
    run = cli(
        "train",
        *quick,
        "dataset=conllu",
        *files,
        f"probe={probe}",
        "recipe.max_steps=3",
        "figures=true",
    )
    assert run.results["counts"]["dev/windowed_sentences"] == 1
    assert len(conll.read(run.folder / "predictions" / "dev.conllu")) == 5


@pytest.mark.parametrize(
    ("mistake", "phrases"),
    [
        ("layer=4", ["layer=4", "0 to 3"]),
        ("layer=-1", ["layer=-1"]),
        ("layer=seven", ["layer=seven", "integer"]),
        ("rank=0", ["rank=0", "1"]),
        ("rank=2,4", ["-m"]),
        ("rnak=3", ["Did you mean rank?"]),
        ("+rnak=3", ["Did you mean rank?"]),
        ("dataset.limt=3", ["Did you mean dataset.limit?"]),
        ("dataset.train=x", ["dataset=conllu"]),
        ("probe=polr", ["Did you mean polar?"]),
        ("model=bert", ["model=hf"]),
        ("model=org/name", ["model=org/name is not known", "model=hf"]),
        ("model.name=./nowhere", ["no such model folder"]),
        ("model.pooling=max", ["'mean'"]),
        ("precision=fp8", ["'bf16'"]),
        ("device=cuda:99", ["cpu"]),
        ("decoder=sign", ["probe=polar"]),
        ("decoder=top_down", ["does not apply"]),
        ("polar", ["key=value"]),
    ],
)
def test_mistakes_are_explained_before_any_extraction(cli, quick, tmp_path, mistake, phrases):
    run = cli("train", *quick, *DEMO, f"cache_dir={tmp_path / 'cache'}", mistake)
    run.refused(*phrases)
    assert not (tmp_path / "cache" / "activations").exists()


def test_missing_things_are_named(cli, quick, tmp_path):
    cli("train", *quick, "dataset=conllu", "dataset.train=absent").refused("absent: no such file")
    cli("train", *quick, "dataset=conllu").refused("dataset.train=")
    cli("train", "model=hf").refused("model.name=")
    cli("evaluate").refused("run=")
    cli("evaluate", f"run={tmp_path}").refused("no saved probe")
    cli("trian").refused("Did you mean train?")
    with loopback_server({}) as (url, _):
        run = cli("train", *quick, f"dataset.url={url}/en.conllu", f"data_dir={tmp_path}")
    run.refused(str(tmp_path / "ewt" / "en.conllu"), "dataset=demo")


def test_an_unknown_or_gated_model(cli, monkeypatch):
    def gated(*_, **__):
        raise OSError("401 Client Error. Cannot access gated repo.\nMany more lines.")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", gated)
    run = cli("train", *DEMO, "model=llama-2-7b", "model.revision=not-downloaded")
    run.refused("meta-llama/Llama-2-7b-hf", "hf auth login")


def test_every_config_composes_and_builds():
    for group, kinds in KINDS.items():
        assert all(issubclass(find(group, kind), resolve_name(BASES[group])) for kind in kinds)
    with composing() as composer:
        for group in ("model", "dataset", "target", "probe", "control"):
            for path in (ROOT / "conf" / group).glob("*.yaml"):
                needed = [
                    f"{group}.{k}=a/b" for k in re.findall(r"(\w+): \?\?\?", path.read_text())
                ]
                config = composer.plain("config", [f"{group}={path.stem}", *needed])
                assert build_part(group, config[group]).label
        for recipe in ("fast", "paper"):
            config = composer.plain("config", [f"recipe={recipe}", "model=mistral-7b"])
            assert Experiment.from_config(config).layer == 16


def test_a_users_own_yaml(cli, quick, tmp_path):
    (tmp_path / "probe").mkdir()
    (tmp_path / "probe" / "mine.yaml").write_text("kind: depth\nlabel: mine\nerror: squared\n")
    arguments = ["train", "--config-dir", tmp_path, *quick, *DEMO, "probe=mine"]
    assert cli(*arguments).results["run"]["probe"] == "mine"
    assert "mine" in next(cli(*arguments, "-m").folder.glob("demo-*")).name


def test_inspect_shows_subwords(cli, tiny_bert):
    assert "T ##w ##o" in cli("inspect", CASES / "bom_crlf.conllu", "--model", tiny_bert).out


def test_help(capsys):
    assert main(["--help"]) == 0
    assert "inspect" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert "mistral-7b" in capsys.readouterr().out


def test_light_commands_import_no_heavy_library(cli, quick):
    run = cli("train", *quick, *DEMO)
    commands = [["--help"], ["cache", "list"], ["inspect", str(CASES / "clean.conllu")]]
    commands.append(["report", str(run.folder)])
    script = f"""
import sys
from probes.cli.main import main
assert not any(map(main, {commands}))
assert not {{"torch", "pytorch_lightning", "transformers", "stanza", "datasets"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
