"""One model's targets side by side, and the best layer's score against model size."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np

from probes.figures.style import COLOURS, format_amount, new_figure, plain_log_ticks, shorten
from probes.report.blocks import Cell, Chart, Section, Table
from probes.report.comparison import (
    Best,
    across_models,
    best_layer,
    headline,
    reported_key,
    score_label,
    scored_fits,
    series_names,
)
from probes.report.runs import Estimate, Run, estimate, group_by, mean_score, same_except
from probes.report.training_axis import stage_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_FEWEST_LAYERS = 3
_CONTROL_STYLES = ("--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))

Points = dict[int, Estimate]  # by layer

_COLUMNS = 3


@dataclass(frozen=True)
class _Panel:
    name: str
    measure: str
    points: Points
    controls: dict[str, Points]


def targets_sections(runs: Sequence[Run]) -> list[Section]:
    fits = scored_fits(runs)
    stages = {run: stage_of(run) for run in fits}
    charts: list[Chart] = []
    for (model, revision), own in group_by(
        fits, lambda r: (r["model"], r["model.revision"])
    ).items():
        stage = stages[own[0]]
        if stage and any(
            s and s.family == stage.family and s.step > stage.step for s in stages.values()
        ):
            continue  # of a hundred checkpoints, only the last is drawn
        if panels := _panels(own):
            name = f"{model} {revision or ''}".strip()
            caption = f"The targets in {name}, layer by layer, with 95% intervals and controls."
            suffix = f"-{len(charts) + 1}" if charts else ""
            charts.append(Chart(f"targets{suffix}", caption, partial(_draw, panels), name))
    return [Section("Targets side by side", charts)] if charts else []


def _panels(runs: Sequence[Run]) -> list[_Panel]:
    """One for each target's fullest layer sweeps, if there is more than one target."""
    swept = _fullest_sweeps([run for run in runs if run["control"] == "none"])
    if len({some[0]["target"] for some in swept}) < 2:
        return []
    panels = []
    for name, some in zip(series_names([some[0] for some in swept]), swept, strict=True):
        key = same_except(some[0], "control", "layer", "seed")
        others = [r for r in runs if same_except(r, "control", "layer", "seed") == key]
        by_control = group_by((r for r in others if r["control"] != "none"), lambda r: r["control"])
        controls = {control: _points(each) for control, each in sorted(by_control.items())}
        panels.append(_Panel(name, score_label(some[0]), _points(some), controls))
    return sorted(panels, key=lambda panel: panel.name)


def _fullest_sweeps(runs: Sequence[Run]) -> list[list[Run]]:
    """The sweeps that have a score, and as many layers as any other of their target."""
    sweeps = group_by(runs, lambda run: same_except(run, "layer", "seed")).values()
    layers = [group_by(sweep, lambda run: run["layer"]).values() for sweep in sweeps]
    needed: dict[str, int] = {}
    for sweep, own in zip(sweeps, layers, strict=True):
        target = sweep[0]["target"]
        needed[target] = max(len(own), needed.get(target, _FEWEST_LAYERS))
    return [
        sweep
        for sweep, own in zip(sweeps, layers, strict=True)
        if len(own) == needed[sweep[0]["target"]]
        and any(mean_score(seeds, reported_key(sweep[0])) is not None for seeds in own)
    ]


def _points(runs: Sequence[Run]) -> Points:
    layers = sorted(group_by(runs, lambda run: run["layer"]).items())
    return {n: score for n, seeds in layers if (score := estimate(seeds, reported_key(runs[0])))}


