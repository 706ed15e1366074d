"""Analyses of a model alone: from the command line, from Python, in a plugin and in the report."""

import copy
import json

import pytest

import probes
from tests.support import ROOT

FEW = ("analysis.limit=3", "figures=false")


def test_behaviour_needs_no_run_and_scores_as_with_one(cli, language_model, probed, tmp_path):
    model, tokenizer, folder = language_model("gpt2")
    alone = cli("evaluate", "model=hf", f"model.name={folder}", "analysis=behaviour", *FEW)
    with_probe = cli("evaluate", f"run={probed('gpt2').folder}", "analysis=behaviour", *FEW)
    assert alone.metrics.keys() == {"test/pair_acc", "test/pair_margin"}
    assert alone.metrics.items() <= with_probe.metrics.items()
    assert "behaviour of" in alone.out
    assert alone.results["run"]["probe"] == "none"

    settings = {"analysis.limit": 3, "dataset": "demo", "dataset.sentences": 80}
    for given in ({"model": folder}, {"model": model, "tokenizer": tokenizer}):
        run = probes.evaluate(analysis="behaviour", settings=settings, out=tmp_path / "a", **given)
        for key in ("test/pair_margin", "test/nll"):
            assert run.metrics[key] == pytest.approx(with_probe.metrics[key], abs=1e-5)
    assert (run.folder / "figures" / "behaviour.png").is_file()
    with pytest.raises(probes.ProbesError, match="has no probe"):
        _ = run.probe


def test_the_report_and_compare_take_runs_with_no_probe(cli, language_model, tmp_path):
    for family in ("gpt2", "llama"):
        settings = {"analysis.limit": 5, "model.label": family, "figures": False}
        folder = language_model(family)[2]
        probes.evaluate(
            model=folder, analysis="behaviour", settings=settings, out=tmp_path / family
        )
    assert probes.read_runs(tmp_path).model.tolist() == ["gpt2", "llama"]
    probes.make_report(tmp_path, out=tmp_path / "report")
    page = (tmp_path / "report" / "index.html").read_text()
    assert all(word in page for word in ("Behaviour", "gpt2", "llama"))
    assert "None" not in page.replace("None of this", "")
    assert "Pair accuracy" in cli("compare", str(tmp_path / "gpt2"), str(tmp_path / "llama")).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Add run=DIR"),
        (("model=gpt2",), "analysis=behaviour"),
        (("analysis=behaviour",), "Add model=NAME"),
        (("model=gpt2", "analysis=erase"), "needs a trained probe"),
        (("model=gpt2", "analysis=behaviour", "decoder=paper"), "decoder is a setting for a probe"),
    ],
)
def test_what_is_missing_is_named(cli, arguments, message):
    cli("evaluate", *arguments).refused(message)


def test_a_plugins_intervention_equals_editing_the_weights(language_model, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    model, tokenizer, _ = language_model("llama")

    def run(model, analysis):
        return probes.evaluate(
            model=model,
            tokenizer=tokenizer,
            analysis=analysis,
            settings={"analysis.limit": 3, "figures": False},
            config_dir=ROOT / "examples/plugin/conf",
            out=tmp_path / analysis,
        )

    silenced = run(model, "silence")
    pruned = copy.deepcopy(model)
    pruned.model.layers[0].self_attn.v_proj.weight.data[:16] = 0
    pruned.model.layers[1].self_attn.v_proj.weight.data[16:] = 0
    wanted = run(pruned, "behaviour").metrics["test/pair_margin"]
    assert silenced.metrics["test/silenced_pair_margin"] == pytest.approx(wanted, abs=1e-4)
    assert silenced.metrics["test/pair_margin"] != pytest.approx(wanted, abs=1e-3)
    results = json.loads((silenced.folder / "results.json").read_text())
    assert results["intervals"]["test/pair_margin_vs_random"]
    report = probes.make_report(tmp_path, out=tmp_path / "report")
    assert not any("earlier version" in warning for warning in report.warnings)
    assert "Heads silenced" in (tmp_path / "report" / "index.html").read_text()
