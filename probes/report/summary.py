"""Each model's best layer under its baselines, and a list of every run."""

from collections import Counter
from collections.abc import Iterator, Sequence

from probes.metrics.bootstrap import compare
from probes.metrics.names import DISPLAY_NAMES, display_name, format_score
from probes.metrics.statistic import RESAMPLES
from probes.report.blocks import Cell, Section, Table, score_with_interval
from probes.report.comparison import (
    REFERENCES,
    Group,
    Series,
    control_of,
    groups,
    shown,
    varying_keys,
)
from probes.report.runs import Run, estimate, seed_statistics


def best_layers_sections(runs: Sequence[Run]) -> Iterator[Section]:
    for group in groups(runs):
        has_test = all("test" in run.results.data.units for run in group.runs)
        split = "test" if has_test else "dev"
        warnings = [] if has_test else [f"{group.title} has no test split, so its table shows dev."]
        warnings += [
            f"{series.name} has no mean at layer {layer}, rank {rank}: its dev score is undefined "
            f"for seed {', '.join(lost)}."
            for series in group.series
            for (layer, rank), seeds in series.cells().items()
            if (
                lost := [str(r["seed"]) for r in seeds if r.metric(f"dev/{series.primary}") is None]
            )
        ]
        blocks = [_table(group, split), *_paired_tests(group, split, warnings)]
        yield Section(f"Best layers: {group.title}", blocks, warnings)


def _table(group: Group, split: str) -> Table:
    metrics = group.metrics() + group.references()
    best = [series.best() for series in group.series]
    scores = [{m: estimate(seeds, f"{split}/{m}") for m in metrics} for seeds in best]
    top = {m: max((e.mean for row in scores if (e := row[m])), default=None) for m in metrics}
    rows = []
    for series, seeds, row in zip(group.series, best, scores, strict=True):
        control = control_of(seeds[0])
        spread = (main := row.get(series.primary)) and main.seed_spread
        cells: list[str | Cell] = [
            series.name,
            str(seeds[0]["layer"]) if control.uses_layer else "",
            str(seeds[0]["rank"]) if control.reads_model else "",
            Cell(str(len(seeds)), f"sd {_fine(series.primary, spread)}" if spread else ""),
        ]
        for metric, found in row.items():
            contested = len(scores) > 1 and metric not in REFERENCES
            leads = contested and found is not None and found.mean == top[metric]
            cells.append(found.cell(metric, leads) if found else "")
        rows.append(cells)
    picked_by = " or ".join(dict.fromkeys(display_name(s.primary) for s in group.series))
    caption = (
        f"{group.title}: {split} scores at the layer and rank with the best dev {picked_by}. "
        "Scores are means over seeds, with 95% bootstrap intervals; sd is that score's standard "
        "deviation over seeds."
    )
    baselines = sum(series.is_baseline for series in group.series)
    header = ["", "Layer", "Rank", "Seeds", *map(display_name, metrics)]
    return Table(f"table{group.key}", caption, header, rows, rules_before=[baselines])


def _fine(metric: str, value: float) -> str:
    text = format_score(metric, value)
    return text if float(text) else f"<{text[:-1]}1"


def _paired_tests(group: Group, split: str, warnings: list[str]) -> list[Table]:
    """Each probe against the baseline of its own kind that is strongest on dev."""
    rows: list[list[str | Cell]] = []
    resamples = RESAMPLES
    for series in (series for series in group.series if not series.is_baseline):
        metric = series.primary
        rivals = [s for s in group.series if s.is_baseline and _is_rival(s, series)]
        if not rivals:
            continue
        rival = max(rivals, key=lambda baseline: baseline.dev_score(baseline.best()))
        key, seeds = f"{split}/{metric}", [side.best() for side in (series, rival)]
        sides = [seed_statistics(side, key) for side in seeds]
        if undefined := [run for side in seeds for run in side if run.metric(key) is None]:
            warnings.append(
                f"{series.name} is not tested against {rival.name}: {key} is undefined for "
                f"{', '.join(run.folder.name for run in undefined)}."
            )
        elif all(sides) and (found := compare(sides[0], sides[1])):
            resamples = min(resamples, sides[0][0].resamples)
            gain = score_with_interval(metric, found.difference, found.interval)
            rows.append(
                [series.name, rival.name, display_name(metric), gain, f"{found.p_value:.3f}"]
            )
    caption = (
        f"{group.title}: paired bootstrap on {split} against the baseline that is strongest on "
        "dev. p is two-sided, is not corrected for the number of rows, and cannot be under "
        f"{2 / (resamples + 1):.3f}."
    )
    header = ["", "Against", "Metric", "Difference", "p"]
    return (
        [Table(f"paired_tests{group.key}", caption, header, rows, text_columns=3)] if rows else []
    )


def _is_rival(baseline: Series, series: Series) -> bool:
    first, second = baseline.runs[0], series.runs[0]
    same_model = not control_of(first).reads_model or first["model"] == second["model"]
    same_gold = first.results.data.digests == second.results.data.digests
    return same_model and same_gold and baseline.primary == series.primary


def all_runs_sections(runs: Sequence[Run]) -> Iterator[Section]:
    notes = Counter(note for run in runs for note in run.results.notes)
    if notes:
        lines = [f"{note} ({count} of {len(runs)} runs)" for note, count in notes.items()]
        yield Section("Notes from the runs", lines)
    keys = varying_keys(runs) or ["model", "probe", "layer"]
    metrics = [m for m in DISPLAY_NAMES if any(r.metric(f"dev/{m}") is not None for r in runs)]
    rows = [
        ["" if run[key] is None else shown(run[key]) for key in keys]
        + ["" if (v := run.metric(f"dev/{m}")) is None else format_score(m, v) for m in metrics]
        for run in in_order(runs, keys)
    ]
    header = [*keys, *map(display_name, metrics)]
    table = Table(
        "all_runs", "Dev scores of every run. runs.csv has test too.", header, rows, len(keys)
    )
    yield Section("All runs", [table], folded=True)


def in_order(runs: Sequence[Run], keys: Sequence[str]) -> list[Run]:
    def place(run: Run) -> list[tuple[float, str]]:
        values = (run[key] for key in keys)
        return [(v, "") if isinstance(v, int | float) else (0, str(v)) for v in values]

    return sorted(runs, key=place)
