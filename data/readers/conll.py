"""CoNLL-U, CoNLL-U Plus and CoNLL-X: a line for each word, and a blank line after each sentence."""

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

Row = tuple[int, list[str]]  # a line's number and its cells, in the order of COLUMNS

_NOT_A_WORD = re.compile(r"[0-9]+[-.][0-9]+")  # a multiword range or an empty node
_NEWDOC = re.compile(r"newdoc(?:[ _]id\b|\s*=|$)[\s=]*(.*)")


def read(path: Path) -> list[Sentence]:
    """Every sentence of a file or folder, each checked to be one tree."""
    sentences = []
    for file in list_files(path, SUFFIXES):
        found: list[Sentence] = []
        document, within = "", name_within(path, file)
        for comments, rows in blocks(file):
            if (name := comments.get("newdoc")) is not None:
                # Ids may start again in each file of a folder.
                document = name if name and file == path else f"{within}:{name or rows[0][0]}"
            found.append(_sentence(file, rows, comments.get("sent_id", ""), document, len(found)))
        sentences += usable(found, str(file))
    return sentences


def describe(path: Path) -> dict[str, Any]:
    """What `probes inspect --json` prints."""
    sentences = read(path)
    return {
        "sentences": len(sentences),
        "words": sum(map(len, sentences)),
        "forms": [sentence.forms for sentence in sentences],
        "heads": [sentence.heads for sentence in sentences],
    }


def comment(text: str) -> tuple[str, str]:
    """The key and value of a comment. All ways to start a document have the key "newdoc"."""
    text = text.lstrip("# \t")
    key, _, value = text.partition("=")
    return ("newdoc", match[1]) if (match := _NEWDOC.match(text)) else (key.strip(), value.strip())


def blocks(path: Path) -> Iterator[tuple[dict[str, str], list[Row]]]:
    """Each sentence's comments and rows, ranges and empty nodes among them."""
    comments: dict[str, str] = {}
    rows: list[Row] = []
    columns, words, started, markup = COLUMNS, 0, False, 0
    for number, line in chain(read_lines(path), [(0, "")]):
        line = line.strip(" \t")
        if not line or (line[0] == "<" and MARKUP.fullmatch(line)):
            markup = markup or (number if line else 0)
            if words:
                yield comments, rows
                comments, rows, words = {}, [], 0
        # Where the id is not the first column, a word's line may start with # too.
        elif line[0] == "#" and (
            columns[0] == "ID" or not 0 < line.count("\t") == len(columns) - 1
        ):
            key, value = comment(line)
            comments[key] = value
            if key == "global.columns":
                columns = _declared(path, number, value)
        else:
            if not started and "\t" not in line and columns == COLUMNS:
                _check_opening(path, number, line)
            row, started = _cells(path, number, line, columns, str(words + 1)), True
            rows.append((number, row))
            if row[0] == str(words + 1):
                words += 1
            elif not _NOT_A_WORD.fullmatch(row[0]):
                fix = "Put a blank line between sentences" if row[0] == "1" else "Mend the ids"
                message = f"word id {row[0][:20]!r} where {words + 1} was due. {fix}."
                raise file_error(path, number, message)
            if words > MAX_WORDS:
                message = f"the sentence is over the limit of {MAX_WORDS:,} words. Split it."
                raise file_error(path, rows[0][0], message)
    if markup and not started:
        raise file_error(path, markup, WEB_PAGE)


def _declared(path: Path, number: int, names: str) -> tuple[str, ...]:
    columns = tuple(names.upper().replace("POSTAG", "POS").split())
    if "FORM" not in columns or len(set(columns)) < len(columns):
        raise file_error(path, number, "global.columns must name FORM, and no column twice.")
    return columns


def _check_opening(path: Path, number: int, line: str) -> None:
    """Say what a file is if its first line, which has no tab, is no attempt at a word."""
    first, *rest = line.split(" ")
    if line[0] == "<":
        raise file_error(path, number, WEB_PAGE)
    if re.match(r"\( *[^ ()]* *\(", line):
        raise file_error(path, number, "these are bracketed trees, not CoNLL. Use dataset=ptb.")
    if not (re.fullmatch(r"1|[01][-.]\d+", first) and {"_", "0", "2"} & set(rest)):
        raise file_error(path, number, f"{RAW_TEXT} If it is CoNLL, separate columns with tabs.")


