"""Tables with a few rows for each probe: an analysis's scores, decoders and selectivity."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, takewhile

from probes.metrics.bootstrap import compare
from probes.metrics.names import display_name
from probes.report.blocks import Cell, Section, Table
from probes.report.comparison import shown
from probes.report.runs import Estimate, Run, estimate, group_by, same_except, seed_statistics

_ALWAYS_NAMED = ("model", "layer", "probe", "dataset")

_COLUMNS = {
    "parseval_f1": "Unlabelled F1",
    "parseval_precision": "Precision",
    "parseval_recall": "Recall",
    "ceiling_parseval_f1": "F1 on gold distances",
    "right_branching_parseval_f1": "Right-branching",
    "left_branching_parseval_f1": "Left-branching",
}

_METRICS = ("uuas", "dspr", "root_acc", "nspr", "las", "accuracy")
ABOUT = (
    "A control task gives each word type a fixed random behaviour, which a probe can only learn by "
    "rote. Selectivity is the real score minus the score on that task: the higher it is, the less "
    "of the real score the probe's own capacity explains."
)


def seed_groups(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs grouped where they differ only in a seed."""
    return list(group_by(runs, lambda run: same_except(run, "seed", "analysis.seed")).values())


def probe_table(
    name: str,
    caption: str,
    header: Sequence[str],
    probes: Sequence[tuple[Run, Sequence[Sequence[str | Cell]]]],
    ignored: Sequence[str] = (),
) -> Table:
    """Some rows for each probe, led by the settings that tell one of its runs from the others."""
    keys = naming_keys([run for run, _ in probes], ignored)
    rows = [[*names(run, keys), *row] for run, own in probes for row in own]
    texts = len(list(takewhile(lambda cell: isinstance(cell, str), rows[0] if rows else ())))
    starts = list(accumulate(len(own) for _, own in probes[:-1]))
    return Table(name, caption, [*keys, *header], rows, texts, starts)


def scores_section(
    runs: Sequence[Run], caption: str = "", columns: Mapping[str, str] | None = None
) -> Section:
    """A row for each probe and split of an analysis, and a column for each of its metrics."""
    metrics = (key.rpartition("/")[2] for run in runs for key in run.results.metrics)
    columns, label = columns or {m: display_name(m) for m in metrics}, runs[0]["analysis"]
    options = runs[0].options
    columns = {m: columns[m] for m in options.metrics if m in columns} or columns

    def rows(seeds: Sequence[Run]) -> list[list[str | Cell]]:
        scored = list(seeds[0].results.data.units)
        splits = [split for split in scored if split == options.split] or scored
        return [[split, *(score_cell(seeds, f"{split}/{m}") for m in columns)] for split in splits]

    probes = [(seeds[0], rows(seeds)) for seeds in seed_groups(runs)]
    table = probe_table(label, caption, ["split", *columns.values()], probes)
    return Section(label.capitalize(), [table])


def headline_split(run: Run) -> str:
    data, chosen = run.results.data, run.options.split
    if chosen and chosen in data.units and chosen in data.digests:
        return chosen
    return "test" if "test" in data.units else "dev"


def naming_keys(runs: Sequence[Run], ignored: Sequence[str] = ()) -> list[str]:
    """The usual names, and then as many further settings as it takes to tell the runs apart."""
    keys = [key for key in _ALWAYS_NAMED if key not in ignored]

    def kinds(chosen: Sequence[str]) -> int:
        return len({tuple(str(run[key]) for key in chosen) for run in runs})

    for key in dict.fromkeys(key for run in runs for key in run.settings):
        if key.partition(".")[0] not in ("seed", *ignored) and kinds([*keys, key]) > kinds(keys):
            keys.append(key)
    return keys


def names(run: Run, keys: Sequence[str]) -> list[str]:
    """One text for each key. Data that is not gold says so."""
    mark = "" if run.provenance == "gold" else f" ({run.provenance})"
    values = ("" if run[key] is None else shown(run[key]) for key in keys)
    return [
        text + (mark if key == "dataset" else "") for key, text in zip(keys, values, strict=True)
    ]


def score_cell(runs: Sequence[Run], key: str) -> Cell:
    found = estimate(runs, key) if runs else None
    return found.cell(key.rpartition("/")[2]) if found else Cell("n/a")


def difference_cell(first: Sequence[Run], key: str, second: Sequence[Run], other_key: str) -> Cell:
    """The first score minus the second, with an interval from the same resamples."""
    one, other = seed_statistics(first, key), seed_statistics(second, other_key)
    found = compare(one, other) if one and other and one[0].units == other[0].units else None
    if found is None:
        return Cell("n/a")
    return Estimate(found.difference, found.interval, None, len(first)).cell(key.rpartition("/")[2])


def decoders_sections(runs: Sequence[Run]) -> list[Section]:
    parsed = [r for r in runs if r.metric(f"{headline_split(r)}/parseval_f1") is not None]
    probes = [
        found
        for found in group_by(parsed, _probe).values()
        if len({r["decoder"] for r in found}) > 1
    ]
    if not probes:
        return []
    caption = "PARSEVAL under each decoder, with 95% intervals. Choose a decoder on dev."
    header = ["decoder", "split", *_COLUMNS.values()]
    rows = [(found[0], list(_decoder_rows(found))) for found in probes]
    return [Section("Decoders", [probe_table("decoders", caption, header, rows, ["decoder"])])]


def _decoder_rows(runs: list[Run]) -> Iterator[list[str | Cell]]:
    split = headline_split(runs[0])
    for decoder, repeats in sorted(group_by(runs, lambda run: str(run["decoder"])).items()):
        seeds = list({run["seed"]: run for run in repeats}.values())
        yield [decoder, split, *(score_cell(seeds, f"{split}/{metric}") for metric in _COLUMNS)]


def _probe(run: Run) -> str:
    """A key shared by a fit and by its evaluations on the same data."""
    settings = {k: v for k, v in run.settings.items() if k not in ("decoder", "seed")}
    scored = run.results.data.digests.get(headline_split(run))
    return json.dumps([settings, scored, run.results.origin.digests["train"]], sort_keys=True)


def selectivity_sections(runs: Sequence[Run]) -> list[Section]:
    fits = [run for run in runs if run.is_fit and run["control"] in ("none", "control_task")]
    pairs, warnings = [], []
    for group in group_by(fits, lambda run: same_except(run, "control", "seed")).values():
        tasks = group_by(group, lambda run: run["control"])
        if len(tasks) == 2:
            pairs.append((tasks["none"], tasks["control_task"]))
        elif "control_task" in tasks:
            warnings.append(
                f"{group[0].folder.name} has no selectivity, because no run here has the same "
                "settings and data with control=none."
            )
    if not pairs:
        return [Section("Selectivity", [ABOUT], warnings)] if warnings else []
    header = ["split", "metric", "Real task", "Control task", "Selectivity"]
    caption = "Selectivity, with 95% intervals; those of the difference are paired."
    probes = [(real[0], list(_selectivity_rows(real, control))) for real, control in pairs]
    table = probe_table("selectivity", caption, header, probes)
    return [Section("Selectivity", [ABOUT, table], warnings)]


def _selectivity_rows(real: list[Run], control: list[Run]) -> Iterator[list[str | Cell]]:
    split = headline_split(real[0])
    for metric in real[0].options.metrics or _METRICS:
        if (key := f"{split}/{metric}") in real[0].results.metrics:
            scores = [score_cell(real, key), score_cell(control, key)]
            yield [split, display_name(metric), *scores, difference_cell(real, key, control, key)]
