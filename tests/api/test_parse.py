import io
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

import probes
from probes.data.punctuation import split_words
from probes.data.readers import brackets, conll
from probes.figures import terminal
from probes.figures.drawing import arc_levels
from probes.figures.style import latex_text
from tests.support import DEMO, trees

HOSTILE = ("<script>", r"\input{x}", "50%", "=1+1", "a&b_c", "$x^2$", "#1~", "}", "^^5c")
DEPENDENCIES = probes.Tree(HOSTILE, tuple(range(len(HOSTILE))), ("root", *HOSTILE[1:]))
PHRASES = probes.Tree(HOSTILE, brackets=((HOSTILE[1], 0, len(HOSTILE)), (HOSTILE[0], 1, 3)))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Dr. Lee didn't go, did she?", "Dr. Lee did n't go , did she ?"),
        ('He said "the U.S. (mostly) won."', 'He said " the U.S. ( mostly ) won . "'),
        ("The cats' toy's f(x) costs 1,000.50...", "The cats ' toy 's f(x) costs 1,000.50 ..."),
        ("It does n't rain ...", "It does n't rain ..."),
        (" ".join(HOSTILE), " ".join(HOSTILE)),
    ],
)
def test_splitting(text, words):
    assert split_words(text) == words.split()


@given(st.text("an't.,!()\" ", max_size=14))
def test_splitting_loses_no_character_and_makes_no_empty_word(text):
    words = split_words(text)
    assert all(words)
    assert "".join(words) == "".join(text.split())


def test_terminal_drawings():
    words = ("The", "cat", "sleeps", ".")
    assert str(probes.Tree(words, (2, 3, 0, 3), ("det", "nsubj", "root", "dep"))).splitlines() == [
        "  ┌──> The     det    ← cat",
        "┌─┴──> cat     nsubj  ← sleeps",
        "└─┬─── sleeps  root",
        "  └──> .       dep    ← sleeps",
    ]
    assert str(probes.Tree(words, brackets=(("S", 0, 4), ("NP", 0, 2)))).splitlines() == [
        *("S", "├─ NP", "│  ├─ The", "│  └─ cat", "├─ sleeps", "└─ ."),
    ]
    assert "\x1b" not in str(probes.Tree(("\x1b[2J",), (0,), ("root",)))


@given(trees(), st.sampled_from([arc_levels, terminal._levels]))
def test_arcs_that_overlap_never_share_a_level(parents, place):
    levels = place(tuple(parent + 1 for parent in parents))
    gaps = [(level, gap) for w, level in levels.items() for gap in range(*sorted((w, parents[w])))]
    assert len(gaps) == len(set(gaps))
    assert len(levels) == len(parents) - 1


@pytest.mark.parametrize("tree", [DEPENDENCIES, PHRASES])
def test_hostile_words_are_text_in_svg_and_tikz(tree):
    elements = list(ElementTree.fromstring(tree.render("svg")).iter())
    tags = {element.tag.partition("}")[2] for element in elements}
    assert tags <= {"svg", "rect", "g", "polyline", "polygon", "text"}
    assert set(HOSTILE) <= {element.text for element in elements}
    assert r"\input" not in tree.render("tikz")
    assert latex_text(r"\input{x} 50%") == r"\textbackslash{}input\{x\} 50\%"


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and poppler"
)
def test_tikz_compiles_and_prints_its_words(tmp_path):
    pictures = DEPENDENCIES.render("tikz") + "\n" + PHRASES.render("tikz")
    opening = r"\documentclass{article}\usepackage{tikz}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{opening}\n{pictures}\\end{{document}}\n")
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, input=b"")
    printed = subprocess.check_output(["pdftotext", "t.pdf", "-"], cwd=tmp_path, text=True)
    assert all(word in printed for word in HOSTILE[:4])


def test_parse_gives_the_trees_that_evaluation_wrote(cli, quick, tmp_path):
    run = cli("train", *quick, *DEMO, "probe=polar", "precision=fp32").folder
    written, output = run / "predictions" / "dev.conllu", tmp_path / "out.conllu"
    assert cli("parse", run, "--file", written, "-o", output).status == 0
    expected, found = (
        [(s.forms, s.heads, s.relations) for s in conll.read(p)] for p in (written, output)
    )
    assert found == expected


def test_arguments_files_and_standard_input_agree(cli, polar_run, tmp_path, monkeypatch):
    lines = ["The baker waits.", " ".join(HOSTILE)]
    (path := tmp_path / "lines.txt").write_text("\n\n".join(lines))
    monkeypatch.setattr("sys.stdin", io.StringIO(path.read_text()))
    outputs = {
        cli("parse", polar_run, *given, "--format", "conllu").out for given in (lines, [path], [])
    }
    (output,) = outputs
    (tmp_path / "out.conllu").write_text(output)
    forms = [sentence.forms for sentence in conll.read(tmp_path / "out.conllu")]
    assert forms == [("The", "baker", "waits", "."), HOSTILE]
    assert "> waits." in cli("parse", polar_run, "--tokenized", lines[0]).out.replace("─ ", "> ")
    assert cli("parse", polar_run, *lines, "-o", tmp_path / "t.svg").status == 0
    assert len(ElementTree.parse(tmp_path / "t.svg").findall("{*}g")) == 2


def test_a_file_holds_what_its_name_promises(cli, polar_run, tmp_path):
    assert cli("parse", polar_run, " ".join(HOSTILE), "-o", tmp_path / "t.HTML").status == 0
    page = (tmp_path / "t.HTML").read_text()
    assert page.startswith("<!DOCTYPE html>")
    assert probes.load(polar_run).parse(HOSTILE).render("svg") in page
    for name in ("t.png", "t.pdf", "t.json", "t.conllu.gz"):
        cli("parse", polar_run, "A word", "-o", tmp_path / name).refused(".svg", "--format")
        assert not (tmp_path / name).exists()
    assert cli("parse", polar_run, "A word", "-o", tmp_path / "t.out", "--format=text").status == 0


def test_a_constituency_probe_gives_brackets(cli, quick, tmp_path):
    run = cli("train", *quick, *DEMO, "target=constituency", "probe=distance").folder
    assert cli("parse", run, "The baker (who waits) sings.", "-o", tmp_path / "t.ptb").status == 0
    (tree,) = brackets.read(tmp_path / "t.ptb")
    assert tree.forms == ("The", "baker", "(", "who", "waits", ")", "sings", ".")
    assert tree.brackets[0][1:] == (0, 8)
    cli("parse", run, "A sentence", "--format", "conllu").refused("brackets")


def test_refusals(cli, quick, polar_run, tmp_path, monkeypatch):
    cli("parse", tmp_path, "A sentence").refused("no saved probe")
    cli("parse", polar_run, " ").refused("0 words")
    cli("parse", polar_run, "A sentence", "--format", "brackets").refused("conllu")
    cli("parse", polar_run, "--file", tmp_path / "absent.txt").refused("absent.txt")
    monkeypatch.setattr("sys.stdin", io.StringIO("\n"))
    cli("parse", polar_run).refused("no sentence")
    depth = cli("train", *quick, *DEMO, "probe=depth").folder
    cli("parse", depth, "A sentence").refused("no tree")
