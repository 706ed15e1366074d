"""Test items from a file: pairs as CSV, TSV or JSON lines, or a SyntaxGym suite."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from probes.core.errors import file_error, first_line
from probes.data.readers.text import read_lines
from probes.data.stimuli.items import Item, Operation, Region, find_twins, parse_formula, parts

SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
MAX_ITEMS = 1_000_000
MAX_TEXT_CHARACTERS = 10_000
HEADER_WITHIN = 20  # lines

_ROLES = {
    **dict.fromkeys(("good", "sentence_good"), "good"),
    **dict.fromkeys(("bad", "sentence_bad"), "bad"),
    **dict.fromkeys(("paradigm", "uid"), "paradigm"),
    **dict.fromkeys(("phenomenon", "linguistics_term"), "phenomenon"),
}
Record = tuple[int, list[tuple[str, Any]]]  # a line, and its named cells


def read(path: Path, name: str) -> list[Item]:
    """`name` is the paradigm of items that name none."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise file_error(path, None, "this is a workbook. Save the sheet as CSV in UTF-8.")
    lines = [line for _, line in read_lines(path)]
    first = next((line.strip() for line in lines if line.strip()), "")
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if re.fullmatch(r"\[\s*(\{.*)?", first):
        raise file_error(
            path, None, "this is a JSON list. Write one {...} for each pair, a line each."
        )
    if not first.startswith("{") and not suffixes & {".json", ".jsonl"}:
        items = _pairs(path, name, _table(path, lines))
    elif re.search(r'"(sentence_)?(good|bad)"\s*:', first, re.I) or ".jsonl" in suffixes:
        items = _pairs(path, name, _json_lines(path, lines))
    else:
        items = _syntaxgym(path, name, _json(path, "\n".join(lines), 1))
    if not items:
        raise file_error(path, None, "no items. Check that this is the right file.")
    return items


def _role(column: str) -> str | None:
    return _ROLES.get(re.sub(r"[\s-]+", "_", column.strip().lower()))


