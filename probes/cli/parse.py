"""Print or draw the trees that a saved probe finds in your sentences."""

import os
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from probes.api.tree import FORMATS
from probes.core.errors import ProbesError
from probes.core.files import write_atomically
from probes.core.workspace import absolute
from probes.data.readers import brackets, conll
from probes.data.readers.text import read_lines

_FORMAT_OF_SUFFIX = {".svg": "svg", ".tex": "tikz", ".tikz": "tikz"}

Placed = tuple[str, str | Sequence[str]]  # where a sentence came from, and its text or words
_FORMAT_OF_SUFFIX |= dict.fromkeys(conll.SUFFIXES, "conllu")
_FORMAT_OF_SUFFIX |= dict.fromkeys(brackets.SUFFIXES, "brackets")


def parse(parser: ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("run", help="the folder of a training run")
    parser.add_argument("sentences", nargs="*", help="each in quotes; default: standard input")
    parser.add_argument("--file", help="text with one sentence a line, or a treebank")
    parser.add_argument("--tokenized", action="store_true", help="split at spaces only")
    parser.add_argument("--format", choices=FORMATS, help="default: by --output's suffix, or text")
    parser.add_argument("--output", "-o", type=absolute, help="write here, and not to the terminal")
    parser.add_argument("--model", help="the model's folder, if it has moved")
    parser.add_argument("--device", default="auto")
    options = parser.parse_intermixed_args(arguments)
    from probes.api.inputs import as_sentence
    from probes.api.trained import load, render_parses

    probe = load(options.run, device=options.device, model=options.model)
    suffix = options.output.suffix.lower() if options.output else ""
    chosen = options.format or _FORMAT_OF_SUFFIX.get(suffix, "text")
    sentences = []
    for place, given in _given(options.sentences, options.file):
        words = given.split() if options.tokenized and isinstance(given, str) else given
        sentences.append(replace(as_sentence(words, f"{place}: the sentence"), name=place))
    if not sentences:
        raise ProbesError(f"{options.file or 'Standard input'} holds no sentence. Give one a line.")
    written = render_parses(probe, sentences, chosen)
    if options.output:
        write_atomically(options.output, written)
        print(f"Wrote {options.output}", file=sys.stderr)
    else:
        print(written, end="")


def _given(typed: list[str], file: str | None) -> Iterator[Placed]:
    if typed and file:
        raise ProbesError("Give sentences or --file, and not both.")
    # A lone word with a suffix or a slash that names a file is that file.
    if len(typed) == 1 and os.path.isfile(typed[0]) and set(typed[0]) & {".", "/"}:
        typed, file = [], typed[0]
    if file and file != "-":
        yield from _from_file(Path(file).expanduser())
    elif typed and typed != ["-"]:
        yield from ((f"argument {number}", text) for number, text in enumerate(typed, 1))
    else:
        yield from _from_standard_input()


def _from_file(path: Path) -> Iterator[Placed]:
    for reader in (conll, brackets):
        if path.name.lower().removesuffix(".gz").endswith(reader.SUFFIXES):
            yield from ((sentence.place, sentence.words) for sentence in reader.read(path))
            return
    yield from ((f"{path}:{number}", line) for number, line in read_lines(path) if line.strip())


def _from_standard_input() -> Iterator[Placed]:
    if sys.stdin.isatty():
        print("Type one sentence a line, and end with Ctrl-D.", file=sys.stderr)
    try:
        lines = sys.stdin.read().removeprefix("\ufeff").split("\n")
    except UnicodeDecodeError:
        raise ProbesError("Standard input is not valid UTF-8. Convert it.") from None
    yield from ((f"standard input:{n}", line) for n, line in enumerate(lines, 1) if line.strip())
