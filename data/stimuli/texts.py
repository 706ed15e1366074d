"""Texts to be read word by word: from strings, lists of words, a table or a file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas

from probes.core.errors import ProbesError, file_error, suggest
from probes.data.readers import brackets, conll, tables
from probes.data.readers.tables import column_key
from probes.data.readers.text import read_text
from probes.data.sentence import Sentence
from probes.data.spacing import Written, as_written
from probes.data.stimuli.items import join_regions

_WORD_COLUMNS = ("word", "form", "token")
_TEXT_COLUMNS = ("text", "sentence")
_POSITION = "zone|position|wnum|word(_?(position|pos|number|num|no|index|id))?"
# Rows are one text if they agree in the first of these kinds of column that the table has...
_TEXT_IDS = ("document|doc|story|article|passage|text", "item|trial", "sentence|sent")
# ...and in all of these.
_VERSION_IDS = "(paradigm|experiment|condition|cond|participant|subject|subj)(_?id)?"


@dataclass(frozen=True)
class Texts:
    """Texts whose spans are their words. From a table, `carried` has a row for each word."""

    texts: list[Written]
    carried: pandas.DataFrame | None = None
    order: np.ndarray | None = None  # for each row of `carried`, its word among all the texts'
    notes: list[str] = field(default_factory=list)


def as_text(given: Any, name: str) -> Written:
    """A string's words lie between its spaces. A list of words is joined as people write."""
    if isinstance(given, Sentence):
        given = as_written(given).text
    if isinstance(given, str):
        text = given.strip()
        written = Written(text, [word.span() for word in re.finditer(r"\S+", text)])
    elif isinstance(given, list | tuple | np.ndarray | pandas.Series):
        for word in given:
            if not isinstance(word, str) or not word.strip():
                raise ProbesError(f"{name} holds {word!r:.40}, which is not a word. Remove it.")
        written = join_regions([word.strip() for word in given], "prose")
    else:
        raise ProbesError(f"{name} is {given!r:.40}. Give text, or a list of words.")
    if not written.spans:
        raise ProbesError(f"{name} has no words. Remove it.")
    if re.search("[\ud800-\udfff]", written.text):
        raise ProbesError(f"{name} is not valid Unicode. Convert it.")
    return written


def from_file(path: Path, column: str | None, by: Sequence[str] | None, whole: bool) -> Texts:
    """A table, a treebank, or a text a line. With `whole`, the file is one text."""
    name = path.name.lower().removesuffix(".gz")
    wanted = {column_key(column)} if column else {*_WORD_COLUMNS, *_TEXT_COLUMNS}
    is_table = name.endswith((".csv", ".tsv", *tables.WORKBOOKS, *tables.OTHER_WORKBOOKS))
    sentences: Sequence[Any] = []
    if name.endswith(conll.SUFFIXES):
        sentences = list(conll.read(path))
    elif name.endswith(brackets.SUFFIXES):
        sentences = list(brackets.read(path))
    elif not is_table:
        text = read_text(path)
        if "\0" in text:
            raise file_error(path, None, "holds NUL bytes, so it is not text. Save it as UTF-8.")
        lines = [line.rstrip("\r\n") for line in tables.lines_of(text)]
        sentences = [line for line in lines if line.strip()]
        first_cells = {column_key(cell) for line in sentences[:1] for cell in line.split("\t")}
        is_table = bool(column or wanted & first_cells)
        if whole and sentences:
            sentences = ["\n".join(lines)]
    if is_table:
        return _from_table_file(path, wanted, column, () if whole else by)
    if by:
        raise file_error(path, None, "this is not a table, so it has no columns. Drop `by`.")
    if not sentences:
        raise file_error(path, None, "no text. Check that this is the right file.")
    if whole and isinstance(sentences[0], Sentence):
        sentences = [" ".join(as_written(sentence).text for sentence in sentences)]
    return Texts([as_text(sentence, str(path)) for sentence in sentences])


def _from_table_file(
    path: Path, wanted: set[str], column: str | None, by: Sequence[str] | None
) -> Texts:
    notes: list[str] = []
    columns = f"a column {column or 'word or text'}"
    table = tables.read_table(path, lambda keys: bool(wanted & keys), columns, notes)
    rows = list(table.rows)
    lines = [row.line for row in rows]
    frame = pandas.DataFrame([row.cells for row in rows], index=lines, columns=table.header)
    frame = frame.loc[:, [bool(name) for name in table.header]]
    texts = from_table(frame, column, by, f"{path}", "line")
    texts.notes.extend(notes)
    return texts


