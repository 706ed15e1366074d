"""The tables and line charts of the analyses that set a probe beside its controls."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from probes.figures.style import figure_files
from probes.metrics.compare import compare, interval
from probes.metrics.items import by_paradigm, paradigms_of
from probes.metrics.names import display_name, format_score
from probes.metrics.statistic import Statistic
from probes.pipeline.evaluate import Evaluation
from probes.report import plot
from probes.report.blocks import Cell, Chart, Table, sampled_words
from probes.report.comparison import shown
from probes.report.contrasts import names, naming_keys, probe_table, score_cell, seed_groups
from probes.report.paired import corrected
from probes.report.runs import (
    SEEDS,
    Estimate,
    Run,
    estimate,
    experiments,
    group_by,
    seed_statistics,
)
from probes.runs.results import PROVENANCE_NOTES

Line = Mapping[float, Estimate | None]
Panels = Mapping[str, Mapping[str, Line]]  # by title, and then by the line's name

LABELS = {
    "intact": "Intact",
    "erased": "Probe",
    "swapped": "Probe",
    "steered": "Probe",
    "context": "Probe, last word left alone",
    "full": "Whole vector",
    "native": "Top neurons",
    "random": "Random",
    "order": "Word order",
    "rotated": "Top rotated axes",
}
# The controls are broken lines, as baselines are elsewhere.
_DASHED = plot.solid(2, 2) | {"linestyle": "--"}
_GREY = plot.solid(0, 3) | {"color": plot.GREY}
_LOOKS = {
    "random": plot.solid(1, 1) | {"linestyle": ":"},
    "order": _DASHED,
    "rotated": _DASHED,
    "intact": _GREY,
    "full": _GREY,
    "context": _GREY,
}
_PANELS_A_CHART = 3
_GENERATED = ("agreement", "ambiguities")


def key_of(run: Run, metric: str) -> str:
    """From "nll" to "test/nll". These analyses score one split."""
    return f"{next(iter(run.results.data.units))}/{metric}"


def cell(seeds: Sequence[Run], metric: str) -> Cell:
    """A metric's mean over these seeds, with its interval."""
    return score_cell(seeds, key_of(seeds[0], metric))


def ordered(runs: Sequence[Run]) -> list[list[Run]]:
    """The runs in a table's order, grouped where they differ only in a seed."""
    keys = ("model", "probe", "analysis.suite", "layer", "rank")

    def order(run: Run) -> list[tuple[bool, Any]]:
        return [(run[key] is not None, run[key]) for key in keys]  # with no probe, no layer

    return seed_groups(sorted(runs, key=order))


def suites_of(runs: Sequence[Run]) -> str:
    """A sentence that says which items these runs were scored on."""

    def name(run: Run) -> str:
        suite = shown(run["analysis.suite"])
        count = run.results.counts[key_of(run, "items")]
        return f"{suite} ({count:,} {'synthetic ' if suite in _GENERATED else ''}items)"

    return f"Scored on {', '.join(sorted(set(map(name, runs))))}."


def intervals_note(runs: Sequence[Run], metric: str) -> str:
    """A sentence that says what the intervals of a score on the suite cover."""
    kinds = set()
    for seeds in seed_groups(runs):
        sources = seeds[0].results.sampled.get(key_of(seeds[0], metric), ["item"])
        kinds.add(sampled_words([*sources, "seed"] if len(seeds) > 1 else sources))
    return f"With 95% intervals over {'; or '.join(sorted(kinds))}."


def point(score: Statistic | float | None) -> Estimate | None:
    """One run's score as a point of a line, or None if it is undefined."""
    value = score.value() if isinstance(score, Statistic) else score
    if value is None:
        return None
    return Estimate(value, interval(score) if isinstance(score, Statistic) else None, None, 1)


def line_of(points: Mapping[float, tuple[Sequence[Run], str]]) -> Line:
    """From the seeds and the metric at each x."""
    return {x: estimate(seeds, key_of(seeds[0], metric)) for x, (seeds, metric) in points.items()}


def line_charts(name: str, caption: str, panels: Panels, x: str, key: str) -> Iterator[Chart]:
    """A line for each condition, in the measure of `key`, such as "test/pair_acc"."""

    def line(condition: str, points: Line) -> plot.Line:
        known = {place: score for place, score in sorted(points.items()) if score}
        return plot.Line(LABELS[condition], known, _LOOKS.get(condition, plot.solid(0, 0)))

    axis = plot.Axis(x, log=x not in ("layer", "dose"))
    drawn = [
        plot.Panel(key, [line(condition, points) for condition, points in lines.items()], title)
        for title, lines in panels.items()
    ]
    for part, start in enumerate(range(0, len(drawn), _PANELS_A_CHART), 1):
        suffix = f"_part{part}" if part > 1 else ""
        yield plot.chart(name + suffix, caption, axis, drawn[start : start + _PANELS_A_CHART], "")