def _draw(panels: Sequence[_Panel]) -> "Figure":
    from matplotlib.ticker import MaxNLocator

    columns = min(len(panels) + 1, 2 if len(panels) == 3 else 3)
    rows = -(-(len(panels) + 1) // columns)
    figure = new_figure(3.9 * columns, 3.3 * rows)
    together = figure.add_subplot(rows, columns, 1)
    together.set(title="Together, each in its own measure", ylabel="Score")
    controls = sorted({name for panel in panels for name in panel.controls})
    for index, panel in enumerate(panels):
        colour = COLOURS[index % len(COLOURS)]
        layers, scores = list(panel.points), np.array([p.mean for p in panel.points.values()])
        label = shorten(panel.name.split(",")[0])
        together.plot(layers, scores, "o-", color=colour, markersize=3, label=label)
        axes = figure.add_subplot(rows, columns, index + 2)
        axes.plot(layers, scores, "o-", color=colour, markersize=3)
        bounds = np.array([p.interval or (p.mean, p.mean) for p in panel.points.values()])
        axes.fill_between(layers, *bounds.T, color=colour, alpha=0.15, linewidth=0)
        for name, points in panel.controls.items():
            style = _CONTROL_STYLES[controls.index(name) % len(_CONTROL_STYLES)]
            _draw_control(axes, name, points, style)
        axes.set(title=fill(shorten(panel.name, 160), 42), ylabel=panel.measure)
    for axes in figure.axes:
        axes.set_xlabel("Layer")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if axes.get_legend_handles_labels()[0]:
            axes.legend(
                fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=3, columnspacing=1
            )
    return figure


def _draw_control(axes: Any, name: str, points: Points, style: Any) -> None:
    """A control that was run at one layer is a level line."""
    scores = [point.mean for point in points.values()]
    look = {"color": "#555555", "linestyle": style, "linewidth": 1.1}
    if len(points) == 1:
        layer = next(iter(points))
        axes.axhline(scores[0], label=f"{name} (layer {layer})" if layer else name, **look)
    elif points:
        axes.plot(list(points), scores, label=name, **look)


def model_size_sections(runs: Sequence[Run]) -> list[Section]:
    sized = [run for run in scored_fits(runs) if run.results.parameters]
    groups = [_by_size(some) for _, some in sorted(group_by(sized, across_models).items())]
    series = [points for points in groups if len(set(map(_size, points))) > 1]
    if not series:
        return []
    named = dict(zip(series_names([points[0].runs[0] for points in series]), series, strict=True))
    rows: list[list[str | Cell]] = []
    for name, points in named.items():
        for best in points:
            run = best.runs[0]
            score = best.score.cell(headline(best.runs))
            size = format_amount(_size(best))
            rows.append([name, _model(best), score_label(run), size, str(best.layer), score])
    header = ["Target", "Model", "Measure", "Parameters", "Layer", "Score"]
    caption = "Each model's best layer, chosen on dev, against its size."
    blocks: list[str | Table | Chart] = [
        "Models differ in their data and objective as well as in size, unless they are one family.",
        Chart("model-size", caption, partial(_draw_sizes, named)),
        Table("model-size", caption, header, rows, text_columns=3),
    ]
    return [Section("Model size", blocks)]


def _by_size(runs: Sequence[Run]) -> list[Best]:
    """One point for each model; of several checkpoints, the last."""
    stages = {run: stage_of(run) for run in runs}
    last: dict[str, float] = {}
    for stage in filter(None, stages.values()):
        last[stage.family] = max(stage.step, last.get(stage.family, 0))
    final = [run for run, stage in stages.items() if not stage or stage.step == last[stage.family]]
    models = group_by(final, _model_settings).values()
    return sorted(filter(None, map(best_layer, models)), key=_size)


def _model_settings(run: Run) -> str:
    return json.dumps({k: v for k, v in run.settings.items() if k.startswith("model")})


def _size(best: Best) -> int:
    return best.runs[0].results.parameters or 0


def _model(best: Best) -> str:
    run = best.runs[0]
    name = str(run["model"]).rpartition("/")[2]
    return f"{name} {run['model.revision']}" if run["model.revision"] else name


def _draw_sizes(series: dict[str, list[Best]]) -> "Figure":
    columns, rows = min(len(series), _COLUMNS), -(-len(series) // _COLUMNS)
    figure = new_figure(0.6 + 3.8 * columns, 3.4 * rows)
    for index, (name, points) in enumerate(series.items()):
        axes, colour = figure.add_subplot(rows, columns, index + 1), COLOURS[index % len(COLOURS)]
        for best in points:
            place = _size(best), best.score.mean
            axes.plot(*place, "o", color=colour)
            if best.score.interval:
                axes.vlines(place[0], *best.score.interval, color=colour, linewidth=1)
            label = shorten(_model(best))
            axes.annotate(label, place, xytext=(4, 4), textcoords="offset points", fontsize=7.5)
        limits = _size(points[0]) / 1.5, _size(points[-1]) * 2.5
        axes.set(xscale="log", xlim=limits, xlabel="Parameters", title=fill(shorten(name, 160), 42))
        axes.set_ylabel(score_label(points[0].runs[0]))
        axes.margins(y=0.12)
        plain_log_ticks(axes, *limits)
    return figure
