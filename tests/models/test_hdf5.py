import shutil
from collections import Counter

import h5py
import numpy as np
import pytest
import torch
from transformers import AutoModel, AutoTokenizer

from probes.core.workspace import Workspace
from probes.data.readers import conll
from probes.data.sentence import Sentence
from probes.models.hdf5 import StoredTokenizer
from tests.support import tiny_tokenizer


@pytest.fixture(scope="module")
def stored(tiny_bert, treebank, tmp_path_factory):
    """Files written with transformers alone, a sentence at a time: by word and by subword."""
    folder = tmp_path_factory.mktemp("hdf5")
    model, tokenizer = (
        AutoModel.from_pretrained(tiny_bert),
        AutoTokenizer.from_pretrained(tiny_bert),
    )
    for name, path in treebank.items():
        with (
            h5py.File(folder / f"words-{name}.h5", "w") as words,
            h5py.File(folder / f"subwords-{name}.h5", "w") as subwords,
            torch.no_grad(),
        ):
            words["sentence_to_index"] = "{}"  # as ELMo writes
            for index, sentence in enumerate(conll.read(path)):
                inputs = tokenizer(sentence.words, is_split_into_words=True, return_tensors="pt")
                states = torch.cat(model(**inputs, output_hidden_states=True).hidden_states).numpy()
                owners = np.array(inputs.word_ids())
                means = [states[:, owners == word].mean(1) for word in range(len(sentence))]
                subwords[str(index)], words[str(index)] = states, np.stack(means, 1)
    return folder


@pytest.fixture
def train(cli, treebank, stored):
    def run(*more, level="words", splits=tuple(treebank)):
        files = [f"dataset.{name}={treebank[name]}" for name in splits]
        files += [f"model.{name}={stored / level}-{name}.h5" for name in splits]
        fixed = "model=hdf5 dataset=conllu probe=polar layer=2 rank=8 recipe.max_steps=30"
        return cli("train", *fixed.split(), "precision=fp32", "figures=false", *files, *more)

    return run


def test_words_and_subwords_give_the_scores_of_the_model_itself(train, reference, tiny_bert):
    assert train().metrics == pytest.approx(reference, abs=1e-3)
    subwords = train(f"model.tokenizer={tiny_bert}", level="subwords")
    assert subwords.metrics == pytest.approx(reference, abs=1e-3)


def test_held_out_filtered_and_limited_sentences_keep_their_own_vectors(cli, fit, train, treebank):
    some = ["dataset.min_words=7", "dataset.limit=20"]
    direct = cli(*fit, "dataset=conllu", f"dataset.train={treebank['train']}", *some)
    assert train(*some, splits=["train"]).metrics == pytest.approx(direct.metrics, abs=1e-3)


def test_a_probe_is_scored_on_other_files_and_never_on_stale_ones(
    cli, train, treebank, stored, tmp_path
):
    run = train()
    other = ["evaluate", f"run={run.folder}", "figures=false", f"dataset.test={treebank['dev']}"]
    again = cli(*other, f"model.test={stored / 'words-dev.h5'}")
    assert again.metrics["test/las"] == run.metrics["dev/las"]
    cli(*other).refused("model.test=")
    with h5py.File(tmp_path / "narrow.h5", "w") as file:
        file["0"] = np.ones((4, 3, 5))
    cli(*other, f"model.test={tmp_path / 'narrow.h5'}").refused("width 5", "width 32")
    for analysis in ("jabberwocky", "nested"):
        cli("evaluate", f"run={run.folder}", f"analysis={analysis}").refused("new text")
    cli("parse", run.folder, "A sentence").refused("new text")


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda array: array[:, 1:], "1 of 10 sentences differ"),
        (lambda array: array[:, :, 1:], "width 31"),
        (lambda array: array * np.nan, "not finite"),
        (lambda array: None, "is missing"),
    ],
)
def test_a_fault_names_the_sentence(train, treebank, stored, tmp_path, change, phrase):
    path = shutil.copy(stored / "words-dev.h5", tmp_path / "dev.h5")
    assert train(f"model.dev={path}").status == 0  # so that its vectors are in the store
    with h5py.File(path, "a") as file:
        changed = change(file["3"][()])
        del file["3"]
        if changed is not None:
            file["3"] = changed
    sentence = conll.read(treebank["dev"])[3]
    train(f"model.dev={path}").refused(f"{sentence.place}: sentence 3", sentence.forms[1], phrase)


def test_refusals(train, treebank, stored, tmp_path):
    train(level="subwords").refused("model.tokenizer=NAME")
    train("layer=4").refused("0 to 3")
    train("model.dev=null").refused("model.dev is not set")
    train(f"model.test={treebank['test']}").refused("cannot be read as HDF5")
    train(f"model.dev={tmp_path / 'absent.h5'}").refused("no such file")
    with h5py.File(tmp_path / "linked.h5", "w") as file:
        file["0"] = h5py.ExternalLink(stored / "words-dev.h5", "0")
    train(f"model.dev={tmp_path / 'linked.h5'}").refused("in the file itself")


def test_the_way_that_the_tokenizer_was_called_is_told_from_the_lengths(tmp_path):
    tokenizer = tiny_tokenizer()
    tokenizer.save_pretrained(tmp_path)
    stored = StoredTokenizer(str(tmp_path), Workspace.at())

    def rows(count):
        (found,) = stored.best_fit([Sentence(("the", "-LRB-", "x-old"))], [count], Counter())
        return found.count, list(zip(found.starts, found.ends, strict=True))

    assert rows(7) == (7, [(1, 2), (2, 3), (3, 6)])  # [CLS] the ( x - old [SEP]
    assert rows(5) == (5, [(0, 1), (1, 2), (2, 5)])
    # Hewitt and Manning's: [CLS] the - ##L ##R ##B ##- x ##- ##o ##l ##d [SEP]
    assert rows(13) == (13, [(1, 2), (2, 7), (7, 12)])