def _table(path: Path, lines: list[str]) -> Iterator[Record]:
    """Whatever stands above the header is a title."""
    headers = (
        (start, separator)
        for start, line in enumerate(lines[:HEADER_WITHIN])
        for separator in ",\t;|"
        if {"good", "bad"} <= {_role(cell.strip().strip('"')) for cell in line.split(separator)}
    )
    start, separator = next(headers, (0, ""))
    if not separator:
        message = f"no header with the columns good and bad in the first {HEADER_WITHIN} lines."
        raise file_error(path, None, f"{message} Name the two columns so.")
    line, header = start + 1, list[str]()
    rows = csv.reader(
        (f"{text}\n" for text in lines[start:]),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for cells in rows:
            header = header or [cell.strip() for cell in cells]
            named = list(zip(header, cells, strict=False))
            stray = [cell for column, cell in named if not column and column != header[0]]
            if "".join(cells[len(header) :] + stray).strip():
                message = f"more cells than the header names. Quote any that holds {separator!r}."
                raise file_error(path, line, message)
            if line > start + 1 and "".join(cells).strip():
                yield line, [(column, cell) for column, cell in named if column]
            line = start + rows.line_num + 1
    except csv.Error as error:
        message = f'the row cannot be read ({error}). Quote the whole cell, and write " as "".'
        raise file_error(path, line, message) from None


def _json(path: Path, text: str, line: int) -> dict[str, Any]:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", first_line(error))
        raise file_error(path, line, f"not valid JSON ({cause}). Mend it.") from None
    if not isinstance(found, dict):
        raise file_error(
            path, line, "not a JSON object. Write one {...} for each pair, a line each."
        )
    return found


def _json_lines(path: Path, lines: list[str]) -> Iterator[Record]:
    for line, text in enumerate(lines, 1):
        if text.strip():
            yield line, list(_json(path, text, line).items())


def _pairs(path: Path, name: str, records: Iterable[Record]) -> list[Item]:
    items: list[Item] = []
    spellings: dict[str, str] = {}  # "Number" and "number" are one group
    for line, cells in records:
        own: dict[str, Any] = {}
        columns = {}
        for column, cell in cells:
            role = _role(column)
            if role in ("good", "bad") and role in own or column in columns:  # noqa: RUF021
                raise file_error(
                    path, line, f"two columns are called {role or column}. Rename one."
                )
            if role and role not in own:
                own[role] = cell
            if role not in ("good", "bad") and column.lower() != "paradigm":
                columns[column] = json.dumps(cell) if isinstance(cell, list | dict) else cell
        texts = {}
        for role in ("good", "bad"):
            if fault := _text_fault(own.get(role, "")) or (
                not own.get(role, "").strip() and "is empty"
            ):
                raise file_error(
                    path, line, f"the {role} sentence {fault}. Mend or remove the row."
                )
            texts[role] = (own[role].strip(),)
        if len(items) == MAX_ITEMS:
            raise file_error(path, line, f"over the limit of {MAX_ITEMS:,} items. Split the file.")
        groups = (str(own.get(role) or "").strip() for role in ("paradigm", "phenomenon"))
        paradigm, phenomenon = (spellings.setdefault(each.casefold(), each) for each in groups)
        place = f"{path}:{line}"
        items.append(
            Item(paradigm or name, len(items), place, texts, phenomenon=phenomenon, columns=columns)
        )
    return items


def _text_fault(text: Any) -> str:
    if not isinstance(text, str):
        return "is not text"
    if len(text) > MAX_TEXT_CHARACTERS:
        return f"is over the limit of {MAX_TEXT_CHARACTERS:,} characters"
    if "\n" in text.strip():
        return "runs over several lines, as after a quote that is not closed"
    return "is not valid Unicode" if re.search("[\ud800-\udfff]", text) else ""


def _syntaxgym(path: Path, name: str, suite: dict[str, Any]) -> list[Item]:
    where, items = "the suite", list[Item]()
    try:
        if (metric := suite.get("meta", {}).get("metric", "sum")) not in ("sum", ["sum"], "all"):
            raise ValueError(f"its metric is {metric!r:.40}, and only sum is supported")
        predictions: tuple[Operation, ...] = ()
        for number, prediction in enumerate(suite["predictions"], 1):
            text = prediction if isinstance(prediction, str) else prediction["formula"]
            where = f"prediction {number}, the formula {text!r:.100}"
            predictions += (parse_formula(text),)
        if not predictions:
            raise ValueError("it has no predictions")
        where = "the suite"
        for number, item in enumerate(suite["items"]):
            where = f"item {number} (counted from 0)"
            conditions = _conditions(item["conditions"], predictions)
            twins = find_twins(conditions, predictions)
            items.append(
                Item(name, number, f"{path}: {where}", conditions, predictions, twins=twins)
            )
    except KeyError as error:
        message = f"{where} has no {error}. Give a SyntaxGym suite, or good and bad in JSON lines."
        raise file_error(path, None, message) from None
    except (TypeError, AttributeError):
        raise file_error(path, None, f"{where} is not in SyntaxGym's format. Mend it.") from None
    except ValueError as error:
        raise file_error(path, None, f"{where}: {error}. Mend it.") from None
    return items


def _conditions(given: Any, predictions: tuple[Operation, ...]) -> dict[str, tuple[str, ...]]:
    found: dict[str, dict[int, str]] = {}
    for condition in given:
        name, regions = condition["condition_name"], condition["regions"]
        if name in found:
            raise ValueError(f"two conditions are called {name!r:.40}")
        found[name] = {int(region["region_number"]) - 1: region["content"] for region in regions}
        if len(found[name]) < len(regions) or not all(0 <= i < 1000 for i in found[name]):
            raise ValueError(f"the regions of {name!r:.40} need different numbers from 1 to 1000")
        if fault := max(map(_text_fault, found[name].values()), default="is missing"):
            raise ValueError(f"a region of {name!r:.40} {fault}")
    for number, formula in enumerate(predictions, 1):
        for part in (part for part in parts(formula) if isinstance(part, Region)):
            if part.condition not in found:
                raise ValueError(f"it has no condition {part.condition!r:.40} for formula {number}")
            if part.index is not None and part.index not in found[part.condition]:
                raise ValueError(f"it has no region {part.index + 1} for formula {number}")
    size = 1 + max(max(regions) for regions in found.values())
    return {n: tuple(own.get(i, "").strip() for i in range(size)) for n, own in found.items()}
