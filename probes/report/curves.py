"""Scores against layer, rank and any other swept number, with bands and baselines."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from probes.figures.style import COLOURS, new_figure, shorten
from probes.metrics.names import display_name, is_share
from probes.report.blocks import Chart, Section
from probes.report.comparison import AXES, Group, Series, groups, varying_keys
from probes.report.runs import Run, estimate, group_by, mean_score, same_except

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


MOST_PANELS, MOST_LEVELS, MOST_CHARTS = 6, 8, 6
_DASHES = (":", "--", "-.", (0, (5, 1)), (0, (3, 1, 1, 1, 1, 1)), (0, (1, 3)), (0, (8, 3)), ":")


@dataclass(frozen=True)
class Curve:
    name: str
    points: dict[float, list[Run]]  # the seeds at each value


def curves_sections(runs: Sequence[Run]) -> Iterator[Section]:
    for group in groups(runs):
        numeric = [
            key
            for key in varying_keys(group.runs)
            if key not in AXES and any(type(run[key]) in (int, float) for run in group.runs)
        ]
        blocks = [b for key in ("layer", "rank", *numeric) for b in _charts(group, key)]
        if blocks:
            yield Section(f"Curves: {group.title}", blocks)


def _charts(group: Group, key: str) -> Iterator[Chart | str]:
    curves = _curves(group, key)
    drawn = {run for curve in curves for seeds in curve.points.values() for run in seeds}
    levels = [s for s in group.series if s.is_baseline and drawn.isdisjoint(s.runs)][:MOST_LEVELS]
    metrics = [m for m in group.metrics() if any(r.metric(f"dev/{m}") is not None for r in drawn)]
    if "las" in metrics:
        metrics = [metric for metric in metrics if metric != "dspr"]
    name, size = key.rpartition(".")[2], len(COLOURS)
    caption = (
        f"Dev scores against {name.replace('_', ' ')}. Bands are 95% bootstrap intervals of the "
        "mean over seeds, and broken lines are baselines."
    )
    for part, start in enumerate(range(0, min(len(curves), size * MOST_CHARTS), size)):
        draw = partial(_draw, curves[start : start + size], levels, metrics[:MOST_PANELS], name)
        suffix = f"_part{part + 1}" if part else ""
        yield Chart(f"{name}_curves{group.key}{suffix}", caption, draw, group.footnote)
    if len(curves) > size * MOST_CHARTS:
        yield f"{len(curves) - size * MOST_CHARTS} more curves are not drawn; see runs.csv."


def _curves(group: Group, key: str) -> list[Curve]:
    """For each probe and model, its longest curve along `key`; of equals, the best on dev."""
    series_of = {run: series for series in group.series for run in series.runs}
    runs = [run for run in group.runs if type(run[key]) in (int, float)]
    curves = []
    for family in group_by(runs, lambda run: same_except(run, key, *AXES)).values():
        series = series_of[family[0]]
        lines = group_by(family, lambda run: same_except(run, key, "seed")).values()
        options = [dict(sorted(group_by(line, lambda run: run[key]).items())) for line in lines]
        points = max(options, key=lambda p: (len(p), max(map(series.dev_score, p.values()))))
        if len(points) > 1:
            run = next(iter(points.values()))[0]
            own = f"{key.removeprefix('probe.')}="
            parts = [part for part in series.name.split(", ") if not part.startswith(own)]
            parts += [f"{axis} {run[axis]}" for axis in ("layer", "rank") if axis != key]
            curves.append(Curve(", ".join(parts), points))
    return curves


def _draw(curves: list[Curve], levels: list[Series], metrics: list[str], key: str) -> "Figure":
    columns = max(1, len(metrics) if len(metrics) <= 3 else math.ceil(len(metrics) / 2))
    rows = max(1, math.ceil(len(metrics) / columns))
    figure = new_figure(max(6, 3.4 * columns), 2.6 * rows + 0.8)
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes, metric in zip(panels, metrics, strict=False):
        scale = 100 if is_share(metric) else 1
        for curve, colour in zip(curves, COLOURS, strict=False):
            _draw_curve(axes, curve, metric, scale, colour)
        spare = (*COLOURS[len(curves) :], *["#666666"] * MOST_LEVELS)
        for series, dashes, colour in zip(levels, _DASHES, spare, strict=False):
            if (level := mean_score(series.best(), f"dev/{metric}")) is not None:
                label = shorten(series.name, 40)
                axes.axhline(scale * level, color=colour, linestyle=dashes, lw=1.2, label=label)
        any_fit = next(iter(curves[0].points.values()))
        if (level := mean_score(any_fit, f"dev/right_branching_{metric}")) is not None:
            axes.axhline(scale * level, color="#666666", ls="--", lw=1.2, label="right-branching")
        _label_axis(axes, sorted({x for curve in curves for x in curve.points}), key)
        axes.set_title(display_name(metric))
        axes.grid(axis="y", color="#EEEEEE")
    for axes in panels[len(metrics) :]:
        axes.remove()
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), lines.keys(), loc="outside upper center", ncols=max(2, columns))
    return figure


def _draw_curve(axes: "Axes", curve: Curve, metric: str, scale: int, colour: str) -> None:
    found = {x: e for x, seeds in curve.points.items() if (e := estimate(seeds, f"dev/{metric}"))}
    if not found:
        return
    means = [scale * e.mean for e in found.values()]
    axes.plot(list(found), means, "o-", color=colour, markersize=3, label=shorten(curve.name, 64))
    bands = [[scale * end for end in e.interval or (e.mean, e.mean)] for e in found.values()]
    low, high = zip(*bands, strict=True)
    axes.fill_between(list(found), low, high, color=colour, alpha=0.2, linewidth=0)


def _label_axis(axes: "Axes", values: list[float], key: str) -> None:
    positive = [value for value in values if value > 0]
    if key != "layer" and positive and positive[-1] >= 8 * positive[0]:
        if values[0] > 0:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=positive[0])
    ticks = values[:: math.ceil(len(values) / 13)]
    axes.set_xticks(ticks, [f"{value:g}" for value in ticks])
    axes.minorticks_off()
    axes.set_xlabel(key.replace("_", " "))
