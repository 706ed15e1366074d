"""The train x test matrix of probes that were scored on other data than their own."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np

from probes.figures.style import new_figure, shorten
from probes.metrics.names import display_name, format_score
from probes.report.blocks import Cell, Chart, Section, Table
from probes.report.comparison import control_of
from probes.report.contrasts import headline_split, names, naming_keys, score_cell
from probes.report.runs import Run, group_by, mean_score

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_MAIN_METRICS = ("uuas", "parseval_f1", "root_acc", "spearman", "accuracy")
CHAIN = "chain baseline"
ABOUT = (
    "Each row is a probe trained on one dataset, and each column the data that it was scored on. "
    "Compare a score with the baseline of its own column: treebanks differ in how much word order "
    "alone gives."
)


@dataclass
class _Matrix:
    """Rows and columns are told apart by their content, and not by what they are called."""

    rows: dict[Hashable, str] = field(default_factory=dict)
    columns: dict[Hashable, str] = field(default_factory=dict)
    cells: dict[tuple[Hashable, Hashable], list[Run]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def add(self, run: Run) -> None:
        results, split = run.results, headline_split(run)
        source, settings = results.origin, results.config["dataset"]
        row = source.digests["train"]
        column = (results.data.digests[split], json.dumps(results.conventions, sort_keys=True))
        self.rows.setdefault(row, _data_name(source.settings, "train", source.provenance))
        self.columns.setdefault(column, _data_name(settings, split, run.provenance))
        self.cells[row, column].append(run)


def transfer_sections(runs: Sequence[Run]) -> list[Section]:
    plain = [run for run in runs if run["analysis"] is None and not control_of(run).own_gold]
    # Fits first, so that a probe's own data leads its row.
    alike = group_by(sorted(plain, key=lambda run: not run.is_fit), _probe_settings).values()
    groups = [group for group in alike if any(map(_is_transfer, group))]
    if not groups:
        return []
    keys = naming_keys([group[0] for group in groups], ignored=["dataset"])
    blocks: list[str | Table | Chart] = [ABOUT]
    for number, group in enumerate(groups, 1):
        matrix = _Matrix()
        for run in group:
            matrix.add(run)
        title = ", ".join(map("=".join, zip(keys, names(group[0], keys), strict=True)))
        present = {key.partition("/")[2] for key in group[0].results.metrics}
        main = [metric for metric in _MAIN_METRICS if metric in present][:1]
        for metric in (*main, *(present & {"las"})):
            blocks += _blocks(matrix, metric, f"transfer_{number}_{metric}", title)
        blocks += _unseen_relations(matrix)
    return [Section("Transfer", blocks)]


def _is_transfer(run: Run) -> bool:
    if run.is_fit:
        return False
    own = run.results.origin.digests.values()
    return run.results.data.digests[headline_split(run)] not in own


def _probe_settings(run: Run) -> str:
    free = ("seed", "precision", "model.revision", "model.train", "model.dev", "model.test")
    kept = {k: v for k, v in run.settings.items() if k not in free and not k.startswith("dataset")}
    return json.dumps([kept, run.results.weights], sort_keys=True)


def _data_name(settings: Mapping[str, Any], split: str, provenance: str) -> str:
    """A published corpus goes by its label, and the user's own by its file."""
    own_label = settings["label"] != settings["kind"]
    if not own_label and settings.get(split):
        name = PurePath(settings[split].removesuffix(".gz")).stem
    elif not own_label and settings.get("train"):
        name = f"{PurePath(settings['train'].removesuffix('.gz')).stem}, held out"
    else:
        name = settings["label"] if own_label else settings.get("config") or settings["label"]
        name += "" if split == "train" else f" {split}"
    marks = [f"first {settings['limit']}"] if settings.get("limit") else []
    marks += [] if provenance == "gold" else [provenance]
    return f"{name} ({', '.join(marks)})" if marks else str(name)


def _distinct(labels: Mapping[Hashable, str]) -> list[str]:
    seen: Counter[str] = Counter()
    found = []
    for label in labels.values():
        seen[label] += 1
        found.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return found


def _blocks(matrix: _Matrix, metric: str, name: str, title: str) -> list[Table | Chart]:
    def scored(runs: list[Run], wanted: str) -> tuple[list[Run], str]:
        """The runs that have this metric, and its key. Each seed counts once."""
        split = headline_split(runs[0]) if runs else ""
        key = f"{split}/{wanted}"
        seeds = {
            r["seed"]: r for r in runs if headline_split(r) == split and key in r.results.metrics
        }
        return list(seeds.values()), key

    grid = [[scored(matrix.cells[r, c], metric) for c in matrix.columns] for r in matrix.rows]
    rows, columns = _distinct(matrix.rows), _distinct(matrix.columns)
    whole_columns = (
        [run for r in matrix.rows for run in matrix.cells[r, c]] for c in matrix.columns
    )
    chain = [scored(runs, f"chain_{metric}") for runs in whole_columns]
    if any(runs for runs, _ in chain):
        grid, rows = [*grid, chain], [*rows, CHAIN]
    cells: list[list[str | Cell]] = [
        [row, *(score_cell(*each) for each in line)] for row, line in zip(rows, grid, strict=True)
    ]
    scores = np.array([[mean_score(*each) for each in line] for line in grid], dtype=float)
    caption = f"{display_name(metric)} in transfer: {title}."
    return [
        Chart(name, caption, partial(transfer_matrix, metric, rows, columns, scores), title),
        Table(name, f"{caption} With 95% intervals.", ["trained on", *columns], cells),
    ]


def _unseen_relations(matrix: _Matrix) -> list[str]:
    rows = dict(zip(matrix.rows, _distinct(matrix.rows), strict=True))
    columns = dict(zip(matrix.columns, _distinct(matrix.columns), strict=True))
    return [
        f"{rows[row]} → {columns[column]}. {note}"
        for (row, column), runs in matrix.cells.items()
        for run in runs[:1]
        for note in run.results.notes
        if note.startswith(f"Relations in {headline_split(run)} ")
    ]


def transfer_matrix(
    metric: str, rows: Sequence[str], columns: Sequence[str], scores: np.ndarray
) -> "Figure":
    """`scores` is (rows, columns), with NaN for a pair that was not scored."""
    figure = new_figure(max(5, 2.4 + 0.8 * len(columns)), 2.0 + 0.45 * len(rows))
    axes = figure.subplots()
    axes.imshow(scores, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), score in np.ndenumerate(scores):
        text = "" if np.isnan(score) else format_score(metric, float(score))
        colour = "white" if score > 0.6 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour)
    axes.set_xticks(range(len(columns)), [shorten(c, 36) for c in columns], rotation=30, ha="right")
    axes.set_yticks(range(len(rows)), [shorten(row, 36) for row in rows])
    axes.set(title=display_name(metric), xlabel="scored on", ylabel="trained on")
    axes.spines[:].set_visible(False)
    return figure
