"""A table with a header, from CSV, TSV or a workbook, as people save them."""

import csv
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from probes.core.errors import ProbesError, file_error, first_line
from probes.core.files import readable_size
from probes.data.readers.text import read_text

MAX_ROWS = 1_000_000
HEADER_WITHIN = 20  # lines
MAX_WORKBOOK_BYTES = 100_000_000  # unzipped
MAX_SHEET_CELLS = 5_000_000
WORKBOOKS = (".xlsx", ".xlsm")
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")

# What R, pandas and spreadsheets write where there is no value.
_MISSING = re.compile(r"NA|N/A|n/a|<NA>|NaN|nan|NULL|#N/A|#NAME\?|#(REF|VALUE|NUM|NULL|DIV/0)!")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_COMMA_IN_PROSE = re.compile(r"\w, \w")

HeaderTest = Callable[[set[str]], bool]  # is given a row's cells as `column_key`s


class NoHeaderError(ProbesError):
    """The file is not a table of the kind that was asked for."""


class Row(NamedTuple):
    """A row's cells, without the spaces around them."""

    line: int
    cells: list[str]
    may_be_shifted: bool = False  # an unquoted comma in it looks like part of a sentence


@dataclass(frozen=True)
class Table:
    """The header, and the rows below it. Each row is as long as the header, and is read once."""

    path: Path
    header: list[str]
    rows: Iterator[Row]

    def find(self, *keys: str) -> int | None:
        """The position of the column with the first of these names that the header has."""
        header_keys = [column_key(column) for column in self.header]
        for key in keys:
            if header_keys.count(key) > 1:
                raise file_error(self.path, None, f"two columns are called {key}. Rename one.")
            if key in header_keys:
                return header_keys.index(key)
        return None


@lru_cache(maxsize=256)  # every row of a JSON file repeats the names
def column_key(name: str) -> str:
    """A column's name in lower case, with underscores for spaces, hyphens and dots."""
    return re.sub(r"[\s.-]+", "_", name.strip().lower())


def is_missing(cell: str) -> bool:
    """Whether the cell is a mark for a missing value, such as NA."""
    return bool(_MISSING.fullmatch(cell))


def note_lines(notes: list[str], path: Path, what: str, lines: list[int]) -> None:
    """Adds a note that counts `lines` and names the first, if there are any."""
    if lines:
        notes.append(f"{what}: {len(lines):,}, first at {path}:{lines[0]}.")


def read_table(
    path: Path, is_header: HeaderTest, columns: str, notes: list[str], text: str | None = None
) -> Table:
    """Reads from the first row that passes `is_header`. Whatever stands above it is a title.

    `columns` says in words what the header needs. `text` is the file's, if it is already read.
    Empty rows and repeats of the header are skipped. `notes` grows as the rows are read.
    """
    if path.suffix.lower() in OTHER_WORKBOOKS:
        raise file_error(path, None, "this kind of workbook is not read. Save it as .xlsx or CSV.")
    if path.suffix.lower() in WORKBOOKS:
        rows = _workbook_rows(path, is_header, notes)
    else:
        rows = _text_rows(path, read_rows_text(path) if text is None else text, is_header)
    first = next(rows, None)
    if first is None:
        message = f"no header with {columns} in the first {HEADER_WITHIN} lines. Name them so."
        raise NoHeaderError(f"{path}: {message}")
    header = first.cells
    while not header[-1]:
        header.pop()
    return Table(path, header, _body(path, header, rows, is_header, notes))


def read_rows_text(path: Path) -> str:
    """The text of a file with a row a line. One with too many is refused before it is all read."""
    text = read_text(path, max_lines=MAX_ROWS + HEADER_WITHIN)
    if "\0" in text:
        raise file_error(path, None, "holds NUL bytes, so it is not text. Save it as UTF-8.")
    if text.count("\r") > MAX_ROWS + HEADER_WITHIN:
        raise file_error(path, None, f"over the limit of {MAX_ROWS:,} rows. Split the file.")
    return text


def lines_of(text: str) -> Iterator[str]:
    """Lines with their ends, which may be LF, CRLF or CR."""
    for match in _LINE.finditer(text):
        # Concatenated files carry a byte order mark at the start of each part.
        yield match[0].removeprefix("\ufeff")


def _body(
    path: Path, header: list[str], rows: Iterator[Row], is_header: HeaderTest, notes: list[str]
) -> Iterator[Row]:
    width = len(header)
    header_keys = [column_key(column) for column in header]
    first_letters = {key[:1] for key in header_keys}
    # R and pandas write row numbers in a first column that has no name.
    unnamed = [index for index, column in enumerate(header) if index and not column]
    repeats, shifted = [], []
    for row in rows:
        if not any(row.cells):
            continue
        cells = row.cells[:width] + [""] * (width - len(row.cells))
        if width > 1 and cells[0][:1].lower() in first_letters:  # spares most rows the test
            keys = [column_key(cell) for cell in cells]
            if keys == header_keys and not any(row.cells[width:]):
                repeats.append(row.line)
                continue
            if len(set(keys) & set(header_keys) - {""}) > 1 and is_header(set(keys)):
                message = "a second header, with other columns. Give each table its own file."
                raise file_error(path, row.line, message)
        if any(row.cells[width:]) or any(cells[index] for index in unnamed):
            message = "more cells than the header names. Name each column, and quote any cell "
            raise file_error(path, row.line, message + "that holds the separator.")
        if row.may_be_shifted:
            shifted.append(row.line)
        yield row._replace(cells=cells)
    note_lines(notes, path, "Repeats of the header, which were skipped", repeats)
    what = "Rows where an unquoted comma between two words was read as the end of a cell"
    note_lines(notes, path, what, shifted)


