"""Scores, for the terminal."""

import logging
import sys
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from probes.report import blocks
from probes.report.blocks import Report, as_cell, run_table, run_title
from probes.runs.results import Results

log = logging.getLogger(__name__)


def _console() -> Console:
    # In a file or a pipe there is no edge at which to cut a number short.
    width = None if sys.stdout.isatty() else 250
    return Console(highlight=False, markup=False, emoji=False, width=width)


def print_table(source: blocks.Table, details: bool = True) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for index, name in enumerate(source.header):
        justify: Any = "left" if index < source.text_columns else "right"
        table.add_column(Text(name), justify=justify, overflow="fold")
    for row in source.rows:
        cells = map(as_cell, row)
        table.add_row(*(Text(f"{c.text} {c.detail if details else ''}".strip()) for c in cells))
    _console().print(table)
    _console().print(
        source.caption if details else source.caption.partition(". ")[0], soft_wrap=True
    )


def print_report(report: Report) -> None:
    for table in report.headline_tables():
        print_table(table, details=False)
    for warning in report.warnings:
        log.warning("%s", warning)
    print(f"Report: {report.folder / 'index.html'}")


def print_results(results: Results, folder: Path) -> None:
    print(f"\n{run_title(results)}")
    print_table(run_table(results))
    print(*(f"Note: {note}" for note in results.notes), f"Run folder: {folder}", sep="\n")
    if any(name.startswith("figures/") for name in results.files):
        print(f"Figures: {folder / 'figures'}")
