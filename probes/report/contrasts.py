"""Tables that set two scores of each probe side by side."""

from collections.abc import Sequence

from probes.metrics.bootstrap import compare
from probes.report.blocks import Cell
from probes.report.comparison import shown
from probes.report.runs import Estimate, Run, estimate, group_by, same_except, seed_statistics

_ALWAYS_NAMED = ("model", "layer", "probe", "dataset")


def analysed_seeds(runs: Sequence[Run], analysis: str) -> list[list[Run]]:
    """The runs of one analysis, grouped where their probes differ only in seed."""
    chosen = (run for run in runs if run["analysis"] == analysis)
    return list(group_by(chosen, lambda run: same_except(run, "seed")).values())


def headline_split(run: Run) -> str:
    return "test" if "test" in run.results["data"]["units"] else "dev"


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
    return found.cell(key.partition("/")[2]) if found else Cell("n/a")


def difference_cell(first: Sequence[Run], key: str, second: Sequence[Run], other_key: str) -> Cell:
    """The first score minus the second, with an interval from the same resamples."""
    one, other = seed_statistics(first, key), seed_statistics(second, other_key)
    found = compare(one, other) if one and other and one[0].units == other[0].units else None
    if found is None:
        return Cell("n/a")
    return Estimate(found.difference, found.interval, None, len(first)).cell(key.partition("/")[2])
