"""Test items from rows: minimal pairs, or items with conditions and regions (wide or long)."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from probes.core.errors import file_error
from probes.data.readers.tables import MAX_ROWS, Row, Table, column_key, is_missing, note_lines
from probes.data.stimuli.items import MAX_REGIONS, PAIR, Item, text_fault

COLUMNS = "the columns good and bad, or item and condition,"

# The names that each column may have, the preferred one first.
GOOD = ("good", "sentence_good")
BAD = ("bad", "sentence_bad")
_PARADIGM = ("paradigm", "uid")  # BLiMP calls it UID
_PHENOMENON = ("phenomenon", "linguistics_term")
_ITEM = ("item", "item_id", "item_number", "item_no", "id")
_PAIR_ID = ("id", "item_id", "item_number", "item_no", "item", "pairid", "pair_id")
_CONDITION = ("condition", "condition_name", "cond")
_REGION = ("region", "region_name", "region_number")
_TEXT = ("text", "content")
# In a wide table, these columns are never regions.
_NOT_REGIONS = re.compile(
    r"(note|comment|question|answer|list|experiment|remark)s?|paradigm|phenomenon|uid"
    r"|(item_)?(id|number|no)"
)
_SENTENCE_END = re.compile(r"[.!?]\W*$")


class Record(NamedTuple):
    """One pair as it stands in a file."""

    line: int
    cells: list[tuple[str, Any]]  # each with its column's name
    may_be_shifted: bool = False


def is_header(keys: set[str]) -> bool:
    """Whether a row with these cells heads a table of pairs or of regions."""
    return _has(keys, GOOD, BAD) or _has(keys, _ITEM, _CONDITION)


def _has(keys: set[str], *columns: tuple[str, ...]) -> bool:
    return all(keys.intersection(names) for names in columns)


def items_of(table: Table, name: str, notes: list[str]) -> list[Item]:
    """The items of a table. `name` is the paradigm of those that name none."""
    rows = _without_comments(table, notes)
    if not _has(set(map(column_key, table.header)), GOOD, BAD):
        return _RegionReader(table, name, notes).read(rows)
    records = (
        Record(row.line, list(zip(table.header, row.cells, strict=True)), row.may_be_shifted)
        for row in rows
    )
    return pairs(table.path, name, records)


def _without_comments(table: Table, notes: list[str]) -> Iterator[Row]:
    comments, doubtful = [], []
    for row in table.rows:
        first, *others = row.cells
        marked = first.startswith(("#", "//")) and not is_missing(first)
        if not marked or any(cell.startswith("#") for cell in others):
            yield row
        elif re.match(r"(#+|//)( |$)", first) or not any(others):
            comments.append(row.line)
        else:  # it may be a hashtag
            doubtful.append(row.line)
            yield row
    note_lines(notes, table.path, "Comments, which were skipped", comments)
    note_lines(notes, table.path, "Rows that start like a comment, and were kept", doubtful)


class _Spellings:
    """Makes "Number" and "number" one name, spelt as it first was."""

    def __init__(self) -> None:
        self.first: dict[str, str] = {}

    def __call__(self, name: str) -> str:
        return self.first.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)


def pairs(path: Path, name: str, records: Iterable[Record]) -> list[Item]:
    """An item for each record, whose other cells are carried along."""
    items: list[Item] = []
    spelling = _Spellings()
    for record in records:
        if len(items) == MAX_ROWS:
            message = f"over the limit of {MAX_ROWS:,} items. Split the file."
            raise file_error(path, record.line, message)
        by_key, columns = _sort_cells(path, record)
        good, bad = (_sentence(path, record.line, by_key, role) for role in ("good", "bad"))
        one_is_cut_short = bool(_SENTENCE_END.search(good)) != bool(_SENTENCE_END.search(bad))
        if record.may_be_shifted and one_is_cut_short:
            message = f"the cells seem to have shifted: good is {good!r:.60} and bad is {bad!r:.60}"
            raise file_error(path, record.line, f"{message}. Quote any cell that holds a comma.")
        id_keys = (*_PAIR_ID, "uid") if "paradigm" in by_key else _PAIR_ID
        item = Item(
            paradigm=spelling(_label(by_key, _PARADIGM)) or name,
            number=len(items),
            place=f"{path}:{record.line}",
            conditions={"good": (good,), "bad": (bad,)},
            phenomenon=spelling(_label(by_key, _PHENOMENON)),
            columns=columns,
            id=_label(by_key, id_keys),
        )
        items.append(item)
    return items


def _sort_cells(path: Path, record: Record) -> tuple[dict[str, Any], dict[str, Any]]:
    """All cells by `column_key`, and those to carry along by their own names."""
    by_key: dict[str, Any] = {}
    columns: dict[str, Any] = {}
    for column, cell in record.cells:
        key = column_key(column)
        key = "good" if key in GOOD else "bad" if key in BAD else key
        is_read = key in ("good", "bad", "paradigm")
        if column in columns or (is_read and key in by_key):
            raise file_error(path, record.line, f"two columns are called {key}. Rename one.")
        by_key.setdefault(key, cell)
        if column and not is_read:
            columns[column] = json.dumps(cell) if isinstance(cell, list | dict) else cell
    return by_key, columns


def _sentence(path: Path, line: int, by_key: Mapping[str, Any], role: str) -> str:
    text = by_key.get(role, "")
    fault = text_fault(text)
    if not fault and not text.strip():
        fault = "is empty"
    elif not fault and (is_missing(text.strip()) or text == "None"):
        fault = f"is {text}, a missing value"
    if fault:
        raise file_error(path, line, f"the {role} sentence {fault}. Correct or remove the row.")
    return str(text.strip())


def _label(by_key: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    """The cell of the first of these columns that there is, as text."""
    cell = next((by_key[key] for key in keys if key in by_key), None)
    return "" if cell is None else str(cell).strip()


@dataclass
class _Draft:
    """An item whose rows are still being read."""

    line: int
    phenomenon: str
    columns: dict[str, str]  # those in which all its rows agree
    texts: dict[str, dict[str, str]] = field(default_factory=dict)  # by condition and region
    lines: dict[tuple[str, str], int] = field(default_factory=dict)  # by the same


class _RegionReader:
    """A wide table has a column a region. A long one has a row a region."""

    def __init__(self, table: Table, name: str, notes: list[str]) -> None:
        self.table, self.path, self.name, self.notes = table, table.path, name, notes
        self.item, self.condition = table.find(*_ITEM), table.find(*_CONDITION)
        self.paradigm, self.phenomenon = table.find("paradigm"), table.find("phenomenon")
        self.region, self.text = table.find(*_REGION), table.find(*_TEXT)
        self.region_number = table.find("region_number")
        if self.region is not None and self.text is None:
            message = "a table with a column region needs a column text. Name it so."
            raise file_error(self.path, None, message)
        self.wide = self._region_columns() if self.region is None else []
        read = {self.item, self.condition, self.paradigm, self.region, self.region_number}
        read.update(self.wide)
        if not self.wide:
            read.add(self.text)
        self.carried = [i for i, column in enumerate(table.header) if column and i not in read]
        self.spell_group, self.spell_condition = _Spellings(), _Spellings()
        self.spell_region = _Spellings()
        self.numbers: dict[tuple[str, str], str] = {}  # by paradigm and region

    def _region_columns(self) -> list[int]:
        assert self.item is not None
        assert self.condition is not None
        header = self.table.header
        after = range(max(self.item, self.condition) + 1, len(header))
        found = [i for i in after if header[i]]
        found = [i for i in found if not _NOT_REGIONS.fullmatch(column_key(header[i]))]
        # Beside regions, a column called sentence repeats them.
        found = [i for i in found if column_key(header[i]) != "sentence"] or found
        if not found:
            message = "no regions. Put a column for each after item and condition, or give each a "
            raise file_error(self.path, None, message + "row, in the columns region and text.")
        for name, count in Counter(header[i] for i in found).items():
            if count > 1:
                raise file_error(self.path, None, f"two columns are called {name}. Rename one.")
        return found

    def read(self, rows: Iterable[Row]) -> list[Item]:
        paradigms: dict[str, dict[str, _Draft]] = {}
        for row in rows:
            paradigm = self.spell_group(_cell(row, self.paradigm)) or self.name
            self._add(row, paradigm, paradigms.setdefault(paradigm, {}))
        items: list[Item] = []
        for paradigm, drafts in paradigms.items():
            items += self._items(paradigm, drafts, first_number=len(items))
        return items

    def _required(self, row: Row, column: int | None, what: str) -> str:
        cell = _cell(row, column)
        if not cell or is_missing(cell):
            message = f"the {what} is {cell or 'empty'}. Fill it in on every row."
            raise file_error(self.path, row.line, message)
        return cell

    def _add(self, row: Row, paradigm: str, drafts: dict[str, _Draft]) -> None:
        item_id = self._required(row, self.item, "item")
        condition = self.spell_condition(self._required(row, self.condition, "condition"))
        if self.wide:
            regions = {self.table.header[i]: row.cells[i] for i in self.wide}
        else:
            region = self.spell_region(self._required(row, self.region, "region"))
            regions = {region: _cell(row, self.text)}
            self.numbers.setdefault((paradigm, region), _cell(row, self.region_number) or region)

        columns = {self.table.header[i]: row.cells[i] for i in self.carried}
        phenomenon = self.spell_group(_cell(row, self.phenomenon))
        draft = drafts.setdefault(item_id, _Draft(row.line, phenomenon, columns))
        draft.columns = {key: cell for key, cell in draft.columns.items() if columns[key] == cell}
        for region, text in regions.items():
            where = f"item {item_id:.40} in condition {condition:.40}"
            if (condition, region) in draft.lines:
                what = where if self.wide else f"region {region:.40} of {where}"
                message = f"{what} is repeated from line {draft.lines[condition, region]}. "
                raise file_error(self.path, row.line, message + "Remove or renumber one.")
            fault = f"is {text}, a missing value" if is_missing(text) else text_fault(text)
            if fault:
                message = f"region {region:.40} of {where} {fault}. Correct it, or leave it empty."
                raise file_error(self.path, row.line, message)
            draft.lines[condition, region] = row.line
            draft.texts.setdefault(condition, {})[region] = text

    def _items(self, paradigm: str, drafts: dict[str, _Draft], first_number: int) -> list[Item]:
        conditions = self._conditions(drafts)
        regions = self._region_order(paradigm, drafts)
        items, incomplete = [], []
        for number, (item_id, draft) in enumerate(drafts.items(), first_number):
            texts = {}
            for condition in conditions:
                given = draft.texts[condition]
                line = draft.lines[condition, next(iter(given))]
                if not any(given.values()):
                    message = f"item {item_id:.40} has no text in condition {condition:.40}."
                    raise file_error(self.path, line, f"{message} Fill it in, or remove the item.")
                if len(given) < len(regions):
                    incomplete.append(line)
                texts[condition] = tuple(given.get(region, "") for region in regions)
            item = Item(
                paradigm=paradigm,
                number=number,
                place=f"{self.path}:{draft.line}",
                conditions=texts,
                predictions=(PAIR,) if {"good", "bad"} <= set(conditions) else (),
                phenomenon=draft.phenomenon,
                columns=draft.columns,
                id=item_id,
                region_names=regions,
                joining="prose",
            )
            items.append(item)
        what = "Texts with no row for one of the regions, which is read as empty"
        note_lines(self.notes, self.path, what, incomplete)
        self._describe(items[0])
        return items

    def _describe(self, item: Item) -> None:
        """Shows what was taken for a region, since only the user can tell if that is right."""
        text = item.written(next(iter(item.conditions))).text
        note = f"The regions of {item.paradigm} are {', '.join(item.region_names):.300}"
        if self.wide and self.carried:
            note += f" (not {', '.join(self.table.header[i] for i in self.carried):.200})"
        self.notes.append(f"{note}. Its first text is: {text:.300}")

    def _conditions(self, drafts: dict[str, _Draft]) -> list[str]:
        """The paradigm's conditions in order of appearance. Every item must have them all."""
        counts = Counter(condition for draft in drafts.values() for condition in draft.texts)
        for condition, count in counts.items():
            if count == len(drafts):
                continue
            lacking = next(key for key, draft in drafts.items() if condition not in draft.texts)
            having = next(key for key, draft in drafts.items() if condition in draft.texts)
            raise file_error(
                self.path,
                drafts[lacking].line,
                f"item {lacking:.40} has no condition {condition:.40}, which {count:,} of the "
                f"{len(drafts):,} items have, such as item {having:.40}. Add it, or fix its name. "
                "Items with other conditions, such as fillers, need another paradigm.",
            )
        return list(counts)

    def _region_order(self, paradigm: str, drafts: dict[str, _Draft]) -> tuple[str, ...]:
        """By number where the regions have numbers, and otherwise as each text lists them."""
        orders = dict.fromkeys(
            tuple(regions) for draft in drafts.values() for regions in draft.texts.values()
        )
        names = list(dict.fromkeys(region for order in orders for region in order))
        if len(names) > MAX_REGIONS:
            raise file_error(self.path, None, f"over the limit of {MAX_REGIONS:,} regions.")
        if self.wide:
            return tuple(names)
        if all(re.fullmatch(r"\d+(\.\d+)?", self.numbers[paradigm, name]) for name in names):
            return tuple(sorted(names, key=lambda name: float(self.numbers[paradigm, name])))
        sorter = TopologicalSorter[str](dict.fromkeys(names, ()))
        for order in orders:
            for earlier, later in pairwise(order):
                sorter.add(later, earlier)
        try:
            return tuple(sorter.static_order())
        except CycleError as error:
            raise file_error(
                self.path,
                None,
                f"the regions {', '.join(error.args[1][1:]):.200} come in different orders in "
                "different texts. Sort the rows, or add a column region_number.",
            ) from None


def _cell(row: Row, column: int | None) -> str:
    return "" if column is None else row.cells[column]
