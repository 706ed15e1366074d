"""Read CoNLL-U, CoNLL-U Plus and CoNLL-X, and write CoNLL-U."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from sys import intern
from typing import Any

from probes.core.errors import file_error
from probes.data.readers.text import MARKUP, RAW_TEXT, WEB_PAGE, list_files, name_within, read_lines
from probes.data.sentence import MAX_WORDS, Sentence, usable

SUFFIXES = (".conllu", ".conllx", ".conll", ".conllup", ".cupt")
COLUMNS: tuple[str, ...] = (
    "ID",
    "FORM",
    "LEMMA",
    "UPOS",
    "XPOS",
    "FEATS",
    "HEAD",
    "DEPREL",
    "DEPS",
    "MISC",
)

_FORM, _DEPS, _MISC = map(COLUMNS.index, ("FORM", "DEPS", "MISC"))

Row = tuple[int, list[str]]  # a line's number and its cells, in the order of COLUMNS

_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")  # a multiword range or an empty node
_NEWDOC = re.compile(r"newdoc(?:[ _]id\b|\s*=|$)[\s=]*(.*)")


def read(path: Path) -> list[Sentence]:
    """Read every sentence of a file or folder, and check that each is one tree."""
    sentences = []
    for file in list_files(path, SUFFIXES):
        parsed: list[Sentence] = []
        file_name = name_within(path, file)
        document = ""
        for comments, rows in blocks(file):
            if "newdoc" in comments:
                document = comments["newdoc"]
                # Ids may be missing, or repeat across the files of a folder.
                if not document or file != path:
                    first_line = rows[0][0]
                    document = f"{file_name}:{document or first_line}"
            sent_id = comments.get("sent_id", "")
            parsed.append(_sentence(file, rows, sent_id, document, position=len(parsed)))
        sentences += usable(parsed, str(file))
    return sentences


def describe(path: Path) -> dict[str, Any]:
    """Summarise a file or folder for `probes inspect --json`."""
    sentences = read(path)
    return {
        "sentences": len(sentences),
        "words": sum(map(len, sentences)),
        "forms": [sentence.forms for sentence in sentences],
        "heads": [sentence.heads for sentence in sentences],
    }


def comment(text: str) -> tuple[str, str]:
    """Split a comment into its key and value. Every spelling of newdoc gets the key "newdoc"."""
    text = text.lstrip("# \t")
    newdoc = _NEWDOC.match(text)
    if newdoc:
        return "newdoc", newdoc[1]
    key, _, value = text.partition("=")
    return key.strip(), value.strip()


def blocks(path: Path) -> Iterator[tuple[dict[str, str], list[Row]]]:
    """Yield each sentence's comments and rows, including multiword ranges and empty nodes."""
    comments: dict[str, str] = {}
    rows: list[Row] = []
    columns = COLUMNS
    words = 0  # in the current sentence
    any_rows = False  # in the whole file
    first_markup_line = 0
    # The added blank line ends the last sentence.
    for number, line in chain(read_lines(path), [(0, "")]):
        line = line.strip(" \t")
        if not line or (line[0] == "<" and MARKUP.fullmatch(line)):
            if line and not first_markup_line:
                first_markup_line = number
            if words:
                yield comments, rows
                comments, rows, words = {}, [], 0
        elif line[0] == "#" and not _is_row_despite_hash(line, columns):
            key, value = comment(line)
            comments[key] = value
            if key == "global.columns":
                columns = _declared_columns(path, number, value)
        else:
            if not any_rows and "\t" not in line and columns == COLUMNS:
                _refuse_other_formats(path, number, line)
            next_id = str(words + 1)
            cells = _cells(path, number, line, columns, next_id)
            rows.append((number, cells))
            any_rows = True
            word_id = cells[0]
            if word_id == next_id:
                words += 1
            elif not _NOT_A_WORD.fullmatch(word_id):
                fix = "Put a blank line between sentences" if word_id == "1" else "Correct the ids"
                message = f"word id {word_id[:20]!r} where {next_id} was expected. {fix}."
                raise file_error(path, number, message)
            if words > MAX_WORDS:
                message = f"the sentence is over the limit of {MAX_WORDS:,} words. Split it."
                raise file_error(path, rows[0][0], message)
    if first_markup_line and not any_rows:
        raise file_error(path, first_markup_line, WEB_PAGE)


def _is_row_despite_hash(line: str, columns: Sequence[str]) -> bool:
    """Whether a line that starts with # is a word, as it may be if ID is not the first column."""
    return columns[0] != "ID" and len(columns) > 1 and line.count("\t") == len(columns) - 1


def _declared_columns(path: Path, number: int, names: str) -> tuple[str, ...]:
    """Parse the value of a `# global.columns` comment."""
    columns = tuple(names.upper().replace("POSTAG", "POS").split())
    if "FORM" not in columns or len(set(columns)) < len(columns):
        raise file_error(path, number, "global.columns must name FORM, and no column twice.")
    return columns


def _refuse_other_formats(path: Path, number: int, line: str) -> None:
    """Refuse a file whose first row, which has no tab, is a web page, a tree or raw text."""
    if line[0] == "<":
        raise file_error(path, number, WEB_PAGE)
    if re.match(r"\( *[^ ()]* *\(", line):
        raise file_error(path, number, "these are bracketed trees, not CoNLL. Use dataset=ptb.")
    first, *rest = line.split(" ")
    has_first_id = re.fullmatch(r"1|[01][-.]\d+", first)
    has_blank_or_head = {"_", "0", "2"} & set(rest)
    if not (has_first_id and has_blank_or_head):
        raise file_error(path, number, f"{RAW_TEXT} If it is CoNLL, separate columns with tabs.")


