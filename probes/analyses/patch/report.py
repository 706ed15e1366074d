"""The report's sections on runs of `analysis=patch`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from probes.analyses import charts
from probes.analyses.patch.figures import heat_maps, score_panels
from probes.analyses.patch.table import MAP, MapRow, read_map
from probes.metrics.compare import interval
from probes.metrics.items import by_paradigm
from probes.report.blocks import Cell, Chart, Section, Table, score_with_interval
from probes.report.contrasts import probe_table
from probes.report.runs import Run, seed_statistics
from probes.runs.results import is_intact

ABOUT = (
    "Two sentences differ in a cue. At one place in the model, one of them takes the other's "
    "vector within a subspace. The odds say how far that moves the prediction toward the other's "
    "continuation. A subspace's score is its best region's odds, averaged over its layers; the "
    "region is chosen on other pairs than it is scored on. Selectivity is the score less that of "
    "the same procedure with arbitrary continuations. The row source is the effect of reading the "
    "other sentence itself."
)
_COLUMNS = {
    "odds": "Odds",
    "selectivity": "Selectivity",
    "odds_vs_random": "Less random",
    "odds_vs_das": "Less DAS",
}
_BY_TASK = "Odds in nats, with 95% intervals over a task's pairs, any draws and any seeds."
_SHOWN_CHARTS = 6
_TASKS_A_CHART = 9


def sections(runs: Sequence[Run]) -> list[Section]:
    """The scores and the first figures, and folded away, each task's scores and the rest."""
    groups = charts.ordered(runs)
    figures = []
    warnings = []
    for number, (title, seeds) in enumerate(charts.titled(groups).items(), 1):
        of_run = list(_task_charts(title, seeds))
        if is_intact(seeds[0].folder, seeds[0].results, MAP):
            of_run += _maps(title, seeds)
        else:
            warnings.append(f"{seeds[0].folder / MAP} is missing or has changed, and is not drawn.")
        prefix = f"patch{number}_" if len(groups) > 1 else "patch_"
        figures += [replace(chart, name=prefix + chart.name) for chart in of_run]
    detail: list[Table | Chart] = [_by_paradigm(groups), *figures[_SHOWN_CHARTS:]]
    return [
        Section("Patches", [ABOUT, _scores(runs, groups), *figures[:_SHOWN_CHARTS]], warnings),
        Section("Patches by task", detail, folded=True),
    ]


def _subspaces(run: Run) -> list[str]:
    metrics = (key.rpartition("/")[2] for key in run.results.metrics)
    return [metric.removesuffix("_odds") for metric in metrics if metric.endswith("_odds")]


def _scores(runs: Sequence[Run], groups: Sequence[Sequence[Run]]) -> Table:
    """A row for each subspace, with the columns that some run has."""
    keys = [key for run in runs for key in run.results.metrics]
    endings = [ending for ending in _COLUMNS if any(key.endswith(ending) for key in keys)]

    def cell(seeds: Sequence[Run], metric: str) -> Cell:
        is_scored = charts.key_of(seeds[0], metric) in seeds[0].results.metrics
        return charts.cell(seeds, metric) if is_scored else Cell("")

    def rows(seeds: Sequence[Run]) -> list[list[str | Cell]]:
        return [
            [name, *(cell(seeds, f"{name}_{ending}") for ending in endings)]
            for name in _subspaces(seeds[0])
        ]

    caption = (
        f"{charts.suites_of(runs)} In nats. A saved probe is scored at its own layers only, and "
        f"so are the rivals in its differences. {charts.intervals_note(runs, 'random_odds')}"
    )
    header = ["Subspace", *(_COLUMNS[ending] for ending in endings)]
    return probe_table("patch", caption, header, [(seeds[0], rows(seeds)) for seeds in groups])


def _task_columns(groups: Sequence[Sequence[Run]]) -> dict[str, str]:
    """The heading of each subspace's odds, and of the selectivity of DAS."""
    columns = {}
    for name in dict.fromkeys(name for seeds in groups for name in _subspaces(seeds[0])):
        columns[f"{name}_odds"] = name
        if name.rpartition("_")[2] == "das" and "random" not in name:
            columns[f"{name}_selectivity"] = f"{name} selectivity"
    return columns


def _by_paradigm(groups: Sequence[Sequence[Run]]) -> Table:
    """A row for each task."""
    columns = _task_columns(groups)

    def rows(seeds: Sequence[Run]) -> list[list[str | Cell]]:
        cells = [_cells(seeds, metric) for metric in columns]
        return [[task, *(each.get(task, Cell("")) for each in cells)] for task in cells[0]]

    blocks = [(seeds[0], rows(seeds)) for seeds in groups]
    return probe_table("patch_by_paradigm", _BY_TASK, ["Task", *columns.values()], blocks)


def _task_charts(title: str, seeds: Sequence[Run]) -> Iterator[Chart]:
    """The same scores as bars, where there are several tasks."""
    cells = {name: _cells(seeds, metric) for metric, name in _task_columns([seeds]).items()}
    tasks = list(cells["source"])
    for part, start in enumerate(range(0, len(tasks), _TASKS_A_CHART) if len(tasks) > 1 else ()):
        scores = {
            task: {name: of_tasks[task].numbers for name, of_tasks in cells.items()}
            for task in tasks[start : start + _TASKS_A_CHART]
        }
        rows = [
            [task, name, *map(numbers.get, ("", "low", "high"))]
            for task, of_task in scores.items()
            for name, numbers in of_task.items()
        ]
        data = ["paradigm", "subspace", "odds", "low", "high"], rows
        name = f"tasks_part{part + 1}" if part else "tasks"
        yield Chart(name, f"{title}. {_BY_TASK}", partial(score_panels, scores), data=data)


def _cells(seeds: Sequence[Run], metric: str) -> dict[str, Cell]:
    """A metric within each task. Empty if these runs lack it."""
    statistics = seed_statistics(seeds, charts.key_of(seeds[0], metric))
    of_seeds = [by_paradigm(statistic) for statistic in statistics or ()]
    cells = {}
    for task in of_seeds[0] if of_seeds else ():
        scores = [of_seed[task] for of_seed in of_seeds]
        mean = float(np.mean([score.value() or 0 for score in scores]))
        cells[task] = score_with_interval(metric, mean, interval(*scores))
    return cells


def _maps(title: str, seeds: Sequence[Run]) -> Iterator[Chart]:
    of_seed = f" Seed {seeds[0]['analysis.seed']} is drawn." if len(seeds) > 1 else ""
    for each in heat_maps(read_map(seeds[0].folder / MAP)):
        caption = f"{title}. {each.caption}{of_seed}"
        yield Chart(each.name, caption, each.draw, data=(MapRow._fields, each.rows))
