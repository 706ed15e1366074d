import hashlib
import http.server
import json
import threading
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given

from probes.core.errors import ProbesError
from probes.core.workspace import Workspace
from probes.data.lexical import wordnet as database
from probes.data.lexical.wordnet import path_lengths
from probes.data.sentence import Corpus, Sentence, Split
from probes.data.store.entry import Entry
from probes.data.store.vectors import Vectors
from probes.data.targets.dependency import tree_metric
from probes.data.targets.wordnet import WordNetTarget, split_of
from tests.support import DEMO, trees

SYSTEM = Path("/usr/share/wordnet")
installed = pytest.mark.skipif(not SYSTEM.is_dir(), reason="needs `apt install wordnet-base`")

_NOUNS = (
    "dog cat horse cow tree flower house car road river city king queen doctor teacher idea music "
    "bread milk table chair window garden war peace year week money book letter ship stone cloud "
    "einstein paris hammer apple wolf snake bridge island forest poem law game dance coat shoe"
)
NOUNS = _NOUNS.split()


@given(trees())
def test_in_a_tree_it_is_the_path_length(parents):
    def ancestors(node):
        above = ancestors(parents[node]) if parents[node] >= 0 else {}
        return {str(node): 0} | {name: steps + 1 for name, steps in above.items()}

    found = path_lengths([ancestors(node) for node in range(len(parents))])
    assert np.array_equal(found, tree_metric(parents)[0])


@installed
@pytest.mark.parametrize(
    ("form", "tag", "expected"),
    [
        ("years", "n", ["years", "year"]),
        ("axes", "n", ["ax", "axis"]),
        ("saw", "v", ["saw", "see"]),
        ("taller", "a", ["tall"]),
        ("taller", "n", []),
    ],
)
def test_every_base_form_is_found(form, tag, expected):
    from probes.data.lexical.nltk_reader import open_reader

    wordnet = database.WordNet(Workspace.at())
    assert open_reader(wordnet.place, wordnet.edition).base_forms(form, tag) == expected


@installed
def test_distances_are_nltks():
    from probes.data.lexical.nltk_reader import open_reader

    wordnet = database.WordNet(Workspace.at())
    senses = wordnet.first_senses([*NOUNS, "xyzzy"])
    assert (senses.pop("xyzzy"), senses["dog"], senses["car"]) == ("", "dog.n.01", "car.n.01")
    ancestors = wordnet.ancestors(senses.values())
    assert ancestors["einstein.n.01"]["physicist.n.01"] == 1  # an instance link
    synsets = list(map(open_reader(wordnet.place, wordnet.edition).synset, ancestors))
    expected = [[a.shortest_path_distance(b) for b in synsets] for a in synsets]
    assert path_lengths(list(ancestors.values())).tolist() == expected


@installed
def test_untagged_words_are_nouns_only_if_they_mostly_are():
    words = ["years", "geese", "was", "in", "can", "said", "green", "quickly"]
    senses = database.WordNet(Workspace.at()).guessed_senses(words)
    assert {word: s for word, s in senses.items() if s} == {
        "years": "year.n.01",
        "geese": "goose.n.01",
    }


@installed
def test_a_synset_is_the_mean_of_its_nouns_in_one_split_only():
    tagged = [(noun, "NOUN") for noun in NOUNS]
    tagged += [("Automobile", "NOUN"), ("car", "VERB"), ("xyzzy", "NOUN")]
    words, tags = zip(*tagged, strict=True)
    corpus = Corpus({"train": Split("train", [Sentence(words, lemmas=words, upos=tags)])}, "none")
    target, workspace = WordNetTarget(), Workspace.at()
    selected = target.select(corpus, None, workspace)
    assert selected.counts["train/skipped_unknown_nouns"] == 1
    assert len({split.text_digest for split in selected.splits.values()}) == 1
    rows = np.arange(len(words), dtype="f2")[:, None]
    means = {}
    for name, split in selected.splits.items():
        examples = target.examples(
            split, Vectors([Entry(rows, np.ones(len(rows), "f4"), {})]), [], workspace
        )
        assert {split_of(synset) for synset in examples.items.names} == {name}
        values = examples.vectors.take(torch.arange(len(examples.items)))[:, 0].tolist()
        means |= dict(zip(examples.items.names, values, strict=True))
    assert len(means) == len(NOUNS)
    assert means["car.n.01"] == (NOUNS.index("car") + len(NOUNS)) / 2


