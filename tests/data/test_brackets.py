"""Bracket files, the WSJ split, and the named treebanks."""

import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources

import pytest
import yaml
from hypothesis import given

from probes.core.errors import ProbesError
from probes.core.workspace import Workspace
from probes.data.corpora.base import Dataset, Request
from probes.data.corpora.published import checksum
from probes.data.readers import brackets
from probes.data.sentence import Sentence
from tests.support import CASES, EXPECTED, ROOT, assert_names_the_place, cases
from tests.support.brackets import nltk_brackets, tree_texts


def load(settings, data_dir, training=True):
    request = Request(Workspace.at(data_dir), "constituency", training)
    return Dataset.build_part(settings).load(request)


def published(name, **changes):
    settings = yaml.safe_load((ROOT / "conf" / "dataset" / f"{name}.yaml").read_text())
    del settings["defaults"]
    return settings | changes


@pytest.mark.parametrize("name", cases("ptb", "read"))
def test_good_files_are_read(cli, name):
    assert json.loads(cli("inspect", CASES / name, "--json").out) == EXPECTED[name]["read"]


@pytest.mark.parametrize("name", cases("ptb", "refuse"))
def test_bad_files_are_refused(name):
    with pytest.raises(ProbesError) as refusal:
        brackets.read(CASES / name)
    assert_names_the_place(str(refusal.value), name)


@given(tree_texts())
def test_any_tree_is_read_as_nltk_reads_it_and_written_back(text):
    sentence = brackets.parse(text.replace(" (", "\n  ("))
    assert list(sentence.brackets) == nltk_brackets(text)[0]
    assert brackets.write(sentence) == text + "\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(S (NP the dog) (VB ran))", ":1: the word 'dog' has no bracket"),
        ("(S (NN a)\n dog)", ":2: the word 'dog' has no bracket"),
        ("(S (NN a)\n (NP))", ":2: .* holds no word"),
        ("()", "holds no word"),
        ("(S (-NONE- *))", "only empty elements"),
        ("<html>", "HTML"),
        ("1\tword", "outside any tree"),
        ("", "holds 0 trees"),
        ("(NN a) (NN b)", "holds 2 trees"),
        ("(S " * 100_000 + "(NN a)" + ")" * 100_000, ":1: .* limit of 1,000 brackets"),
        ("(S " + "(NN a)" * 2001 + ")", "limit of 2,000 words"),
    ],
    ids=lambda value: value[:20],
)
def test_broken_trees_are_refused(text, message):
    with pytest.raises(ProbesError, match=message):
        brackets.parse(text)


def test_a_tree_at_the_depth_limit_is_read():
    depth = brackets.MAX_DEPTH - 1
    assert len(brackets.parse("(S " * depth + "(NN a)" + ")" * depth).brackets) == depth


def test_brackets_and_spaces_in_words_survive_writing():
    sentence = Sentence(("(", ":-)", "New York"), brackets=(("X", 0, 3),))
    again = brackets.parse(brackets.write(sentence))
    assert again.forms == ("(", ":-)", "New\u00a0York")
    assert (again.brackets, again.xpos) == (sentence.brackets, ("XX",) * 3)


def test_the_wsj_folder_gets_the_standard_split(tmp_path):
    for section in range(25):
        file = tmp_path / "ptb" / "wsj" / f"{section:02}" / f"wsj_{section:02}01.mrg"
        file.parent.mkdir(parents=True)
        file.write_text(f"( (S (NN section) (CD {section})) )")
    for settings in ({"kind": "ptb"}, {"kind": "ptb", "train": str(tmp_path / "ptb" / "wsj")}):
        corpus = load(settings, tmp_path)
        found = {k: [int(s.forms[1]) for s in v.sentences] for k, v in corpus.splits.items()}
        assert found == {"train": list(range(2, 22)), "dev": [22], "test": [23]}
        assert corpus.splits["train"].sentences[0].document.endswith("02/wsj_0201.mrg")
        assert "3 files lie outside" in corpus.notes[0]


