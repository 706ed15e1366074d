"""Probes scored on other data than their own, or on other weights."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors.numpy import load_file
from scipy.linalg import subspace_angles

from probes.figures.style import new_figure, wrap
from probes.metrics.names import display_name, headline_metrics, is_share
from probes.report.blocks import Cell, Chart, Section, Table
from probes.report.comparison import control_of
from probes.report.contrasts import (
    difference_cell,
    headline_split,
    names,
    naming_keys,
    probe_table,
    same_sentences,
    score_cell,
    seed_groups,
)
from probes.report.runs import Run, group_by, mean_score, same_except
from probes.runs.results import PROBE, is_intact

if TYPE_CHECKING:
    from matplotlib.figure import Figure


CHAIN = "chain baseline"
ABOUT = (
    "Each row is a probe, named after its training data, and each column the data that it was "
    "scored on. Compare a score with the baseline of its own column: treebanks differ in how much "
    "word order alone gives."
)


@dataclass
class _Matrix:
    """Rows and columns are told apart by their content, and not by what they are called."""

    rows: dict[Hashable, str] = field(default_factory=dict)
    columns: dict[Hashable, str] = field(default_factory=dict)
    # The run of each seed, and the split in which it holds the score.
    cells: dict[tuple[Hashable, Hashable], list[tuple[Run, str]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def add(self, run: Run) -> None:
        results, whole = run.results, headline_split(run)
        source, settings = results.origin, results.config["dataset"]
        row = source.digests["train"]
        self.rows.setdefault(row, _data_name(source.settings, "train", source.provenance))
        for split in [s for s in results.data.units if s.startswith(f"{whole}/")] or [whole]:
            column = (results.data.digests[split], json.dumps(results.conventions, sort_keys=True))
            name = _data_name(settings, split, run.provenance, run.is_fit)
            self.columns.setdefault(column, name)
            self.cells[row, column].append((run, split))

    def scored(self, rows: Sequence[Hashable], column: Hashable, metric: str) -> "_Score":
        """The runs that have this metric, and its key. Each seed counts once."""
        found = [(r, f"{split}/{metric}") for row in rows for r, split in self.cells[row, column]]
        found = [(run, key) for run, key in found if key in run.results.metrics]
        seeds = {run["seed"]: run for run, key in found if key == found[0][1]}
        return list(seeds.values()), found[0][1] if found else ""

    def is_unseen(self, row: Hashable, column: Hashable) -> bool:
        """Whether the column is a treebank that the row's probe was not trained on."""
        return any(
            run.is_fit and split.replace("test/", "dev/", 1) not in run.results.data.units
            for run, split in self.cells[row, column]
        )


_Score = tuple[list[Run], str]


def transfer_sections(runs: Sequence[Run]) -> list[Section]:
    plain = [run for run in runs if run["analysis"] is None and not control_of(run).own_gold]
    own = [run for run in plain if not run["other_weights"]]
    alike = group_by(sorted(own, key=_place), _probe_settings).values()
    groups = [group for group in alike if any(map(_is_transfer, group))]
    keys = naming_keys([group[0] for group in groups], ignored=["dataset"])
    blocks: list[str | Table | Chart] = []
    for number, group in enumerate(groups, 1):
        matrix = _Matrix()
        for run in group:
            matrix.add(run)
        title = ", ".join(map("=".join, zip(keys, names(group[0], keys), strict=True)))
        for metric in _metrics(group[0]):
            blocks += _scores(matrix, metric, f"transfer_{number}_{metric}", title)
        blocks += _angles(matrix, f"transfer_{number}_angles", title)
        blocks += _unseen_relations(matrix)
    return [Section("Transfer", [ABOUT, *blocks])] * bool(blocks) + _other_weights(plain)


def _place(run: Run) -> tuple[Any, ...]:
    """Fits first, so that a probe's own data leads its row. Single treebanks precede the rest."""
    only, held = (_listed(run.results.origin.settings.get(k)) for k in ("train_on", "hold_out"))
    return not run.is_fit, not only, only, held


def _metrics(run: Run) -> list[str]:
    present = {key.rpartition("/")[2] for key in run.results.metrics}
    main = headline_metrics(present)[:1]
    return main + [metric for metric in ("las", "tree_las") if metric in present][:1]


def _is_transfer(run: Run) -> bool:
    if any("/" in split for split in run.results.data.units):
        return True
    own = run.results.origin.digests.values()
    return not run.is_fit and run.results.data.digests[headline_split(run)] not in own


