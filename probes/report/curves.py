"""Scores against layer, rank and any other swept number, with bands and baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from probes.figures.style import COLOURS
from probes.metrics.names import display_name
from probes.report.blocks import Chart, Section
from probes.report.comparison import AXES, Series, applies, shown_split, varying_keys
from probes.report.groups import Group
from probes.report.plot import GREY, Axis, Line, Panel, chart, line_of
from probes.report.runs import Run, estimate, group_by, same_except
from probes.report.table import RunTable

MOST_PARTS = 6


@dataclass(frozen=True)
class Curve:
    series: Series
    points: dict[float | None, list[Run]]  # the seeds at each value; a level has them at None

    @property
    def run(self) -> Run:
        return next(iter(self.points.values()))[0]


def curves_sections(runs: RunTable) -> Iterator[Section]:
    options, drawn = runs[0].options, set()
    for group in runs.groups:
        swept = [key for key in varying_keys(group.runs) if key not in AXES]
        keys = options.axis or filter(options.draws, ("layer", "rank", *swept))
        found = {key: own for key in keys if (own := list(_charts(group, key)))}
        drawn |= set(found)
        if found:
            yield Section(f"Curves: {group.title}", [b for own in found.values() for b in own])
    if flat := [key for key in options.axis if key not in (*drawn, "parameters", "step")]:
        problem = f"There is no curve along {', '.join(flat)}: no two runs differ in that alone."
        yield Section("Curves", [], [problem])


def _charts(group: Group, key: str) -> Iterator[Chart | str]:
    """A figure for each metric. That of the first has no metric in its name."""
    curves, split, name = _curves(group, key), shown_split(group.runs, "dev"), key.split(".")[-1]
    taken = {run for curve in curves for seeds in curve.points.values() for run in seeds}
    baselines = [curve for curve in curves if curve.series.is_baseline]
    levels = (s for s in group.series if s.is_baseline and taken.isdisjoint(s.runs))
    baselines += [Curve(series, {None: series.best()}) for series in levels]
    parts = _parts([curve for curve in curves if not curve.series.is_baseline])
    parts = parts or ([[]] if curves else [])
    for number, part in enumerate(parts[:MOST_PARTS], 1):
        models = {curve.run["model"] for curve in part or baselines}
        own = [b for b in baselines if b.run["model"] in models or not applies(b.run, "model")]
        swept = [curve for curve in part + own if None not in curve.points]
        places = sorted({x for curve in swept for x in curve.points if x})
        axis = Axis(name, key != "layer" and bool(places) and places[-1] >= 8 * places[0])
        fixed = {a: {c.run[a] for c in swept} for a in ("layer", "rank") if a != key}
        named = [a for a, values in fixed.items() if len(values) > 1]
        setting = "".join(f", {a} {min(values)}" for a, values in fixed.items() if a not in named)
        held = {k for c in swept for k, v in c.run.results.metrics.items() if v is not None}
        metrics = [metric for metric in group.metrics() if f"{split}/{metric}" in held]
        if not group.runs[0].options.metrics:
            metrics.sort(key=lambda metric: metric not in {c.series.primary for c in swept})
        for metric in metrics:
            lines = [_line(curve, f"{split}/{metric}", key, named) for curve in part + own]
            if level := estimate([swept[0].run], f"{split}/right_branching_{metric}"):
                look = {"color": GREY, "linestyle": (0, (7, 2, 2, 2)), "linewidth": 1}
                lines.append(Line("right-branching", {None: level}, look))
            caption = (
                f"{display_name(metric)} on {split} against {name.replace('_', ' ')}{setting}. "
                "Bands are 95% bootstrap intervals of the mean over seeds. Broken lines are "
                "baselines, and a level one is at its best layer and rank."
            )
            suffix = f"_part{number}" * (number > 1) + f"_{metric}" * (metric != metrics[0])
            panels = [Panel(f"{split}/{metric}", lines)]
            yield chart(f"{name}_curves{group.key}{suffix}", caption, axis, panels, group.footnote)
    if left := sum(map(len, parts[MOST_PARTS:])):
        yield f"{left} more curves are not drawn. See runs.csv, or choose fewer runs."


def _parts(curves: list[Curve]) -> list[list[Curve]]:
    """No more than there are colours. Several models are split by probe, so that they meet."""
    size, sets = len(COLOURS), [curves]
    if len(curves) > size and len({curve.run["model"] for curve in curves}) > 2:
        variants = dict.fromkeys(curve.series.variant for curve in curves)
        sets = [[curve for curve in curves if curve.series.variant == v] for v in variants]
    return [some[start : start + size] for some in sets for start in range(0, len(some), size)]


def _curves(group: Group, key: str) -> list[Curve]:
    """For each probe and model, its longest curve along `key`; of equals, the best on dev."""
    series_of = {run: series for series in group.series for run in series.runs}
    runs = [run for run in group.runs if type(run[key]) in (int, float) and applies(run, key)]
    free = [axis for axis in AXES if axis not in group.runs[0].options.group]
    found = []
    for family in group_by(runs, lambda run: same_except(run, key, *free)).values():
        series = series_of[family[0]]
        lines = group_by(family, lambda run: same_except(run, key, "seed")).values()
        options = [dict(sorted(group_by(line, lambda run: run[key]).items())) for line in lines]
        points = max(options, key=lambda p: (len(p), max(map(series.dev_score, p.values()))))
        found.append(Curve(series, points))
    # A model that was fitted at one value only is a lone point beside the others' curves.
    models = {curve.run["model"] for curve in found if len(curve.points) > 1}
    lone = [
        c for c in found if models and c.run["model"] not in models and not c.series.is_baseline
    ]
    return [curve for curve in found if len(curve.points) > 1 or curve in lone]


def _line(curve: Curve, score: str, key: str, named: Sequence[str]) -> Line:
    series, own = curve.series, f"{key.removeprefix('probe.')}="
    parts = list(series.parts)
    if None not in curve.points:
        parts = [part for part in parts if not part.startswith(own)]
        named = [a for a in named if applies(curve.run, a) and a not in curve.run.options.group]
        parts += [f"{axis} {curve.run[axis]}" for axis in named]
    points = {x: found for x, seeds in curve.points.items() if (found := estimate(seeds, score))}
    return line_of(series, points, ", ".join(parts))