def test_the_hash_holds_out_a_fifth():
    homes = [split_of(f"word{i}.n.01") for i in range(5000)]
    assert homes.count("test") / 5000 == pytest.approx(0.2, abs=0.02)


@installed
def test_train_evaluate_and_draw(cli, quick, tmp_path):
    rows = (f"1\t{noun}\t{noun}\tNOUN\tNN\t_\t0\troot\t_\t_\n\n" for noun in NOUNS)
    (path := tmp_path / "nouns.conllu").write_text("".join(rows))
    data = ["dataset=conllu", *(f"dataset.{split}={path}" for split in ("train", "dev", "test"))]
    run = cli("train", *quick, *data, "target=wordnet", "figures=true")
    synsets = run.results["counts"]["test/synsets"]
    assert run.results["counts"]["test/pairs"] == synsets * (synsets - 1) // 2
    assert "figures/noun_map.png" in run.results["files"]
    assert cli("evaluate", f"run={run.folder}").metrics == pytest.approx(run.metrics)
    alone = cli("evaluate", f"run={run.folder}", "dataset=conllu", f"dataset.test={path}")
    assert alone.metrics["test/spearman"] == pytest.approx(run.metrics["test/spearman"])
    shuffled = cli("train", *quick, *data, "target=wordnet", "control=shuffled")
    assert shuffled.results["counts"]["test/synsets"] == synsets
    assert shuffled.metrics["test/spearman"] != run.metrics["test/spearman"]
    cli("compare", run.folder, shuffled.folder).refused("different gold labels", "shuffled")
    # Seed 0 would draw the tiny model's own weights again.
    for settings in (["control=random_init", "seed=1"], ["probe=poincare"]):
        other = cli("train", *quick, *data, "target=wordnet", *settings)
        assert other.results["counts"]["test/synsets"] == synsets
        gain = run.metrics["test/spearman"] - other.metrics["test/spearman"]
        paired = json.loads(cli("compare", run.folder, other.folder, "--json").out)
        assert paired["test/spearman"]["difference"] == pytest.approx(gain) != 0
    itself = json.loads(cli("compare", run.folder, run.folder, "--json").out)
    assert itself["test/spearman"] == {
        "difference": 0,
        "interval": [0, 0],
        "p_value": 1,
        "p_holm": 1,
    }


@installed
def test_too_few_nouns_are_refused(cli, quick):
    cli("train", *quick, *DEMO, "dataset.limit=1", "target=wordnet").refused("too few")


def test_without_an_install_it_is_downloaded_and_checked(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "wordnet.zip", "w") as archive:
        header = "  1 WordNet 3.0 Copyright\n"
        for name in ("noun", "verb", "adj", "adv"):
            line = f"{len(header):08} 03 n 01 entity 0 000 | that which is\n" * (name == "noun")
            index = f"entity n 1 0 1 0 {len(header):08}\n" * (name == "noun")
            for file, text in ((f"data.{name}", header + line), (f"index.{name}", index)):
                archive.writestr(f"wordnet/{file}", text)
            archive.writestr(f"wordnet/{name}.exc", "")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.delenv("WNSEARCHDIR", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(database, "SYSTEM_PLACES", ())
        monkeypatch.setattr(database, "URL", f"http://127.0.0.1:{server.server_port}/wordnet.zip")
        workspace = Workspace.at(tmp_path / "data")
        try:
            with pytest.raises(ProbesError, match="checksum"):
                database.WordNet(workspace)
            checksum = hashlib.sha256((tmp_path / "wordnet.zip").read_bytes()).hexdigest()
            monkeypatch.setattr(database, "SHA256", checksum)
            database.WordNet(workspace)
        finally:
            server.shutdown()
    assert database.WordNet(workspace).first_senses(["entity"]) == {"entity": "entity.n.01"}


def test_another_version_is_refused(tmp_path):
    (tmp_path / "wordnet").mkdir()
    (tmp_path / "wordnet/data.noun").write_text("  14 WordNet 3.1 Copyright 2011\n")
    with pytest.raises(ProbesError, match=r"not WordNet 3\.0"):
        database.find_database(tmp_path)