def from_table(
    table: pandas.DataFrame,
    column: str | None,
    by: Sequence[str] | None,
    name: str = "The table",
    row: str = "row",
) -> Texts:
    """From a row a word, or else a row a text. Errors name `name`, and a `row` by its index.

    `column` holds the words. Rows that agree in the columns `by` are one text.
    """
    if table.empty:
        raise ProbesError(f"{name} has no rows. Give a row a word.")
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise ProbesError(f"{name} has two columns called {repeated}. Rename one.")
    source = _find(table, column, name) if column else _column_of_words(table, name)
    _refuse_empty(table, [source], f"{name}, {row}")
    if column_key(str(source)) in _TEXT_COLUMNS:
        texts = [as_text(str(cell), name) for cell in table[source]]
        rows = np.repeat(np.arange(len(texts)), [len(text.spans) for text in texts])
        table = table.iloc[rows].reset_index(drop=True)
        if by is None:
            return Texts(texts, table.drop(columns=[source]), np.arange(len(rows)))
        table[source] = [word for text in texts for word in text.text.split()]

    carried = table.drop(columns=[source])
    groups = _grouping_columns(carried) if by is None else [_find(table, key, name) for key in by]
    _refuse_empty(table, groups, f"{name}, {row}")
    members = _members(table, groups)
    count = f"{len(members):,} texts" if len(members) > 1 else "one text"
    grouping = f", by {' and '.join(map(str, groups))}" if groups else ""
    notes = [f"The rows were read as {count}{grouping}."]
    if by is None:
        notes[0] += " To group them otherwise, name the columns with `by`."
    for position in _matching(carried, _POSITION)[:1]:
        members = _in_reading_order(table[position], members, f"{name}, {row}", notes)
    words = table[source].astype(str).tolist()
    texts = [as_text([words[index] for index in rows], name) for rows in members]
    return Texts(texts, carried, np.argsort(np.concatenate(members)), notes)


def _matching(table: pandas.DataFrame, pattern: str) -> list[Any]:
    """The columns whose names match, in any letter case."""
    return [label for label in table.columns if re.fullmatch(pattern, column_key(str(label)))]


def _find(table: pandas.DataFrame, given: Any, name: str) -> Any:
    if given in table.columns:
        return given
    found = _matching(table, re.escape(column_key(str(given))))
    if not found:
        hint = suggest(str(given), map(str, table.columns))
        raise ProbesError(f"{name} has no column {given}. {hint:.400}")
    return found[0]


def _column_of_words(table: pandas.DataFrame, name: str) -> Any:
    """A column called word may hold the words' numbers, as it does in our own tables."""
    candidates = [
        label for key in (*_WORD_COLUMNS, *_TEXT_COLUMNS) for label in _matching(table, key)
    ]
    for label in candidates:
        if pandas.to_numeric(table[label], errors="coerce").isna().any():
            return label
    raise ProbesError(f"{name} has no column word or text with words in it. Name one: `column`.")


def _refuse_empty(table: pandas.DataFrame, columns: list[Any], place: str) -> None:
    for label in columns:
        empty = table[label].isna() | (table[label].astype(str).str.strip() == "")
        if empty.any():
            raise ProbesError(
                f"{place} {table.index[empty][0]}: {label} is empty. Fill it in, or remove the "
                "row. pandas takes the words NA and null as empty unless keep_default_na=False."
            )


def _grouping_columns(table: pandas.DataFrame) -> list[Any]:
    kinds = (_matching(table, f"({names})(_?(id|number|num|no))?") for names in _TEXT_IDS)
    return next(filter(None, kinds), []) + _matching(table, _VERSION_IDS)


def _members(table: pandas.DataFrame, groups: list[Any]) -> list[np.ndarray]:
    """The row numbers of each text, in order of first appearance."""
    if not groups:
        return [np.arange(len(table))]
    columns = [table[label].to_numpy() for label in groups]
    numbers = table.groupby(columns, sort=False).ngroup().to_numpy()
    return np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])


def _in_reading_order(
    positions: pandas.Series, members: list[np.ndarray], place: str, notes: list[str]
) -> list[np.ndarray]:
    """Sorts each text's rows by position, unless the positions start again with each sentence."""
    numbers = pandas.to_numeric(positions, errors="coerce").to_numpy(dtype=float)
    if np.isnan(numbers).any():
        notes.append(f"{positions.name} is not all numbers, so words were read in the rows' order.")
        return members
    ordered, moved, gaps = [], 0, 0
    for rows in members:
        given = numbers[rows]
        if len(np.unique(given)) == len(given):
            order = np.argsort(given)
            moved += bool((np.diff(given) < 0).any())
            gaps += bool((np.diff(given[order]) > 1).any())
            ordered.append(rows[order])
            continue
        follows = (np.diff(given) == 1) | (given[1:] == given.min())
        if not follows.all():
            raise ProbesError(
                f"{place} {positions.index[rows[1:][~follows][0]]}: {positions.name} repeats "
                "within one text. Give each word one row, or name the columns that tell the texts "
                "apart with `by`."
            )
        ordered.append(rows)
    if moved:
        notes.append(f"Texts whose words were put in the order of {positions.name}: {moved:,}.")
    if gaps:
        notes.append(
            f"Texts in which {positions.name} skips a number, so that the model may lack some of "
            f"the context: {gaps:,}."
        )
    return ordered
