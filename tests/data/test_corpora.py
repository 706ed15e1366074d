import hashlib

import pytest

from probes.core.errors import ProbesError
from probes.core.workspace import Workspace
from probes.data.corpora.base import SPLITS, Request
from probes.data.corpora.files import ConlluFiles
from probes.data.corpora.published import PublishedTreebank
from probes.data.readers import conll
from probes.data.stimuli.grammar import sentences
from tests.support import CASES, loopback_server, sentence, write_treebank

CONTENT = (CASES / "clean.conllu").read_bytes()


def load(dataset, tmp_path):
    return dataset.load(Request(Workspace.at(tmp_path / "data"), "dependency", training=True))


def published(url):
    checksums = dict.fromkeys(SPLITS, hashlib.sha256(CONTENT).hexdigest())
    return PublishedTreebank(folder="x", url=url + "/{split}.conllu", sha256=checksums)


def test_a_treebank_is_downloaded_once(tmp_path):
    with loopback_server({f"/{split}.conllu": CONTENT for split in SPLITS}) as (url, asked):
        for _ in range(2):
            assert load(published(url), tmp_path).splits["test"].words == 40
    assert len(asked) == 3


@pytest.mark.parametrize(
    "served", [None, CONTENT[:500], (len(CONTENT), CONTENT[:500]), CONTENT.replace(b"e", b"a")]
)
def test_a_bad_download_is_not_kept(tmp_path, served):
    with (
        loopback_server({"/train.conllu": served}) as (url, _),
        pytest.raises(ProbesError) as error,
    ):
        load(published(url), tmp_path)
    assert str(tmp_path / "data" / "x" / "train.conllu") in str(error.value)
    assert "dataset=demo" in str(error.value)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_one_file_gets_a_seeded_split_and_says_so(tmp_path):
    path = write_treebank(tmp_path / "all.conllu", 50)
    path.write_text(path.read_text() * 2)
    first, again, other = (
        load(ConlluFiles(train=str(path), split_seed=seed), tmp_path) for seed in (0, 0, 1)
    )
    texts = [{s.forms for s in first.splits[name].sentences} for name in SPLITS]
    assert list(map(len, texts)) == [40, 5, 5]
    assert len(set.union(*texts)) == 50  # copies stayed together
    assert first.splits["dev"].digest == again.splits["dev"].digest != other.splits["dev"].digest
    assert "split at random" in first.notes[0]


def test_filters_are_counted(tmp_path):
    path = tmp_path / "a.conllu"
    texts = ["Hi", "see https://a.b now", "mail a@b.org now", "dogs bark"]
    path.write_text("".join(conll.write(sentence(text)) for text in texts))
    dataset = ConlluFiles(train=str(path), dev=str(path), min_words=2, drop_addresses=True)
    corpus = load(dataset, tmp_path)
    assert [s.forms for s in corpus.splits["dev"].sentences] == [("dogs", "bark")]
    assert corpus.counts["dev/skipped"] == 3


@pytest.mark.parametrize(
    ("name", "expected"), [("clean.conllu", "upos"), ("ptb_tags.conllx", "ptb")]
)
def test_default_punctuation(tmp_path, name, expected):
    files = {"train": str(CASES / name), "dev": str(CASES / name)}
    assert load(ConlluFiles(**files), tmp_path).punctuation == expected
    with pytest.raises(ProbesError, match=f"punctuation={expected}"):
        load(ConlluFiles(**files, punctuation={"upos": "ptb", "ptb": "upos"}[expected]), tmp_path)


def test_the_grammar_gives_agreeing_trees():
    generated = sentences(300, 3)
    assert generated == sentences(300, 3) != sentences(300, 4)
    assert {"acl:relcl", "nmod", "obl", "conj"} <= {r for s in generated for r in s.relations}
    for each in generated:
        assert conll.tree_fault(each.heads) is None
        for _, start, end in each.brackets:  # a constituent has one link to the outside
            assert sum(not start < head <= end for head in each.heads[start:end]) == 1
        for word, (head, relation) in enumerate(zip(each.heads, each.relations, strict=True)):
            if relation == "nsubj" and each.upos[word] == "NOUN" and each.xpos[head - 1] != "VBD":
                joined = (word + 1, "conj") in zip(each.heads, each.relations, strict=True)
                assert (each.xpos[head - 1] == "VBP") == (joined or each.xpos[word] == "NNS")


def test_a_limit_says_which_files_it_drops(tmp_path):
    for seed in range(3):
        write_treebank(tmp_path / f"{seed}.conllu", 10, seed)
    dataset = ConlluFiles(test=str(tmp_path), limit=12)
    corpus = dataset.load(Request(Workspace.at(), "dependency", training=False))
    assert corpus.counts["test/over_limit"] == 18
    assert "1 of 3 files go unused" in corpus.notes[0]


def scored(tmp_path, sentences, target="dependency", **settings):
    (tmp_path / "a.conllu").write_text("".join(map(conll.write, sentences)))
    dataset = ConlluFiles(test=str(tmp_path / "a.conllu"), **settings)
    return dataset.load(Request(Workspace.at(), target, training=False))


def test_withheld_sentences_among_others_are_left_out(tmp_path):
    corpus = scored(tmp_path, map(sentence, ["a _", "_ ___ _", "____"]))
    assert [s.forms for s in corpus.splits["test"].sentences] == [("a", "_"), ("____",)]
    assert corpus.counts["test/withheld"] == 1
    assert "1 test sentences have _ for words" in corpus.notes[0]


@pytest.mark.parametrize("tag", [".", "PU", "$.", "$,", "$(", "PUNC", "PONCT", "Fp", "XX", "_"])
def test_punctuation_is_left_out_or_warned_of(tmp_path, tag):
    known, tagged = tag not in ("Fp", "XX", "_"), [sentence("a b 。", xpos=("N", "V", tag))]
    corpus = scored(tmp_path, tagged)
    assert corpus.counts["test/punctuation"] == known
    assert ["1 punctuation marks are scored" in note for note in corpus.notes] == [True][known:]
    assert not scored(tmp_path, tagged, punctuation="none").notes


def test_punctuation_is_counted_as_the_target_counts_it(tmp_path):
    tagged = [sentence("( a - ) .", xpos=("-LRB-", "NN", "HYPH", "-RRB-", "."))]
    for target, count in (("dependency", 3), ("constituency", 1)):
        corpus = scored(tmp_path, tagged, target)
        assert (corpus.counts["test/punctuation"], corpus.notes) == (count, ())