def run_figure(
    evaluation: Evaluation, name: str, lines: Mapping[str, Line], x: str, key: str
) -> dict[str, str | bytes]:
    """One run's own chart, which W&B gets too."""
    if not evaluation.experiment.figures:
        return {}
    (chart,) = line_charts(name, "", {"": lines}, x, key)
    caption = PROVENANCE_NOTES.get(evaluation.setup.corpus.provenance, "")
    return dict(figure_files(name, chart.draw, caption))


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
    runs: Sequence[Run], name: str, y: str, measure: str, metrics: Mapping[str, str]
) -> Iterator[Chart]:
    """`metrics`, by condition, over layers and over ranks, wherever there are several."""
    for axis in ("layer", "rank"):
        alike = experiments(runs, axis, *SEEDS)
        sweeps = [group for group in alike if len({run[axis] for run in group}) > 1]
        panels = {
            title: _sweep_lines(sweep, axis, metrics)
            for title, sweep in titled(sweeps, [axis]).items()
        }
        has_points = any(any(line.values()) for lines in panels.values() for line in lines.values())
        if has_points:
            caption = f"{y} by {axis}, with 95% intervals."
            key = key_of(runs[0], measure)
            yield from line_charts(f"{name}_by_{axis}", caption, panels, axis, key)


def _sweep_lines(runs: Sequence[Run], axis: str, metrics: Mapping[str, str]) -> dict[str, Line]:
    by_place = group_by(runs, lambda run: float(run[axis]))
    return {
        condition: line_of({place: (seeds, metric) for place, seeds in by_place.items()})
        for condition, metric in metrics.items()
    }


def breakdown_table(
    runs: Sequence[Run], name: str, caption: str, metric: str, columns: Mapping[str, str]
) -> Table:
    """A row for each stratum, such as a phenomenon. `columns` gives each breakdown its heading."""

    def strata(run: Run, breakdown: str) -> dict[str, dict[str, float]]:
        return run.results.breakdowns[key_of(run, breakdown)]

    def rows(seeds: Sequence[Run]) -> Iterator[list[str | Cell]]:
        for stratum, first in strata(seeds[0], next(iter(columns))).items():
            row: list[str | Cell] = [stratum, Cell(f"{first['count']:,.0f}")]
            for breakdown in columns:
                mean = np.mean([strata(run, breakdown)[stratum]["score"] for run in seeds])
                row.append(Cell(format_score(metric, float(mean))))
            yield row

    probes = [(seeds[0], list(rows(seeds))) for seeds in ordered(runs)]
    return probe_table(name, caption, ["", "Items", *columns.values()], probes)


def paradigm_table(
    runs: Sequence[Run], name: str, metric: str, controls: Sequence[str]
) -> list[Table]:
    """The probe against each control within each paradigm, corrected for their number."""
    probes = []
    for seeds in ordered(runs):
        keys = [key_of(seeds[0], f"{metric}_vs_{control}") for control in controls]
        statistics = [seed_statistics(seeds, key) for key in keys]
        if all(statistics):  # an earlier version did not store them
            probes.append((seeds[0], _paradigm_rows(statistics, metric)))
    if not probes:
        return []
    header = ["Paradigm", "Items"]
    for control in controls:
        label = LABELS[control].lower()
        header += [f"Probe less {label}", f"Holm p ({label})"]
    caption = (
        f"{display_name(metric)} by paradigm. The 95% intervals cover a paradigm's items, the "
        "random draws and any seeds. Holm p is corrected for the number of paradigms, and a "
        "difference is bold if that is under 0.05; intervals are not corrected."
    )
    return [probe_table(name, caption, header, probes)]


def _paradigm_rows(
    differences: Sequence[Sequence[Statistic]], metric: str
) -> list[list[str | Cell]]:
    """`differences` holds each seed's difference from each control."""
    sizes = Counter(np.asarray(paradigms_of(differences[0][0])).tolist())
    rows: dict[str, list[str | Cell]] = {
        paradigm: [paradigm, Cell(f"{size:,}")] for paradigm, size in sizes.items()
    }
    for seeds in differences:
        parts = [by_paradigm(seed) for seed in seeds]
        tests = corrected({name: compare([part[name] for part in parts]) for name in sizes})
        for paradigm, row in rows.items():
            if paradigm in tests:
                difference, _, p_holm = tests[paradigm].cells(metric)
                row += [difference, p_holm]
            else:
                row += [Cell("n/a"), Cell("n/a")]
    return list(rows.values())
