"""Tables with a few rows for each probe: an analysis's scores, decoders and selectivity."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, takewhile

from probes.metrics.names import MAIN, display_name, listed_metrics
from probes.report.blocks import Cell, Section, Table, score_with_interval
from probes.report.comparison import shown
from probes.report.runs import (
    SEEDS,
    Run,
    compare_seeds,
    estimate,
    experiments,
    group_by,
    same_except,
)

Row = list[str | Cell]

_ALWAYS_NAMED = ("model", "layer", "probe", "dataset")
_DECODER_COLUMNS = {
    "parseval_f1": "Unlabelled F1",
    "parseval_precision": "Precision",
    "parseval_recall": "Recall",
    "ceiling_parseval_f1": "F1 on gold distances",
    "right_branching_parseval_f1": "Right-branching",
    "left_branching_parseval_f1": "Left-branching",
}
_SELECTIVITY = (
    "A control task gives each word type a fixed random behaviour, which a probe can only learn by "
    "rote. Selectivity is the real score minus the score on that task: the higher it is, the less "
    "of the real score the probe's own capacity explains."
)


def seed_groups(runs: Sequence[Run]) -> list[list[Run]]:
    """Runs grouped where they differ only in a seed."""
    return experiments(runs, *SEEDS)


def headline_split(run: Run) -> str:
    """The split that the user chose, if the run has it; or else test; or else dev."""
    data = run.results.data
    chosen = run.options.split
    if chosen and chosen in data.units and chosen in data.digests:
        return chosen
    return "test" if "test" in data.units else "dev"


def same_sentences(run: Run, *free: str) -> tuple[str | None, ...]:
    """The key of its experiment, shared by a fit and by its evaluations on the same sentences."""
    settings = same_except(run, *free, "dataset.corpus", "dataset.trained_on")
    return settings, run.results.data.digests.get(headline_split(run)), run.training_data


def naming_keys(runs: Sequence[Run], ignored: Sequence[str] = ()) -> list[str]:
    """The usual names, and then as many further settings as it takes to tell the runs apart."""
    usual = (key for key in _ALWAYS_NAMED if key not in ignored)
    keys = [key for key in usual if any(run[key] not in (None, "none") for run in runs)]

    def distinct(chosen: Sequence[str]) -> int:
        return len({tuple(str(run[key]) for key in chosen) for run in runs})

    for key in dict.fromkeys(key for run in runs for key in run.settings):
        is_ignored = key.partition(".")[0] in ("seed", *ignored)
        if not is_ignored and distinct([*keys, key]) > distinct(keys):
            keys.append(key)
    return keys


def names(run: Run, keys: Sequence[str]) -> list[str]:
    """One text for each key. Data that is not gold says so."""
    texts = []
    for key in keys:
        text = "" if run[key] is None else shown(run[key])
        if key in _ALWAYS_NAMED and text == "none":  # an analysis of a model alone
            text = ""
        if key == "dataset" and text and run.provenance != "gold":
            text += f" ({run.provenance})"
        texts.append(text)
    return texts


def score_cell(runs: Sequence[Run], key: str) -> Cell:
    """The mean over these seeds of a metric such as "test/uuas", with its interval."""
    found = estimate(runs, key)
    return found.cell(key.rpartition("/")[2]) if found else Cell("n/a")


def difference_cell(first: Sequence[Run], key: str, second: Sequence[Run], other_key: str) -> Cell:
    """The first score minus the second, with a paired interval."""
    found = compare_seeds(first, key, second, other_key)
    if found is None:
        return Cell("n/a")
    return score_with_interval(key.rpartition("/")[2], found.difference, found.interval)


def probe_table(
    name: str,
    caption: str,
    header: Sequence[str],
    probes: Sequence[tuple[Run, Sequence[Sequence[str | Cell]]]],
    ignored: Sequence[str] = (),
) -> Table:
    """Some rows for each probe, led by the settings that tell one of its runs from the others."""
    keys = naming_keys([run for run, _ in probes], ignored)
    rows = [[*names(run, keys), *row] for run, its_rows in probes for row in its_rows]
    leading_texts = takewhile(lambda cell: isinstance(cell, str), rows[0] if rows else ())
    starts = list(accumulate(len(its_rows) for _, its_rows in probes[:-1]))
    return Table(name, caption, [*keys, *header], rows, len(list(leading_texts)), starts)


def scores_section(
    runs: Sequence[Run], caption: str = "", columns: Mapping[str, str] | None = None
) -> Section:
    """A row for each probe and split of an analysis, and a column for each of its metrics."""
    options = runs[0].options
    metrics = (key.rpartition("/")[2] for run in runs for key in run.results.metrics)
    every = columns or {metric: display_name(metric) for metric in metrics}
    headings = {metric: every[metric] for metric in options.metrics if metric in every} or every

    def rows(seeds: Sequence[Run]) -> list[Row]:
        scored = list(seeds[0].results.data.units)
        splits = [split for split in scored if split == options.split] or scored
        return [[split, *(score_cell(seeds, f"{split}/{m}") for m in headings)] for split in splits]

    label = runs[0]["analysis"]
    probes = [(seeds[0], rows(seeds)) for seeds in seed_groups(runs)]
    table = probe_table(label, caption, ["split", *headings.values()], probes)
    return Section(label.capitalize(), [table])


def decoders_sections(runs: Sequence[Run]) -> list[Section]:
    """PARSEVAL for each probe that was scored with several decoders."""
    parsed = [run for run in runs if run.metric(f"{headline_split(run)}/parseval_f1") is not None]
    probes = []
    for alike in group_by(parsed, lambda run: same_sentences(run, "decoder", "seed")).values():
        if len({run["decoder"] for run in alike}) > 1:
            probes.append((alike[0], list(_decoder_rows(alike))))
    if not probes:
        return []
    caption = "PARSEVAL under each decoder, with 95% intervals. Choose a decoder on dev."
    header = ["decoder", "split", *_DECODER_COLUMNS.values()]
    return [Section("Decoders", [probe_table("decoders", caption, header, probes, ["decoder"])])]


def _decoder_rows(runs: list[Run]) -> Iterator[Row]:
    split = headline_split(runs[0])
    for decoder, repeats in sorted(group_by(runs, lambda run: str(run["decoder"])).items()):
        seeds = list({run["seed"]: run for run in repeats}.values())
        yield [decoder, split, *(score_cell(seeds, f"{split}/{m}") for m in _DECODER_COLUMNS)]


def selectivity_sections(runs: Sequence[Run]) -> list[Section]:
    """Each probe's scores beside those on its control task."""
    fits = [run for run in runs if run.is_fit and run["control"] in ("none", "control_task")]
    probes = []
    warnings = []
    for alike in experiments(fits, "control", "seed"):
        tasks = group_by(alike, lambda run: run["control"])
        if len(tasks) == 2:
            rows = _selectivity_rows(tasks["none"], tasks["control_task"])
            probes.append((tasks["none"][0], list(rows)))
        elif "control_task" in tasks:
            warnings.append(
                f"{alike[0].folder.name} has no selectivity, because no run here has the same "
                "settings and data with control=none."
            )
    if not probes:
        return [Section("Selectivity", [_SELECTIVITY], warnings)] if warnings else []
    header = ["split", "metric", "Real task", "Control task", "Selectivity"]
    caption = "Selectivity, with 95% intervals; those of the difference are paired."
    table = probe_table("selectivity", caption, header, probes)
    return [Section("Selectivity", [_SELECTIVITY, table], warnings)]


def _selectivity_rows(real: list[Run], control: list[Run]) -> Iterator[Row]:
    split = headline_split(real[0])
    for metric in real[0].options.metrics or listed_metrics(MAIN):
        key = f"{split}/{metric}"
        if key in real[0].results.metrics:
            scores = [score_cell(real, key), score_cell(control, key)]
            yield [split, display_name(metric), *scores, difference_cell(real, key, control, key)]