def _probe_settings(run: Run) -> tuple[str, str]:
    """A key shared by one probe's runs on any data."""
    files = ("model.train", "model.dev", "model.test")
    return same_except(run, "dataset", "seed", "precision", "model.revision", *files), run.weights


def _data_name(settings: Mapping[str, Any], split: str, provenance: str, fit: bool = False) -> str:
    """A published corpus goes by its label, and the user's own by its file.

    A fit's label names its training data, which its test file may have nothing to do with.
    """
    own_label = settings["label"] != settings["kind"]
    if "/" in split:
        name = split.partition("/")[2].removeprefix("UD_")
    elif settings["kind"] == "treebanks":
        only, held = (_listed(settings.get(key)) for key in ("train_on", "hold_out"))
        name = (only or _listed(settings.get("include")) or "all") + (held and f" but {held}")
    elif settings.get(split) and (fit or not own_label):
        name = _file_name(settings[split])
    elif not own_label and settings.get("train"):
        name = f"{_file_name(settings['train'])}, held out"
    else:
        name = settings["label"] if own_label else settings.get("config") or settings["label"]
        name += "" if split == "train" else f" {split}"
    marks = [f"first {settings['limit']}"] if settings.get("limit") else []
    marks += [] if provenance == "gold" else [provenance]
    return f"{name} ({', '.join(marks)})" if marks else str(name)


def _listed(given: str | list[str] | None) -> str:
    return " + ".join(
        n.removeprefix("UD_") for n in ([given] if isinstance(given, str) else given or ())
    )


def _file_name(place: str) -> str:
    """With its folder, if its own name says only which split it is."""
    path = PurePath(place.removesuffix(".gz"))
    plain = path.stem.lower() in ("train", "dev", "test")
    return f"{path.parent.name}/{path.stem}" if plain else path.stem


def _distinct(labels: Mapping[Hashable, str]) -> list[str]:
    seen: Counter[str] = Counter()
    found = []
    for label in labels.values():
        seen[label] += 1
        found.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return found


def _scores(matrix: _Matrix, metric: str, name: str, title: str) -> Iterator[Table | Chart]:
    grid = [[matrix.scored([r], c, metric) for c in matrix.columns] for r in matrix.rows]
    unseen = np.array([[matrix.is_unseen(r, c) for c in matrix.columns] for r in matrix.rows])
    rows, columns = _distinct(matrix.rows), _distinct(matrix.columns)
    chain = [matrix.scored(list(matrix.rows), c, f"chain_{metric}") for c in matrix.columns]
    if any(runs for runs, _ in chain):
        grid, rows = [*grid, chain], [*rows, CHAIN]
    cells: list[list[str | Cell]] = [
        [row, *(score_cell(*each) for each in line)] for row, line in zip(rows, grid, strict=True)
    ]
    scale, digits = (100, 1) if is_share(metric) else (1, 3)
    scores = scale * np.array([[mean_score(*each) for each in line] for line in grid], dtype=float)
    caption = f"{display_name(metric)} in transfer: {title}."
    labels = {"title": display_name(metric), "xlabel": "scored on", "ylabel": "trained on"}
    draw = partial(heat_map, rows, columns, scores, digits, labels, np.argwhere(unseen))
    framed = " A frame marks a treebank that the probe was not trained on." * bool(unseen.any())
    yield Chart(name, caption + framed, draw, title)
    yield Table(name, f"{caption} With 95% intervals.", ["trained on", *columns], cells)


def _angles(matrix: _Matrix, name: str, title: str) -> Iterator[Table | Chart]:
    """Between the row spaces of B, for the first seed of each row that was fitted here."""
    maps = {}
    for row, label in zip(matrix.rows, _distinct(matrix.rows), strict=True):
        fits = (run for c in matrix.columns for run, _ in matrix.cells[row, c] if run.is_fit)
        fit = min(fits, key=lambda run: run["seed"], default=None)
        if fit and is_intact(fit.folder, fit.results, PROBE):
            maps[label] = load_file(fit.folder / PROBE).get("projection.weight")
    spaces = {label: each.astype(float).T for label, each in maps.items() if each is not None}
    if len(spaces) < 2:
        return
    labels, bases, angles = list(spaces), list(spaces.values()), np.full((len(spaces),) * 2, np.nan)
    for one, other in combinations(range(len(bases)), 2):
        mean = np.degrees(subspace_angles(bases[one], bases[other]).mean())
        angles[one, other] = angles[other, one] = mean
    random = np.random.default_rng(0).normal(size=(2, *bases[0].shape))
    apart = np.degrees(subspace_angles(*random).mean())
    chance = f"Random subspaces of this size lie {apart:.1f}° apart."
    caption = (
        f"Mean principal angle between the probes' subspaces, in degrees: {title}. {chance} "
        "Probes that share training data lie closer for that reason alone."
    )
    titles = {"title": "Mean principal angle (°)", "xlabel": "trained on", "ylabel": "trained on"}
    draw = partial(heat_map, labels, labels, angles, 1, titles, ())
    cells = [[Cell(f"{x:.1f}", numbers={"": x}) for x in line] for line in np.nan_to_num(angles)]
    rows: list[list[str | Cell]] = [
        [label, *line] for label, line in zip(labels, cells, strict=True)
    ]
    yield Chart(name, caption, draw, f"{title}. {chance}")
    yield Table(name, caption, ["trained on", *labels], rows)