def _cells(path: Path, number: int, line: str, columns: Sequence[str], due: str) -> list[str]:
    row = line.split("\t") if "\t" in line else re.split(" +", line)
    if len(row) != len(columns):
        message = f"{len(row)} columns where {len(columns)} are due."
        raise file_error(path, number, f"{message} Separate with tabs; write _ if empty.")
    if " " in line:
        row = [cell.strip(" ") for cell in row]
    if "" in row and (empty := columns[row.index("")]) in COLUMNS[:8]:
        raise file_error(
            path, number, f"column {columns.index(empty) + 1} is empty. Write _ there."
        )
    if columns == COLUMNS:
        return row
    named = {"ID": due, "HEAD": ""} | dict(zip(columns, row, strict=True))
    return [named.get(name, "_") for name in COLUMNS]


def _sentence(path: Path, rows: list[Row], name: str, document: str, position: int) -> Sentence:
    lines, words = zip(*(row for row in rows if row[1][0].isdigit()), strict=True)
    _, forms, lemmas, upos, xpos, features, head_texts, relations, deps, misc = zip(
        *words, strict=True
    )
    if not any(head_texts):  # CoNLL-U Plus with no such column
        head_texts = relations = ()
    for text, line in zip(head_texts, lines, strict=False):
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            message = f"head {text[:20]!r} is not a word id. Give its head's id, or 0 for the root."
            raise file_error(path, line, message)
    heads = tuple(map(int, head_texts))
    if heads and (fault := tree_fault(heads)):
        raise file_error(path, lines[fault[0]], fault[1])

    ranges = [(row, row[0].split("-")) for _, row in rows if "-" in row[0]]

    def shared(column: Sequence[str]) -> tuple[str, ...]:
        return tuple(map(intern, column))  # one copy of each tag keeps large corpora small

    return Sentence(
        forms=shared(forms),
        heads=heads,
        relations=shared(relations),
        lemmas=shared(lemmas),
        upos=shared(upos),
        xpos=shared(xpos),
        features=shared(features),
        misc=shared(misc),
        enhanced=tuple((intern(row[0]), intern(row[8])) for _, row in rows if "-" not in row[0])
        if set(deps) - {"_", ""}
        else (),
        multiwords=tuple(
            (int(first) - 1, int(last), row[1], row[9]) for row, (first, last) in ranges
        ),
        name=name,
        document=document,
        source=intern(str(path)),
        line=lines[0],
        position=position,
    )


def tree_fault(heads: Sequence[int]) -> tuple[int, str] | None:
    """The 0-based word at which 1-based `heads` fail to be one tree, and why; None for a tree."""
    for word, head in enumerate(heads):
        if not 0 <= head <= len(heads):
            return word, f"head {head} is outside this {len(heads)}-word sentence. Mend the head."
    roots = [word for word, head in enumerate(heads) if head == 0]
    if not roots:
        return 0, "the sentence has no root. Give one word head 0."
    if len(roots) > 1:
        return roots[1], f"the sentence has {len(roots)} roots. Give only one word head 0."
    reached_from = [-1] * (len(heads) + 1)
    reached_from[0] = 0
    for start in range(1, len(heads) + 1):
        word = start
        while reached_from[word] < 0:
            reached_from[word] = start
            word = heads[word - 1]
        if reached_from[word] == start:
            return word - 1, f"the heads form a cycle through word {word}. Mend one of them."
    return None


def write(
    sentence: Sentence, comments: Mapping[str, str] | None = None, misc: Sequence[str] = ()
) -> str:
    """One sentence as CoNLL-U, with its closing blank line."""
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
        (),
        misc,
    )
    filled = [column or "_" * len(sentence) for column in columns]
    lines += map("\t".join, zip(*filled, strict=True))
    return "\n".join(lines) + "\n\n"
