"""What a section of the report is made of. All text is plain; each output format escapes it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from probes.metrics.names import display_name, format_interval, format_score
from probes.runs.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # set smaller, such as an interval
    strong: bool = False


@dataclass(frozen=True)
class Table:
    """Shown on the page, and written as Markdown and LaTeX files called after `name`."""

    name: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    text_columns: int = 1  # these are aligned left, and the rest right
    rules_before: Sequence[int] = ()  # rows that start a new group


@dataclass(frozen=True)
class Chart:
    """Shown on the page, and written as PDF and PNG files called after `name`."""

    name: str
    caption: str
    draw: Callable[[], "Figure"]
    footnote: str = ""  # drawn into the image, so that it travels with it


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[str | Table | Chart]  # a string is a paragraph
    warnings: Sequence[str] = ()
    folded: bool = False  # detail that the page hides until it is clicked


@dataclass(frozen=True)
class Report:
    folder: Path
    sections: list[Section]
    warnings: list[str]

    def headline_tables(self) -> list[Table]:
        blocks = (block for section in self.sections for block in section.blocks)
        return [b for b in blocks if isinstance(b, Table) and re.fullmatch(r"table(_\d+)?", b.name)]


def as_cell(value: str | Cell) -> Cell:
    return value if isinstance(value, Cell) else Cell(value)


def score_with_interval(metric: str, value: float | None, bounds: Sequence[float] | None) -> Cell:
    return Cell(format_score(metric, value), format_interval(metric, bounds))


def run_title(results: Results) -> str:
    title = "{probe} probe on {model}, layer {layer}, rank {rank}, {dataset}".format(**results.run)
    if results.run["control"] != "none":
        title += f", control: {results.run['control']}"
    return title if results.data.provenance == "gold" else f"{title} ({results.data.provenance})"


def run_table(results: Results) -> Table:
    """One run's scores, with a column for each split."""
    splits = dict.fromkeys(key.rpartition("/")[0] for key in results.metrics)
    names = dict.fromkeys(key.rpartition("/")[2] for key in results.metrics)
    rows: list[list[str | Cell]] = []
    for name in sorted(names, key=lambda name: name == "loss"):
        keys = (f"{split}/{name}" for split in splits)
        cells = (
            score_with_interval(name, results.metrics.get(k), results.intervals.get(k))
            for k in keys
        )
        rows.append([display_name(name), *cells])
    units = " and ".join(f"{unit}s" for unit in dict.fromkeys(results.data.resampled.values()))
    return Table("run", f"With 95% intervals over {units or 'sentences'}.", ["", *splits], rows)