def test_any_other_file_is_split_at_random(tmp_path):
    corpus = load({"kind": "ptb", "train": str(CASES / "one_line.ptb")}, tmp_path)
    assert [len(split.sentences) for split in corpus.splits.values()] == [3, 1, 1]
    with pytest.raises(ProbesError, match=r"dataset\.train is not set"):
        load({"kind": "ptb"}, tmp_path)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("gum", [(3707, 76760), (438, 10631), (491, 10972)]),
        ("craft", [(5003, 133030), (1091, 28008), (679, 16955)]),
    ],
)
def test_named_treebanks_have_their_published_counts(corpora, name, counts):
    if not (corpora / name).is_dir():
        pytest.skip(f"needs {name} in the data folder")
    corpus = load(published(name), corpora)
    assert [(len(split.sentences), split.words) for split in corpus.splits.values()] == counts
    assert not any("differs" in note for note in corpus.notes)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Settings for CRAFT, served from loopback with one made-up tree for each document."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    listing = resources.files("probes.data.corpora") / "documents" / "craft.txt"
    texts = {"train": "", "dev": "", "test": ""}
    for split, name in map(str.split, listing.read_text().splitlines()):
        (tmp_path / f"{name}.tree").write_text(f"( (NP (NN paper)\r\n (CD {name})) )\r\n")
        texts[split] += f"((NP(NN paper)(CD {name})))"
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/{{document}}.tree"
    yield published("craft", url=url, sha256={k: checksum(v) for k, v in texts.items()})
    server.shutdown()
    server.server_close()


def test_documents_are_downloaded_once_and_joined(site, tmp_path):
    corpus = load(site, tmp_path / "data")
    assert [len(split.sentences) for split in corpus.splits.values()] == [14, 3, 3]
    assert not corpus.notes
    assert corpus.splits["train"].sentences[0].document == "14737183"
    assert all(s.document == s.forms[1] for v in corpus.splits.values() for s in v.sentences)
    for served in tmp_path.glob("*.tree"):
        served.unlink()
    (tmp_path / "data" / "craft" / "dev.ptb").write_text("(NP (DT an) (NN edit))")
    assert "dev.ptb differs" in load(site, tmp_path / "data").notes[0]


@pytest.mark.parametrize(("content", "message"), [("(NN x)", "checksum"), (None, "404")])
def test_a_bad_download_is_not_kept(site, tmp_path, content, message):
    served = tmp_path / "14737183.tree"
    served.write_text(content) if content else served.unlink()
    with pytest.raises(ProbesError, match=f"{message}.*train.ptb"):
        load(site, tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("(S (CD 0) (NUM 0) (SYM *) (NN *sigh*) (XX 0) (P 0) (NFP **))", "0 0 * *sigh* 0 0 **"),
        ("(IP-MAT (NP-SBJ *) (C 0) (VB *) (NUM 0) (WADVP-2 0) (X *ICH*-1) (NP *-3) (N a))", "0 a"),
        ("(S (NP *PRO*) (WHNP 0) (NN a\\/b) (SYM \\*\\*))", "a/b **"),
        ("( (CODE <P_1>) (ID A,1))\n( (IP-MAT (CODE {COM:a b}) (N a)) (ID A,2))", "a"),
        ("( (CODE (SYM SpeakerA1) (. .)) )\n( (META (AUTHOR x y)) (S (N a)))", "a"),
        ("(S (META (NN applause)) (NN ID) (NN CODE))", "applause ID CODE"),
        ("<DOCID> 7 </DOCID>\n<S ID=1>(S (SYM <)\n(SYM <a>))</S>", "< <a>"),
    ],
)
def test_only_words_are_words(text, words):
    assert brackets.parse(text).forms == tuple(words.split())


@pytest.mark.parametrize("wrapper", ["VROOT", "S1", "top", "Root"])
def test_wrappers_are_not_phrases(wrapper):
    assert brackets.parse(f"( ({wrapper} (S (N a) (V b))))").brackets == (("S", 0, 2),)


@pytest.mark.parametrize(
    ("rows", "documents"),
    [
        ("dev\ta\t2\ntest\tz\t9\ndev\tb\t1", ["a", "a", "b"]),
        ("dev\ta\t1\ndev\tb\t1", [""] * 3),
        ("dev\ta\tthree", [""] * 3),
    ],
)
def test_documents_come_from_a_listing_that_fits(tmp_path, rows, documents):
    (tmp_path / "dev.ptb").write_text("(NP (N a))" * 3)
    (tmp_path / "documents.tsv").write_text(f"split\tdocument\ttrees\n{rows}\n")
    assert [each.document for each in brackets.read(tmp_path / "dev.ptb")] == documents


def test_foreign_punctuation_is_not_scored(cli, quick):
    files = [f"dataset.{split}={CASES / 'foreign_punctuation.ptb'}" for split in ("train", "dev")]
    results = cli("train", *quick, "dataset=ptb", "probe=euclidean", *files).results
    assert results["metrics"]["dev/right_branching_parseval_f1"] == 1
    assert results["counts"]["dev/punctuation"] == 2
