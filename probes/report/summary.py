"""Each model's best layer under its baselines, the tests between them, and a list of every run."""

from collections.abc import Iterator, Sequence

from probes.core.errors import ProbesError
from probes.metrics.names import DISPLAY_NAMES, display_name, format_score, lower_is_better
from probes.report.blocks import Cell, Section, Table, scaled, score_with_interval
from probes.report.comparison import (
    REFERENCES,
    Group,
    applies,
    groups,
    place_in_order,
    shown,
    shown_split,
    varying_keys,
)
from probes.report.contests import Contest, named_pairs, tags, tests_table
from probes.report.contrasts import score_cell
from probes.report.paired import ALPHA
from probes.report.runs import Run
from probes.report.selection import require

_MOST_UNFOLDED = 16  # rows of tests


def best_layers_sections(runs: Sequence[Run]) -> Iterator[Section]:
    found, compared = groups(runs), runs[0].options.compare
    for pair in compared:
        require("compare", pair, (tag for g in found for row in g.series for tag in tags(row)))
        if not any(any(named_pairs(group, *pair)) for group in found):
            raise ProbesError(
                f"compare: no table has rows for {' and '.join(pair)} that are alike in all else. "
                "Name two rows of one table in full. Runs on different data cannot be paired."
            )
    return (section for group in found for section in _sections(group))


def _sections(group: Group) -> Iterator[Section]:
    options, split = group.runs[0].options, shown_split(group.runs)
    warnings = [
        f"{series.name} has no mean at layer {layer}, rank {rank}: its dev score is undefined "
        f"for seed {', '.join(lost)}."
        for series in group.series
        for (layer, rank), seeds in series.cells().items()
        if (lost := [str(r["seed"]) for r in seeds if r.metric(f"dev/{series.primary}") is None])
    ]
    if split != (wanted := options.split or "test"):
        warnings.append(f"{group.title} has no {wanted} split, so its table shows {split}.")
    probes = [series for series in group.series if not series.is_baseline] or group.series
    listed = options.metrics or [series.primary for series in probes]
    named = dict.fromkeys(pair for names in options.compare for pair in named_pairs(group, *names))
    contests = [Contest(group, split, metric) for metric in group.metrics() + group.references()]
    families, winners = [], {}
    for contest in (contest for contest in contests if contest.metric not in REFERENCES):
        in_full = contest.metric in listed
        tests = contest.test(contest.usual_pairs() if in_full else contest.leader_pairs())
        winners[contest.metric] = contest.winner(tests)
        if in_full:
            if options.compare:
                tests = contest.test([pair for pair in named if {*pair} <= contest.seeds.keys()])
            families.append((contest, tests))
            warnings += contest.warnings
    if named and not any(tests for _, tests in families):
        warnings.append(f"{group.title}: the rows to compare share no score that can be paired.")
    blocks = [_table(group, split, contests, winners), *_treebanks(group, split)]
    yield Section(f"Best layers: {group.title}", blocks, warnings)
    for table in tests_table(families):
        long = len(table.rows) > _MOST_UNFOLDED and not options.compare
        yield Section(f"Paired tests: {group.title}", [table], folded=long)


def _table(
    group: Group, split: str, contests: Sequence[Contest], winners: dict[str, int | None]
) -> Table:
    rows = []
    for row, series in enumerate(group.series):
        seeds, scores = series.best(), {each.metric: each.scores.get(row) for each in contests}
        cells: list[str | Cell] = [series.name]
        cells += [str(seeds[0][key]) if applies(seeds[0], key) else "" for key in ("layer", "rank")]
        main = scores.get(series.primary)
        cells.append(_seeds(len(seeds), series.primary, main.seed_spread if main else None))
        cells += [e.cell(m, winners.get(m) == row) if e else "" for m, e in scores.items()]
        rows.append(cells)
    picked_by = " or ".join(dict.fromkeys(display_name(s.primary) for s in group.series))
    units = sorted({f"{r.results.data.resampled.get(split, 'sentence')}s" for r in group.runs})
    caption = [
        f"{group.title}: {split} scores at the layer and rank with the best dev {picked_by}.",
        "Scores are means over seeds, and brackets hold that mean's 95% bootstrap interval over "
        f"{' or '.join(units)}.",
    ]
    if any(len(series.best()) > 1 for series in group.series):
        caption.append(f"sd is the standard deviation over seeds of the row's {picked_by}.")
    if len(rows) > 1:
        caption.append(
            "A score is bold only if it beats every other in its column by a paired test "
            f"(Holm-corrected p < {ALPHA})."
        )
    header = ["", "Layer", "Rank", "Seeds", *(_heading(each.metric) for each in contests)]
    text = " ".join([*caption, group.describe(split)]).strip()
    baselines = sum(series.is_baseline for series in group.series)
    return Table(f"table{group.key}", text, header, rows, rules_before=[baselines])


def _heading(metric: str) -> str:
    return display_name(metric) + (" (lower is better)" if lower_is_better(metric) else "")


def _seeds(count: int, metric: str, spread: float | None) -> Cell:
    if not spread:
        return Cell(str(count))
    text = format_score(metric, spread)
    detail = f"sd {text}" if float(text) else f"sd <{text[:-1]}1"
    return Cell(str(count), detail, numbers={"": count, "sd": scaled(metric, spread)})


def _treebanks(group: Group, split: str) -> list[Table]:
    """Where a split is the mean of several treebanks, each one's score."""
    parts = [name for name in group.runs[0].splits if name.startswith(f"{split}/")]
    if len(parts) < 2 or group.runs[0]["dataset.hold_out"]:
        return []
    best = [(series.best(), series.primary) for series in group.series]
    rows: list[list[str | Cell]] = [
        [part.removeprefix(f"{split}/"), *(score_cell(seeds, f"{part}/{m}") for seeds, m in best)]
        for part in parts
    ]
    header = ["Treebank", *(f"{s.name} ({display_name(s.primary)})" for s in group.series)]
    caption = f"{group.title}: each treebank's {split} score, with its 95% bootstrap interval."
    return [Table(f"by_treebank{group.key}", caption, header, rows)]


def all_runs_sections(runs: Sequence[Run]) -> Iterator[Section]:
    keys, split = varying_keys(runs) or ["model", "probe", "layer"], runs[0].options.split or "dev"
    wanted = runs[0].options.metrics or DISPLAY_NAMES
    metrics = [m for m in wanted if any(r.metric(f"{split}/{m}") is not None for r in runs)]

    def place(run: Run) -> tuple[list[int], list[tuple[float, str]]]:
        values = (run[key] for key in keys)
        ranks = [(v, "") if isinstance(v, int | float) else (0, str(v)) for v in values]
        return place_in_order(run), ranks

    def score(run: Run, metric: str) -> str | Cell:
        value = run.metric(f"{split}/{metric}")
        return "" if value is None else score_with_interval(metric, value, None)

    rows = [
        [
            *("" if run[key] is None else shown(run[key]) for key in keys),
            *(score(run, metric) for metric in metrics),
        ]
        for run in sorted(runs, key=place)
    ]
    caption = f"The {split} scores of every run. runs.csv has every split."
    table = Table("all_runs", caption, [*keys, *map(display_name, metrics)], rows, len(keys))
    yield Section("All runs", [table], folded=True)
