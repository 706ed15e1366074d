"""A patch's figures: heat maps of layer by region and by head, and each task's scores."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probes.analyses.patch.table import MapRow
from probes.figures.style import COLUMN, DARK, MUTED, PAGE, RIGHT, new_figure, shorten, text_width
from probes.figures.theme import SMALL

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Panel = dict[tuple[int, Any], float]  # the odds at each layer and column

_CELL_WIDTH, _CELL_HEIGHT = 0.16, 0.13  # inches
_NARROWEST_PANEL = 1.05
_MOST_TICKS = 16
_ARBITRARY = "das, arbitrary"


class HeatMap(NamedTuple):
    """One task at one kind of site."""

    name: str  # which is safe as a file's
    caption: str
    draw: Callable[[], "Figure"]
    rows: Sequence[MapRow]


def heat_maps(rows: Sequence[MapRow]) -> Iterator[HeatMap]:
    """A figure for each task and kind of site, whose panels share one colour scale."""
    groups: dict[tuple[str, str], list[MapRow]] = defaultdict(list)
    for row in rows:
        groups[row.paradigm, row.site].append(row)
    taken = set()
    for number, ((paradigm, site), group) in enumerate(groups.items(), 1):
        name = re.sub(r"[^A-Za-z0-9-]+", "_", f"map_{paradigm:.60}_{site}")
        if name.lower() in taken:
            name += f"_{number}"
        taken.add(name.lower())
        if site == "heads":
            caption = f"{paradigm}: patching one attention head at a region's last token."
            draw = partial(_draw, _head_panels(group), "head")
        else:
            caption = f"{paradigm}: patching the {site}'s output at a region's last token."
            draw = partial(_draw, _region_panels(group), "")
        yield HeatMap(name, caption, draw, group)


def _region_panels(rows: Sequence[MapRow]) -> dict[str, Panel]:
    """One for each subspace. DAS also gets one for the arbitrary labels."""
    panels: dict[str, Panel] = defaultdict(dict)
    for row in rows:
        panels[row.subspace][row.layer, row.region] = row.odds
        if row.subspace == "das":
            panels[_ARBITRARY][row.layer, row.region] = row.odds - row.selectivity
    return panels


def _head_panels(rows: Sequence[MapRow]) -> dict[str, Panel]:
    """One for each subspace and region, without the regions in which nothing has an effect."""
    active = {row.region for row in rows if row.odds} or {rows[-1].region}
    panels: dict[str, Panel] = defaultdict(dict)
    for row in rows:
        if row.region in active:
            panels[f"{row.subspace} at {row.region}"][row.layer, row.head] = row.odds
            if row.subspace == "das":
                arbitrary = row.odds - row.selectivity
                panels[f"{_ARBITRARY} at {row.region}"][row.layer, row.head] = arbitrary
    return panels


def _draw(panels: Mapping[str, Panel], column_label: str) -> "Figure":
    """The panels in rows that fit a page. A cell that was not patched is grey."""
    from matplotlib import colormaps

    cells = [cell for panel in panels.values() for cell in panel]
    layers = sorted({layer for layer, _ in cells})
    columns = list(dict.fromkeys(column for _, column in cells))
    labels = [shorten(str(column), 18) for column in columns]
    titles = [shorten(title, 36) for title in panels]
    largest = {title: max(map(abs, panel.values())) for title, panel in panels.items()}
    # DAS can move arbitrary labels so far that every other panel would be blank.
    limit = max(odds for title, odds in largest.items() if not title.startswith(_ARBITRARY)) or 1
    scale = {
        "cmap": colormaps["RdBu_r"].with_extremes(bad="#CCCCCC"),
        "vmin": -limit,
        "vmax": limit,
    }

    widest_title = max(text_width(title, SMALL) for title in titles)
    width = min(max(_NARROWEST_PANEL, widest_title, _CELL_WIDTH * len(columns)), PAGE - 1.2)
    down = -(-len(panels) // max(1, int((PAGE - 1.1) // (width + 0.08))))
    across = -(-len(panels) // down)
    under = 0.4 if column_label else 0.15 + max(text_width(label, SMALL) for label in labels)
    height = 0.3 + np.clip(_CELL_HEIGHT * len(layers), 0.4, 3) + under
    figure = new_figure(max(COLUMN, across * (width + 0.08) + 1.1), max(1.5, down * height))
    grid = figure.subplots(down, across, sharey=True, squeeze=False)

    rows = range(0, len(layers), -(-len(layers) // _MOST_TICKS))
    ticks = range(0, len(columns), -(-len(columns) // (_MOST_TICKS if column_label else 40)))
    for axes, title, panel in zip(grid.flat, titles, panels.values(), strict=False):
        values = [[panel.get((layer, column), np.nan) for column in columns] for layer in layers]
        image = axes.imshow(values, origin="lower", aspect="auto", interpolation="none", **scale)
        axes.set_title(title, size=SMALL)
        axes.set_xlabel(column_label)
        axes.set_xticks(ticks, [labels[tick] for tick in ticks], rotation=0 if column_label else 90)
        axes.set_yticks(rows, [str(layers[row]) for row in rows])
        axes.tick_params(length=0)
        axes.spines[:].set(visible=True, color="#BBBBBB", linewidth=0.5)
    for axes in grid.flat[len(panels) :]:
        axes.set_visible(False)
    for axes in grid[:, 0]:
        axes.set_ylabel("layer")
    extend = "max" if max(largest.values()) > limit else "neither"
    fraction = 0.1 / figure.get_figwidth()
    bar = figure.colorbar(image, ax=grid, label="odds (nats)", fraction=fraction, extend=extend)
    bar.outline.set_visible(False)
    return figure


def score_panels(scores: Mapping[str, Mapping[str, Mapping[str, float]]]) -> "Figure":
    """A panel for each task, with a bar for each of its scores and a line for the interval.

    A score is as in `Cell.numbers`: its value is under "", and any interval under low and high.
    """
    names = list(next(iter(scores.values())))
    across = min(3, len(scores))
    down = -(-len(scores) // across)
    figure = new_figure(max(COLUMN, 1.2 + 1.9 * across), 0.3 + down * (0.4 + 0.13 * len(names)))
    grid = figure.subplots(down, across, sharex=True, sharey=True, squeeze=False)
    for axes, (task, of_task) in zip(grid.flat, scores.items(), strict=False):
        for place, (name, numbers) in enumerate(of_task.items()):
            is_reference = name == "source" or "random" in name.split("_")
            axes.barh(place, numbers[""], 0.7, color=MUTED if is_reference else RIGHT)
            if "low" in numbers:
                axes.hlines(place, numbers["low"], numbers["high"], color=DARK, linewidth=0.8)
        axes.axvline(0, color=DARK, linewidth=0.5)
        axes.set_title(shorten(task, 30), size=SMALL)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    grid[0, 0].set_yticks(range(len(names)), [shorten(name) for name in names])
    grid[0, 0].invert_yaxis()
    for axes in grid.flat[len(scores) :]:
        axes.set_visible(False)
    for axes in grid.flat[len(scores) - across : len(scores)]:
        axes.set_xlabel("odds (nats)")
        axes.tick_params(labelbottom=True)
    return figure
