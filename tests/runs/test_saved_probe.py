"""A probe that is saved to be shared."""

import pytest

import probes


def test_a_shared_probe_holds_no_path_and_still_reads_text(
    cli, fit, treebank, tiny_bert, tmp_path, tmp_path_factory, monkeypatch
):
    run = cli(*fit, "dataset=conllu", *(f"dataset.{k}={v}" for k, v in treebank.items()))
    probe = probes.load(run.folder)
    probe.save(tmp_path / "shared")
    home = str(tmp_path_factory.getbasetemp()).encode()
    assert home in (run.folder / "probe.safetensors").read_bytes()
    assert home not in (tmp_path / "shared" / "probe.safetensors").read_bytes()

    tree = probe.parse("The baker waits.")
    assert probes.load(tmp_path / "shared").parse(tree.words) == tree

    monkeypatch.setenv("PROBES_CACHE", str(tmp_path / "another machine"))
    with pytest.raises(probes.ProbesError, match=f"./{tiny_bert.name}: no such model folder"):
        probes.load(tmp_path / "shared").parse(tree.words)
    assert probes.load(tmp_path / "shared", model=tiny_bert).parse(tree.words) == tree
