"""Tables as Markdown, LaTeX and CSV, in which a user's text stays text."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from probes.core.files import to_csv
from probes.figures.style import latex_text
from probes.report.blocks import Cell, Table, as_cell
from probes.report.comparison import varying_keys
from probes.report.runs import Run

_LEADING_COLUMNS = ("model", "layer", "probe", "rank", "seed", "dataset", "target", "control")


def _markdown_text(text: str) -> str:
    text = re.sub(r"[\\`*|$~]|\](?=[(\[])|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _row(
    cells: Sequence[str | Cell], escape: Callable[[str], str], bold: str, small: str
) -> list[str]:
    written = []
    for cell in map(as_cell, cells):
        text = bold % escape(cell.text) if cell.strong else escape(cell.text)
        written.append(f"{text} {small % escape(cell.detail)}" if cell.detail else text)
    return written


def markdown(table: Table) -> str:
    rule = ["---" if i < table.text_columns else "---:" for i in range(len(table.header))]
    rows = [_row(row, _markdown_text, "**%s**", "%s") for row in (table.header, *table.rows)]
    lines = [f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:])]
    return "\n".join([*lines, "", _markdown_text(table.caption), ""])


def latex(table: Table) -> str:
    """Needs the booktabs and adjustbox packages."""

    def line(cells: Sequence[str | Cell]) -> str:
        return " & ".join(_row(cells, latex_text, r"\textbf{%s}", r"{\scriptsize %s}")) + r" \\"

    columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    lines = [r"% \usepackage{booktabs,adjustbox}", r"\begin{table*}", r"\centering"]
    lines += [r"\begin{adjustbox}{max width=\textwidth}", rf"\begin{{tabular}}{{{columns}}}"]
    lines += [r"\toprule", line(table.header), r"\midrule"]
    for index, row in enumerate(table.rows):
        lines += [r"\midrule", line(row)] if index and index in table.rules_before else [line(row)]
    lines += [r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}"]
    return "\n".join([*lines, rf"\caption{{{latex_text(table.caption)}}}", r"\end{table*}", ""])


def run_rows(runs: Sequence[Run], root: Path) -> list[dict[str, Any]]:
    """A row for each run. Scores are fractions, and an undefined one is None."""
    keys = list(dict.fromkeys([*_LEADING_COLUMNS, *varying_keys(runs)]))
    metrics = list(dict.fromkeys(key for run in runs for key in run.results.metrics))
    bounded = list(dict.fromkeys(key for run in runs for key in run.results.intervals))
    rows = []
    for run in runs:
        row = {key: run[key] for key in keys} | {"provenance": run.provenance}
        row |= {key: run.metric(key) for key in metrics}
        for key in bounded:
            row[f"{key}_low"], row[f"{key}_high"] = run.results.intervals.get(key) or (None, None)
        rows.append(
            row | {"job": run.results.job, "folder": run.folder.relative_to(root).as_posix()}
        )
    return rows


def runs_csv(runs: Sequence[Run], root: Path) -> str:
    rows = run_rows(runs, root)
    return to_csv(rows[0], (row.values() for row in rows))
