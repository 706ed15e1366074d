"""A predicted tree, and the formats that it is written in."""

from collections.abc import Sequence
from dataclasses import dataclass

from probes.core.errors import ProbesError, suggest
from probes.data.readers import brackets, conll
from probes.data.sentence import Bracket, Sentence
from probes.figures import drawing, terminal

FORMATS = ("text", "conllu", "brackets", "svg", "tikz", "html")

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head><meta charset="utf-8"><title>Predicted trees</title></head>
<body>
{svg}
</body>
</html>
"""


@dataclass(frozen=True)
class Tree:
    """A predicted tree. `print` draws it as text, and a notebook shows it as SVG.

    Attributes:
        words: The words.
        heads: For a dependency tree, as in CoNLL-U: from 1, with 0 for the root.
        relations: For a dependency tree. They are "dep" where the probe predicts no label.
        brackets: For a constituency tree: (label, start, end), half-open, parent first.
    """

    words: tuple[str, ...]
    heads: tuple[int, ...] = ()
    relations: tuple[str, ...] = ()
    brackets: tuple[Bracket, ...] = ()

    def render(self, format: str = "text") -> str:
        """The tree as "text" for a terminal, "conllu", "brackets", "svg", "tikz" or "html"."""
        return render_all([self], format)

    def __str__(self) -> str:
        return self.render()

    def _repr_svg_(self) -> str:
        """How a notebook shows it."""
        return self.render("svg")


def _check_format(format: str, dependency: bool) -> None:
    if format not in FORMATS:
        raise ProbesError(f"The format {format} is not known. {suggest(str(format), FORMATS)}")
    suited, unsuited = ("conllu", "brackets") if dependency else ("brackets", "conllu")
    if format == unsuited:
        kind = "dependency" if dependency else "constituency"
        raise ProbesError(f"A {kind} tree cannot be written as {format}. Use the format {suited}.")


def render_all(trees: Sequence[Tree], format: str) -> str:
    """Trees of one kind as one file."""
    _check_format(format, bool(trees[0].heads))
    sentences = [
        Sentence(tree.words, tree.heads, tree.relations, brackets=tree.brackets, name=str(number))
        for number, tree in enumerate(trees, 1)
    ]
    if format == "svg":
        return drawing.svg(sentences)
    if format == "html":
        return _PAGE.format(svg=drawing.svg(sentences))
    if format in ("text", "tikz"):
        return "\n".join(map(terminal.text if format == "text" else drawing.tikz, sentences))
    return "".join(map(conll.write if format == "conllu" else brackets.write, sentences))
