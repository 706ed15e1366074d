"""Paired tests between two runs."""

from probes.core.errors import ProbesError
from probes.metrics.bootstrap import Comparison, compare
from probes.metrics.names import display_name, format_score
from probes.report.blocks import Cell, Table, score_with_interval
from probes.report.runs import Run


def compare_runs(first: Run, second: Run) -> dict[str, Comparison]:
    """Every metric that both have, on every split that holds the same sentences in both."""
    both = f"{first.folder.name} and {second.folder.name}"
    if first.results.conventions != second.results.conventions:
        raise ProbesError(
            f"{both} were scored under different conventions ({first.results.conventions} and "
            f"{second.results.conventions}). Score one again with `probes evaluate`."
        )
    ours, theirs = (run.results.data.digests for run in (first, second))
    shared = {
        split for split in first.results.data.units if ours.get(split, 0) == theirs.get(split)
    }
    if not shared and _only_relabelled(first, second):
        raise ProbesError(
            f"{both} have different gold labels (control={first['control']} and "
            f"control={second['control']}), so they cannot be paired. Compare their intervals, "
            "or use a control that keeps the labels, such as random_init."
        )
    if not shared:
        raise ProbesError(
            f"{both} were scored on different data, so they cannot be paired. "
            "Score one on the other's dataset with `probes evaluate`."
        )
    found = {}
    for key in first.results.metrics:
        if key.partition("/")[0] in shared:
            one, other = first.statistic(key), second.statistic(key)
            if one and other and (comparison := compare([one], [other])):
                found[key] = comparison
    if not found:
        raise ProbesError(f"{both} share no metric that can be resampled. Choose like probes.")
    return found


def _only_relabelled(first: Run, second: Run) -> bool:
    same_corpus = first.results.data.corpus == second.results.data.corpus
    same_target = first["target"] == second["target"]
    return same_corpus and same_target and first["control"] != second["control"]


def comparison_table(first: Run, second: Run, found: dict[str, Comparison]) -> Table:
    rows: list[list[str | Cell]] = []
    for key, result in found.items():
        split, _, metric = key.partition("/")
        scores = [format_score(metric, run.metric(key)) for run in (first, second)]
        gain = score_with_interval(metric, result.difference, result.interval)
        rows.append([split, display_name(metric), *scores, gain, f"{result.p_value:.3f}"])
    caption = "First minus second, with a 95% interval and a two-sided p, by paired bootstrap."
    if first.provenance != "gold":
        caption += f" The data is {first.provenance}."
    return Table("comparison", caption, ["", "", "First", "Second", "Difference", "p"], rows, 2)
