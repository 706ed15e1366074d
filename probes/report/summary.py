"""Each model's best layer under its baselines, the tests between them, and a list of every run."""

from collections.abc import Iterator, Mapping, Sequence

from probes.core.errors import ProbesError
from probes.metrics.compare import ALPHA
from probes.metrics.names import describe, display_name, format_score, listed_metrics
from probes.report.blocks import Cell, Section, Table, scaled, score_with_interval
from probes.report.comparison import applies, place_in_order, shown, shown_split, varying_keys
from probes.report.contrasts import score_cell
from probes.report.groups import REFERENCES, Group
from probes.report.pairwise_tests import Column, models_by_suite, named_pairs, tags, tests_table
from probes.report.runs import Run
from probes.report.selection import require
from probes.report.table import RunTable

_MOST_UNFOLDED = 16  # rows of tests


def best_layers_sections(table: RunTable) -> Iterator[Section]:
    """For each group of fits, its table of best layers and its paired tests."""
    _check_compared(table)
    for group in table.groups:
        yield from _sections(group)


def _check_compared(table: RunTable) -> None:
    """Refuse a pair of names in `compare` that gives no test."""
    if not table.options.compare:
        return
    row_names = [tag for group in table.groups for row in group.series for tag in tags(row)]
    suites = [{shown(run["model"]) for run in models} for models in models_by_suite(table)]
    for pair in table.options.compare:
        require("compare", pair, [*row_names, *(name for models in suites for name in models)])
        on_items = pair[0] != pair[1] and any(set(pair) <= models for models in suites)
        if not on_items and not any(list(named_pairs(group, *pair)) for group in table.groups):
            raise ProbesError(
                f"compare: no table has rows for {' and '.join(pair)} that are alike in all else. "
                "Name two rows of one table in full. Runs on different data cannot be paired."
            )


def _sections(group: Group) -> Iterator[Section]:
    options = group.runs[0].options
    split = shown_split(group.runs)
    warnings = list(_undefined_means(group))
    wanted = options.split or "test"
    if split != wanted:
        warnings.append(f"{group.title} has no {wanted} split, so its table shows {split}.")

    probes = [series for series in group.series if not series.is_baseline] or group.series
    listed = options.metrics or [series.primary for series in probes]  # whose tests are shown
    named = dict.fromkeys(pair for names in options.compare for pair in named_pairs(group, *names))
    columns = [Column(group, split, metric) for metric in group.metrics() + group.references()]
    families = []
    winners = {}
    for column in columns:
        if column.metric in REFERENCES:
            continue
        is_listed = column.metric in listed
        tests = column.test(column.usual_pairs() if is_listed else column.leader_pairs())
        winners[column.metric] = column.winner(tests)
        if is_listed:
            families.append((column, column.test(list(named)) if options.compare else tests))
            warnings += column.warnings
    if named and not any(tests for _, tests in families):
        warnings.append(f"{group.title}: the rows to compare share no score that can be paired.")

    blocks = [_table(group, split, columns, winners), *_treebanks(group, split)]
    yield Section(f"Best layers: {group.title}", blocks, warnings)
    if paired := tests_table(families):
        is_long = len(paired.rows) > _MOST_UNFOLDED and not options.compare
        yield Section(f"Paired tests: {group.title}", [paired], folded=is_long)


def _undefined_means(group: Group) -> Iterator[str]:
    for series in group.series:
        key = f"dev/{series.primary}"
        for (layer, rank), seeds in series.cells().items():
            undefined = [str(run["seed"]) for run in seeds if run.metric(key) is None]
            if undefined:
                yield (
                    f"{series.name} has no mean at layer {layer}, rank {rank}: its dev score is "
                    f"undefined for seed {', '.join(undefined)}."
                )