def _unseen_relations(matrix: _Matrix) -> list[str]:
    rows = dict(zip(matrix.rows, _distinct(matrix.rows), strict=True))
    columns = dict(zip(matrix.columns, _distinct(matrix.columns), strict=True))
    return [
        f"{rows[row]} → {columns[column]}. {note}"
        for (row, column), runs in matrix.cells.items()
        for run, split in runs[:1]
        for note in run.results.notes
        if note.startswith(f"Relations in {split} ")
    ]


def _other_weights(runs: Sequence[Run]) -> list[Section]:
    """Each frozen probe on other weights, beside its own model and a probe trained afresh."""

    def question(run: Run) -> Hashable:
        return same_sentences(run, "model", "other_weights", "precision", "seed")

    def peers(seeds: list[Run], weights: dict[str, Any]) -> list[Run]:
        alike = (r for r in runs if not r["other_weights"] and question(r) == question(seeds[0]))
        found = {run["seed"]: run for run in alike if run.results.weights == weights}
        return [found[run["seed"]] for run in seeds if run["seed"] in found]

    frozen = group_by(
        (run for run in runs if run["other_weights"]),
        lambda run: json.dumps(run.results.origin.weights, sort_keys=True),
    )
    probes = []
    for seeds in (seeds for some in frozen.values() for seeds in seed_groups(some)):
        first, split = seeds[0], headline_split(seeds[0])
        before, afresh = (peers(seeds, r.weights) for r in (first.results.origin, first.results))
        rows: list[list[str | Cell]] = [
            [
                *(first.results.origin.model["label"], split, display_name(metric)),
                *(score_cell(side, f"{split}/{metric}") for side in (before, seeds, afresh)),
                difference_cell(seeds, f"{split}/{metric}", before, f"{split}/{metric}"),
            ]
            for metric in _metrics(first)
        ]
        probes.append((first, rows))
    if not probes:
        return []
    header = ["trained on", "split", "metric", "Own model", "Frozen", "Refitted", "Frozen - own"]
    caption = (
        "A probe on its own model, the same probe frozen on another, and a probe fitted to that "
        "other, if there is one. With 95% intervals; those of the difference are paired."
    )
    return [Section("Other weights", [probe_table("other_weights", caption, header, probes)])]


def heat_map(
    rows: Sequence[str],
    columns: Sequence[str],
    values: np.ndarray,
    digits: int,
    labels: Mapping[str, str],
    framed: Any,
) -> "Figure":
    """`values` is (rows, columns), with NaN for a pair that was not scored."""
    from matplotlib.patches import Rectangle

    figure = new_figure(max(3.3, 1.7 + 0.42 * len(columns)), 1.7 + 0.3 * len(rows))
    axes = figure.subplots()
    shades = np.asarray(axes.imshow(values, cmap="Blues", aspect="auto").norm(values))
    for (row, column), value in np.ndenumerate(values):
        text = "" if np.isnan(value) else f"{value:.{digits}f}"
        colour = "white" if shades[row, column] > 0.6 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, size=8)
    for row, column in framed:
        corner = (column - 0.46, row - 0.45)
        axes.add_patch(Rectangle(corner, 0.92, 0.9, fill=False, edgecolor="#E69F00", linewidth=1.2))
    across, down = ([wrap(name, 1.3, 8) for name in side] for side in (columns, rows))
    axes.set_xticks(range(len(columns)), across, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(rows)), down)
    axes.set(**labels)
    axes.spines[:].set_visible(False)
    return figure
