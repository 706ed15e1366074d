"""The figure and the table of surprisal by region, for one paradigm."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from probes.figures import style
from probes.figures.theme import COLOURS
from probes.report.blocks import Cell, Chart, Table
from probes.report.plot import NORMAL, SMALL

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_FIGURES = 12  # a paradigm has one

# One paradigm in results.json: `paradigm`, `items`, `regions`, and then `conditions` and
# `contrasts`. Those map each name to a list with `mean`, `low`, `high` and `p` for each region.
Summary = dict[str, Any]

_DASHES = ("-", "--", ":", "-.")


def figure_names(summaries: Sequence[Summary]) -> Iterator[tuple[str, Summary]]:
    """The first few, as `regions`, `regions_2` and so on. A paradigm's name is no file name."""
    for number, summary in enumerate(summaries[:MOST_FIGURES], 1):
        yield ("regions" if number == 1 else f"regions_{number}"), summary


def report_blocks(summary: Summary, name: str, title: str) -> list[Table | Chart]:
    """One paradigm's figure, and the table of its contrasts. `title` names the model."""
    caption = f"{title}: surprisal in bits on {describe(summary)}."
    header = ["series", "region", "mean", "low", "high"]
    data = [
        [series, region, found["mean"], found["low"], found["high"]]
        for kind in ("conditions", "contrasts")
        for series, estimates in summary[kind].items()
        for region, found in zip(summary["regions"], estimates, strict=True)
        if found
    ]
    blocks: list[Table | Chart] = [
        Chart(name, caption, partial(draw, summary), title, (header, data))
    ]
    if summary["contrasts"]:
        blocks.append(contrast_table(summary, f"{name}_contrasts", caption))
    return blocks


def contrast_table(summary: Summary, name: str, caption: str) -> Table:
    """A row a region, and a column a contrast."""
    rows = [
        [region, *(_cell(estimates[index]) for estimates in summary["contrasts"].values())]
        for index, region in enumerate(summary["regions"])
    ]
    return Table(name, caption, ["Region", *summary["contrasts"]], rows)


def _cell(found: Mapping[str, Any]) -> Cell:
    if found["low"] is None:
        return Cell(f"{found['mean']:.2f}", numbers={"": found["mean"]})
    numbers = {"": found["mean"], "low": found["low"], "high": found["high"]}
    return Cell(f"{found['mean']:.2f}", "[{low:.2f}, {high:.2f}]".format(**found), numbers=numbers)


def describe(summary: Summary) -> str:
    """The paradigm and its size, for a caption."""
    if summary["items"] == 1:
        return f"{summary['paradigm']}, 1 item"
    return f"{summary['paradigm']}, {summary['items']:,} items, with 95% intervals over items"


def draw(summary: Summary) -> "Figure":
    """Surprisal by region and condition, and under it the paired contrasts."""
    panels = {"Surprisal (bits)": summary["conditions"], "Contrast (bits)": summary["contrasts"]}
    panels = {label: lines for label, lines in panels.items() if lines}
    regions = [style.shorten(region) for region in summary["regions"]]
    width = min(style.PAGE, max(style.COLUMN, 0.7 + 0.55 * len(regions)))
    legend_rows = sum(map(len, panels.values()))
    figure = style.new_figure(width, 0.7 + 1.5 * len(panels) + 0.13 * legend_rows)
    figure.suptitle(style.wrap(describe(summary), width - 0.2, NORMAL), fontsize=NORMAL)
    column = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    first_look = 0  # a contrast must not look like a condition
    for axes, (label, lines) in zip(column, panels.items(), strict=True):
        _draw_lines(axes, lines, first_look, width)
        axes.set_ylabel(label, fontsize=NORMAL)
        first_look += len(lines)
    column[0].set_ylim(bottom=0)
    if summary["contrasts"]:
        column[-1].axhline(0, color=style.MUTED, linewidth=0.7, zorder=0)
    room = (width - 0.7) / len(regions)
    crowded = max(style.text_width(region, SMALL) for region in regions) > 0.95 * room
    slant: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    column[-1].set_xticks(range(len(regions)), regions, **slant)
    column[-1].set_xlim(-0.4, len(regions) - 0.6)
    column[-1].set_xlabel("region", fontsize=NORMAL)
    return figure


def _draw_lines(axes: "Axes", lines: Mapping[str, Any], first_look: int, width: float) -> None:
    """The lines are moved a little apart, so that their intervals do not hide one another."""
    handles = []
    for index, estimates in enumerate(lines.values()):
        look = first_look + index
        colour = COLOURS[look % len(COLOURS)]
        shown = [(place, found) for place, found in enumerate(estimates) if found]
        places = np.array([place for place, _ in shown]) + 0.3 * ((index + 0.5) / len(lines) - 0.5)
        values = [[found[key] for key in ("mean", "low", "high")] for _, found in shown]
        mean, low, high = np.array(values, float).reshape(-1, 3).T
        handles += axes.plot(
            places,
            mean,
            color=colour,
            marker=style.MARKERS[look % len(style.MARKERS)],
            linestyle=_DASHES[index % len(_DASHES)],
            linewidth=1,
            markersize=3.4,
        )
        axes.vlines(places, low, high, color=colour, linewidth=0.7)
    # A leading space keeps matplotlib from hiding a name that starts with an underscore.
    labels = [" " + style.wrap(name, width - 1.2, SMALL) for name in lines]
    widest = max(style.text_width(label, SMALL) for label in labels)
    axes.legend(
        handles,
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=max(1, int((width - 0.6) / (widest + 0.5))),
        fontsize=SMALL,
        borderaxespad=0,
        labelspacing=0.3,
        columnspacing=1,
    )
    axes.tick_params(labelsize=SMALL)
    axes.grid(axis="y", color="#E8E8E8", linewidth=0.6)