def _table(
    group: Group, split: str, columns: Sequence[Column], winners: Mapping[str, int | None]
) -> Table:
    rows = []
    for row, series in enumerate(group.series):
        seeds = series.best()
        scores = {column.metric: column.scores.get(row) for column in columns}
        primary = scores.get(series.primary)
        cells: list[str | Cell] = [series.name]
        cells += [str(seeds[0][key]) if applies(seeds[0], key) else "" for key in ("layer", "rank")]
        cells.append(_seeds(len(seeds), series.primary, primary.seed_spread if primary else None))
        for metric, score in scores.items():
            cells.append(score.cell(metric, winners.get(metric) == row) if score else "")
        rows.append(cells)
    header = ["", "Layer", "Rank", "Seeds", *(_heading(column.metric) for column in columns)]
    baselines = sum(series.is_baseline for series in group.series)
    return Table(f"table{group.key}", _caption(group, split), header, rows, 1, [baselines])


def _caption(group: Group, split: str) -> str:
    picked_by = " or ".join(dict.fromkeys(display_name(s.primary) for s in group.series))
    units = sorted({f"{r.results.data.resampled.get(split, 'sentence')}s" for r in group.runs})
    has_seeds = any(len(series.best()) > 1 for series in group.series)
    covered = " or ".join(units) + (" and seeds" if has_seeds else "")
    sentences = [
        f"{group.title}: {split} scores at the layer and rank with the best dev {picked_by}.",
        f"Scores are means over seeds, and brackets hold that mean's 95% interval over {covered}.",
    ]
    if has_seeds:
        sentences.append(f"sd is the standard deviation over seeds of the row's {picked_by}.")
    if len(group.series) > 1:
        sentences.append(
            "A score is bold only if it beats every other in its column by a paired test "
            f"(Holm-corrected p < {ALPHA})."
        )
    return " ".join([*sentences, group.describe(split)]).strip()


def _heading(metric: str) -> str:
    record = describe(metric)
    return record.label + (" (lower is better)" if record.direction < 0 else "")


def _seeds(count: int, metric: str, spread: float | None) -> Cell:
    if not spread:
        return Cell(str(count))
    text = format_score(metric, spread)
    rounds_to_zero = not text.strip("0.")
    detail = f"sd <{text[:-1]}1" if rounds_to_zero else f"sd {text}"
    return Cell(str(count), detail, numbers={"": count, "sd": scaled(metric, spread)})


def _treebanks(group: Group, split: str) -> list[Table]:
    """Where a split is the mean of several treebanks, each one's score."""
    parts = [name for name in group.runs[0].splits if name.startswith(f"{split}/")]
    if len(parts) < 2 or group.runs[0]["dataset.hold_out"]:
        return []
    best = [(series.best(), series.primary) for series in group.series]
    rows: list[list[str | Cell]] = []
    for part in parts:
        scores = [score_cell(seeds, f"{part}/{metric}") for seeds, metric in best]
        rows.append([part.removeprefix(f"{split}/"), *scores])
    header = ["Treebank", *(f"{s.name} ({display_name(s.primary)})" for s in group.series)]
    caption = f"{group.title}: each treebank's {split} score, with its 95% interval."
    return [Table(f"by_treebank{group.key}", caption, header, rows)]


def all_runs_sections(table: RunTable) -> Iterator[Section]:
    """A row for every run, with the settings that vary."""
    keys = varying_keys(table) or ["model", "probe", "layer"]
    split = table.options.split or "dev"
    wanted = table.options.metrics or listed_metrics()
    metrics = [m for m in wanted if any(run.metric(f"{split}/{m}") is not None for run in table)]

    def place(run: Run) -> tuple[list[tuple[int, str, float]], list[tuple[float, str]]]:
        values = (run[key] for key in keys)
        numbers_or_texts = [(v, "") if isinstance(v, int | float) else (0, str(v)) for v in values]
        return place_in_order(run), numbers_or_texts

    def score(run: Run, metric: str) -> str | Cell:
        value = run.metric(f"{split}/{metric}")
        return "" if value is None else score_with_interval(metric, value, None)

    rows = []
    for run in sorted(table, key=place):
        settings = ["" if run[key] is None else shown(run[key]) for key in keys]
        rows.append([*settings, *(score(run, metric) for metric in metrics)])
    caption = f"The {split} scores of every run. runs.csv has every split."
    header = [*keys, *map(display_name, metrics)]
    yield Section("All runs", [Table("all_runs", caption, header, rows, len(keys))], folded=True)
