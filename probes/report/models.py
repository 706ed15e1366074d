"""One model's targets side by side, and the best layer's score against model size."""

import json
from collections.abc import Sequence

from probes.figures.style import format_amount
from probes.report.blocks import Cell, Chart, Section, Table
from probes.report.comparison import (
    Best,
    across_models,
    applies,
    best_layer,
    headline,
    reported_key,
    scored_fits,
    series_names,
    shown,
)
from probes.report.plot import Axis, Line, Panel, chart, look_of, measure
from probes.report.runs import Run, estimate, group_by, mean_score, same_except
from probes.report.training_axis import stage_of
from probes.runs.results import PROVENANCE_NOTES

_FEWEST_LAYERS = 3


def targets_sections(runs: Sequence[Run]) -> list[Section]:
    fits = scored_fits(runs) if runs[0].options.draws("layer") else []
    stages = {run: stage_of(run) for run in fits}
    charts: list[Chart] = []
    for name, own in group_by(fits, _model).items():
        stage = stages[own[0]]
        if stage and any(
            s and s.family == stage.family and s.step > stage.step for s in stages.values()
        ):
            continue  # of a hundred checkpoints, only the last is drawn
        if panels := _panels(own):
            caption = f"The targets in {name}, layer by layer, with 95% intervals and baselines."
            suffix = f"-{len(charts) + 1}" if charts else ""
            charts.append(chart(f"targets{suffix}", caption, Axis("layer"), panels, _footnote(own)))
    return [Section("Targets side by side", charts)] if charts else []


def _panels(runs: Sequence[Run]) -> list[Panel]:
    """One for each target's fullest layer sweeps, if there is more than one target."""
    swept = _fullest_sweeps([run for run in runs if run["control"] == "none"])
    if len({some[0]["target"] for some in swept}) < 2:
        return []
    panels = []
    for name, some in zip(series_names([some[0] for some in swept]), swept, strict=True):
        key = same_except(some[0], "control", "layer", "seed")
        others = [r for r in runs if same_except(r, "control", "layer", "seed") == key]
        lines = [_line(own) for _, own in sorted(group_by(others, lambda r: r["control"]).items())]
        lines.sort(key=lambda line: "marker" not in line.look)
        panels.append(Panel(reported_key(some[0]), lines, name))
    return sorted(panels, key=lambda panel: panel.title)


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


def _line(runs: Sequence[Run]) -> Line:
    """A control that was run at one layer is a level line."""
    run, layers = runs[0], sorted(group_by(runs, lambda run: run["layer"]).items())
    name = _model(run) if run["control"] == "none" else run["control"]
    if len(layers) == 1:
        name += f" (layer {run['layer']})" if applies(run, "layer") else ""
        layers = [(None, layers[0][1])]
    points = {n: score for n, seeds in layers if (score := estimate(seeds, reported_key(run)))}
    return Line(name, points, look_of(run))


def _footnote(runs: Sequence[Run]) -> str:
    return " ".join(sorted({PROVENANCE_NOTES.get(run.provenance, "") for run in runs})).strip()


def model_size_sections(runs: Sequence[Run]) -> list[Section]:
    if "parameters" not in runs[0].options.axis:
        return []
    sized = [run for run in scored_fits(runs) if run.results.parameters and applies(run, "model")]
    groups = [_by_size(some) for _, some in sorted(group_by(sized, across_models).items())]
    series = [points for points in groups if len(set(map(_size, points))) > 1]
    if not series:
        problem = "There is no curve along parameters: no probe was fitted on models of two sizes."
        return [Section("Model size", [], [problem])]
    rows: list[list[str | Cell]] = []
    panels = []
    for name, points in zip(series_names([own[0].runs[0] for own in series]), series, strict=True):
        key, lines = reported_key(points[0].runs[0]), []
        for best in points:
            run, size = best.runs[0], _size(best)
            facts: list[str | Cell] = [
                Cell(format_amount(size), numbers={"": size}),
                str(best.layer),
            ]
            score = best.score.cell(headline(best.runs))
            rows.append([name, _model(run), measure(reported_key(run)), *facts, score])
            look = look_of(run.with_names(control="none")) | {"linestyle": ""}
            lines.append(Line(_model(run), {size: best.score}, look))
        panels.append(Panel(key, lines, name))
    header = ["Target", "Model", "Measure", "Parameters", "Layer", "Score"]
    caption = "Each model's best layer, chosen on dev, against its size, with 95% intervals."
    blocks: list[str | Table | Chart] = [
        "Models differ in their data and objective as well as in size, unless they are one family.",
        chart("model-size", caption, Axis("parameters", log=True), panels, _footnote(sized)),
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


def _model(run: Run) -> str:
    return f"{shown(run['model'])} {run['model.revision'] or ''}".strip()
