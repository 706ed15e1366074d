"""The tables and line charts of the analyses that set a probe beside its controls."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from textwrap import wrap
from typing import TYPE_CHECKING

import numpy as np

from probes.figures.style import COLOURS, new_figure, render, shorten
from probes.metrics.bootstrap import Interval, interval
from probes.metrics.names import format_score, is_share
from probes.metrics.statistic import Statistic
from probes.pipeline.evaluate import Evaluation
from probes.report.blocks import Cell, Chart, Table
from probes.report.comparison import shown
from probes.report.contrasts import names, naming_keys, probe_table, score_cell, seed_groups
from probes.report.runs import Run, estimate, group_by, same_except
from probes.runs.results import PROVENANCE_NOTES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Line = Mapping[float, tuple[float | None, Interval | None]]  # a score and its interval at each x
Panels = Mapping[str, Mapping[str, Line]]  # by title, and then by the line's name

LABELS = {
    **{"erased": "Probe", "swapped": "Probe", "native": "Top neurons"},
    **{"random": "Random", "order": "Word order", "rotated": "Top rotated axes"},
    **{"intact": "Intact", "full": "Whole vector"},
}
_COLOURS = {"random": COLOURS[1], "order": COLOURS[2], "rotated": COLOURS[2]}
_COLOURS |= {"intact": "#555555", "full": "#555555"}


def key_of(run: Run, metric: str) -> str:
    """These analyses score one split."""
    return f"{next(iter(run.results.data.units))}/{metric}"


def cell(seeds: Sequence[Run], metric: str) -> Cell:
    return score_cell(seeds, key_of(seeds[0], metric))


def ordered(runs: Sequence[Run]) -> list[list[Run]]:
    """Grouped by seed."""
    keys = ("model", "probe", "analysis.suite", "layer", "rank")
    return seed_groups(sorted(runs, key=lambda run: [run[key] for key in keys]))


def suites_of(runs: Sequence[Run]) -> str:
    """A sentence that says which items these runs were scored on."""

    def name(run: Run) -> str:
        suite = shown(run["analysis.suite"])
        count = run.results.counts[key_of(run, "items")]
        return f"{suite} ({count:,} {'synthetic ' if suite == 'agreement' else ''}items)"

    return f"Scored on {', '.join(sorted(set(map(name, runs))))}."


def point(score: Statistic | float | None) -> tuple[float | None, Interval | None]:
    return (score.value(), interval(score)) if isinstance(score, Statistic) else (score, None)


def line_of(points: Mapping[float, tuple[Sequence[Run], str]]) -> Line:
    """From the seeds and the metric at each x."""
    found = {x: estimate(seeds, key_of(seeds[0], metric)) for x, (seeds, metric) in points.items()}
    return {x: (e.mean, e.interval) for x, e in found.items() if e}


def draw_lines(panels: Panels, x: str, y: str, metric: str) -> "Figure":
    """A line for each condition, with its 95% intervals."""
    columns, scale = min(3, len(panels)), 100 if is_share(metric) else 1
    rows = -(-len(panels) // columns)
    figure = new_figure(max(5.2, 3.6 * columns), 0.5 + 2.9 * rows)
    for index, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, index)
        ticks = sorted({at for line in lines.values() for at in line})
        # Ranks and sizes grow by factors, so they stand at equal steps.
        places = dict(
            zip(ticks, ticks if x in ("layer", "dose") else range(len(ticks)), strict=True)
        )
        step = 0.015 * (np.ptp(list(places.values())) or 1)
        for offset, (name, line) in enumerate(lines.items()):
            known = {at: line[at] for at in sorted(line) if line[at][0] is not None}
            across = np.array([places[at] for at in known]) + step * (offset - len(lines) / 2 + 0.5)
            scores = np.array([(y, *(ends or (y, y))) for y, ends in known.values()], float)
            middle, low, high = scale * scores.reshape(-1, 3).T
            colour = _COLOURS.get(name, COLOURS[0])
            axes.plot(across, middle, "o-", color=colour, markersize=4, label=LABELS[name])
            axes.vlines(across, low, high, color=colour, linewidth=1)
        axes.set_xticks(list(places.values()), [f"{tick:g}" for tick in ticks])
        axes.set(title="\n".join(wrap(shorten(title, 120), 40)), xlabel=x, ylabel=y)
        axes.grid(axis="y", alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def run_figure(
    evaluation: Evaluation, name: str, lines: Mapping[str, Line], *axes: str
) -> dict[str, str | bytes]:
    """One run's own chart, which W&B gets too."""
    if not evaluation.experiment.figures:
        return {}
    title = "{probe} probe, {model} layer {layer}, rank {rank}".format(
        **evaluation.experiment.names()
    )
    caption = PROVENANCE_NOTES.get(evaluation.setup.corpus.provenance, "")
    image = render(partial(draw_lines, {title: lines}, *axes), caption=caption)["png"]
    return {f"figures/{name}.png": image}


def titled(
    groups: Sequence[Sequence[Run]], ignored: Sequence[str] = ()
) -> dict[str, Sequence[Run]]:
    """Each group of runs under a title that tells it from the others."""
    keys = naming_keys([group[0] for group in groups], ignored)

    def title(run: Run) -> str:
        texts = zip(keys, names(run, keys), strict=True)
        plain = ("model", "probe", "dataset", "analysis.suite")
        return ", ".join(t if k in plain else f"{k.rpartition('.')[2]} {t}" for k, t in texts)

    return {title(group[0]): group for group in groups}


def sweep_charts(
    runs: Sequence[Run], name: str, y: str, metrics: Mapping[str, str]
) -> Iterator[Chart]:
    """`metrics`, by condition, over layers and over ranks, wherever there are several."""
    for axis in ("layer", "rank"):
        alike = group_by(runs, lambda run: same_except(run, axis, "seed", "analysis.seed"))  # noqa: B023
        swept = [group for group in alike.values() if len({run[axis] for run in group}) > 1]
        panels = {}
        for title, group in titled(swept, [axis]).items() if swept else ():
            at = group_by(group, lambda run: float(run[axis]))  # noqa: B023
            panels[title] = {
                condition: line_of({x: (seeds, metric) for x, seeds in at.items()})
                for condition, metric in metrics.items()
            }
        if any(line for lines in panels.values() for line in lines.values()):
            draw = partial(draw_lines, panels, axis, y, next(iter(metrics.values())))
            yield Chart(f"{name}_by_{axis}", f"{y} by {axis}, with 95% intervals.", draw)


def breakdown_table(
    runs: Sequence[Run], name: str, caption: str, metric: str, columns: Mapping[str, str]
) -> Table:
    """A row for each stratum, such as a phenomenon. `columns` gives each breakdown its heading."""

    def rows(seeds: Sequence[Run]) -> Iterator[list[str | Cell]]:
        found = [[r.results.breakdowns[key_of(r, key)] for r in seeds] for key in columns]
        for stratum, first in found[0][0].items():
            means = (float(np.mean([own[stratum]["score"] for own in each])) for each in found)
            scores = (Cell(format_score(metric, mean)) for mean in means)
            yield [stratum, Cell(f"{first['count']:,.0f}"), *scores]

    probes = [(seeds[0], list(rows(seeds))) for seeds in ordered(runs)]
    return probe_table(name, caption, ["", "Items", *columns.values()], probes)