def _text_rows(path: Path, text: str, is_header: HeaderTest) -> Iterator[Row]:
    """The header and the rows after it, or nothing if there is no header."""
    found = _find_header(text, is_header)
    if found is None:
        return
    start, separator, header_line = found
    quoting: Any = csv.QUOTE_MINIMAL
    if separator == "\t" and '"' not in header_line and _quotes_are_text(text, start):
        quoting = csv.QUOTE_NONE
    watch_commas = separator == "," and ", " not in header_line
    raw_lines = islice(lines_of(text), start, None)
    reader = csv.reader(
        islice(lines_of(text), start, None),
        delimiter=separator,
        quoting=quoting,
        skipinitialspace=True,
        strict=True,
    )
    lines_read = 0
    try:
        for cells in reader:
            raw = "".join(islice(raw_lines, reader.line_num - lines_read))
            is_comment = raw.startswith("# ")
            outside_quotes = "" if is_comment else "|".join(raw.split('"')[::2])
            may_be_shifted = watch_commas and bool(_COMMA_IN_PROSE.search(outside_quotes))
            yield Row(start + lines_read + 1, [cell.strip() for cell in cells], may_be_shifted)
            lines_read = reader.line_num
    except csv.Error as error:
        message = f'the row cannot be read ({error}). Quote the whole cell, and write " as "".'
        raise file_error(path, start + lines_read + 1, message) from None


def _find_header(text: str, is_header: HeaderTest) -> tuple[int, str, str] | None:
    """The number of lines above the header, its separator, and its text."""
    for start, line in enumerate(islice(lines_of(text), HEADER_WITHIN)):
        # A header of one column passes with any separator. Tabs come first, as words hold none.
        for separator in "\t,;|":
            cells = line.split(separator)
            if is_header({column_key(cell.strip().strip('"')) for cell in cells}):
                return start, separator, line
    return None


def _quotes_are_text(text: str, start: int) -> bool:
    """Spreadsheets quote the cells of a TSV file, and most other programs do not."""
    lines = islice(lines_of(text), start, None)
    try:
        for cells in csv.reader(lines, delimiter="\t", skipinitialspace=True, strict=True):
            for cell in cells:
                spans_lines = "\n" in cell or "\r" in cell
                if spans_lines and ("\t" in cell or len(cells) == 1):
                    return True  # a quotation mark has swallowed the next row
    except csv.Error:
        return True
    return False


def _workbook_rows(path: Path, is_header: HeaderTest, notes: list[str]) -> Iterator[Row]:
    """The header and the rows after it, from the one sheet that has a header."""
    values = _open_workbook(path, formulas=False)
    starts: dict[str, int] = {}
    for sheet in values.worksheets:
        for line, cells in enumerate(sheet.iter_rows(max_row=HEADER_WITHIN, values_only=True), 1):
            if is_header({column_key(str(cell)) for cell in cells}):
                starts.setdefault(sheet.title, line)
    if not starts:
        return
    if len(starts) > 1:
        message = f"the sheets {', '.join(starts)} each hold a table. Save each as its own file."
        raise file_error(path, None, message)
    ((title, start),) = starts.items()
    if len(values.worksheets) > 1:
        notes.append(f"Only the sheet {title} of {path} was read: no other has such a header.")
    sheet = values[title]
    if sheet.max_row * sheet.max_column > MAX_SHEET_CELLS:
        message = f"the sheet is over the limit of {MAX_SHEET_CELLS:,} cells. Save it as CSV."
        raise file_error(path, None, message)

    formulas = _open_workbook(path, formulas=True)[title]
    # Cells merged down a column all take the value of the top one.
    merged = {
        (row, area.min_col): sheet.cell(area.min_row, area.min_col)
        for area in sheet.merged_cells.ranges
        for row in range(area.min_row, area.max_row + 1)
    }
    converted = []
    for line, row in enumerate(sheet.iter_rows(min_row=start), start):
        cells = [merged.get((line, column), cell) for column, cell in enumerate(row, 1)]
        for cell in cells:
            never_computed = cell.value is None and cell.data_type == "n"
            if never_computed and formulas[cell.coordinate].data_type == "f":
                message = f"the formula in {cell.coordinate} has no saved value. Open the workbook "
                raise file_error(path, line, message + "in a spreadsheet program and save it.")
        if any(_is_converted(cell) for cell in cells):
            converted.append(line)
        yield Row(line, ["" if cell.value is None else str(cell.value).strip() for cell in cells])
    what = "Rows with dates, truth values or formatted numbers, which may not read as they show"
    note_lines(notes, path, what, converted)


def _is_converted(cell: Any) -> bool:
    """Whether the spreadsheet program keeps another value than it shows, as for true or 50%."""
    if cell.value is None or isinstance(cell.value, str):
        return False
    return isinstance(cell.value, bool) or cell.number_format not in ("General", "0", "@")


def _open_workbook(path: Path, formulas: bool) -> Any:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_WORKBOOK_BYTES:
            with warnings.catch_warnings(action="ignore"):  # about styles that it does not keep
                return openpyxl.load_workbook(path, data_only=not formulas)
    except Exception as error:  # a damaged workbook fails in zipfile, in XML or in openpyxl
        message = f"the workbook cannot be read ({first_line(error)}). Save it again, or as CSV."
        raise file_error(path, None, message) from None
    limit = readable_size(MAX_WORKBOOK_BYTES)
    raise file_error(path, None, f"unzipped, the workbook is over {limit}. Save it as CSV.")