def _cells(path: Path, number: int, line: str, columns: Sequence[str], next_id: str) -> list[str]:
    """Split a row into cells in the order of COLUMNS. `next_id` stands in for a missing ID."""
    cells = line.split("\t") if "\t" in line else re.split(" +", line)
    if len(cells) != len(columns):
        message = f"{len(cells)} columns where {len(columns)} were expected."
        raise file_error(path, number, f"{message} Separate with tabs; write _ if empty.")
    if " " in line:
        cells = [cell.strip(" ") for cell in cells]
    if "" in cells:
        empty = cells.index("")
        if columns[empty] in COLUMNS[:8]:  # DEPS, MISC and custom columns may be empty
            raise file_error(path, number, f"column {empty + 1} is empty. Write _ there.")
    if columns == COLUMNS:
        return cells
    by_name = {"ID": next_id, "HEAD": ""} | dict(zip(columns, cells, strict=True))
    return [by_name.get(name, "_") for name in COLUMNS]


def _sentence(path: Path, rows: list[Row], name: str, document: str, position: int) -> Sentence:
    """Build a sentence from its rows, and check its tree."""
    word_rows = [row for row in rows if row[1][0].isdigit()]
    lines, words = zip(*word_rows, strict=True)
    _, forms, lemmas, upos, xpos, features, head_texts, relations, deps, misc = zip(
        *words, strict=True
    )
    if any(head_texts):
        heads = _heads(path, head_texts, lines)
    else:  # CoNLL-U Plus without a HEAD column
        heads, relations = (), ()

    multiwords = []
    for _, cells in rows:
        if "-" in cells[0]:
            first, last = cells[0].split("-")
            multiwords.append((int(first) - 1, int(last), cells[_FORM], cells[_MISC]))

    enhanced = []
    if set(deps) - {"_", ""}:
        enhanced = [
            (intern(cells[0]), intern(cells[_DEPS])) for _, cells in rows if "-" not in cells[0]
        ]

    return Sentence(
        forms=_interned(forms),
        heads=heads,
        relations=_interned(relations),
        lemmas=_interned(lemmas),
        upos=_interned(upos),
        xpos=_interned(xpos),
        features=_interned(features),
        misc=_interned(misc),
        enhanced=tuple(enhanced),
        multiwords=tuple(multiwords),
        name=name,
        document=document,
        source=intern(str(path)),
        line=lines[0],
        position=position,
    )


def _heads(path: Path, texts: Sequence[str], lines: Sequence[int]) -> tuple[int, ...]:
    """Parse the HEAD column, and refuse it unless it forms one tree."""
    for text, line in zip(texts, lines, strict=True):
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            message = f"head {text[:20]!r} is not a word id. Give its head's id, or 0 for the root."
            raise file_error(path, line, message)
    heads = tuple(map(int, texts))
    fault = tree_fault(heads)
    if fault:
        word, message = fault
        raise file_error(path, lines[word], message)
    return heads


def _interned(column: Sequence[str]) -> tuple[str, ...]:
    """Keep one copy of each distinct string, which keeps large corpora small in memory."""
    return tuple(map(intern, column))


def tree_fault(heads: Sequence[int]) -> tuple[int, str] | None:
    """Check that `heads` (from 1, with 0 for the root) form one tree.

    Return None if they do. Otherwise return the index of a faulty word, from 0, and a message.
    """
    for word, head in enumerate(heads):
        if not 0 <= head <= len(heads):
            return word, f"head {head} is outside this {len(heads)}-word sentence. Correct it."
    roots = [word for word, head in enumerate(heads) if head == 0]
    if not roots:
        return 0, "the sentence has no root. Give one word head 0."
    if len(roots) > 1:
        return roots[1], f"the sentence has {len(roots)} roots. Give only one word head 0."
    # Walk up from each word until a visited one. Meeting a word of the same walk means a cycle.
    reached_from = [-1] * (len(heads) + 1)
    reached_from[0] = 0
    for start in range(1, len(heads) + 1):
        word = start
        while reached_from[word] < 0:
            reached_from[word] = start
            word = heads[word - 1]
        if reached_from[word] == start:
            return word - 1, f"the heads form a cycle through word {word}. Correct one of them."
    return None


def write(
    sentence: Sentence, comments: Mapping[str, str] | None = None, misc: Sequence[str] = ()
) -> str:
    """Format a sentence as CoNLL-U, with its closing blank line. `misc` fills the last column."""
    header = {"sent_id": sentence.name, "text": " ".join(sentence.forms), **(comments or {})}
    lines = [f"# {key} = {value}" for key, value in header.items() if value]
    columns = (
        [str(number) for number in range(1, len(sentence) + 1)],
        sentence.forms,
        sentence.lemmas,
        sentence.upos,
        sentence.xpos,
        sentence.features,
        [str(head) for head in sentence.heads],
        sentence.relations,
        (),  # DEPS
        misc,
    )
    filled = [column or "_" * len(sentence) for column in columns]
    lines += map("\t".join, zip(*filled, strict=True))
    return "\n".join(lines) + "\n\n"
