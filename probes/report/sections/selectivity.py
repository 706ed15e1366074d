"""Real scores against those on a control task."""

from collections.abc import Sequence

from probes.metrics.names import display_name
from probes.report.blocks import Cell, Section, Table
from probes.report.contrasts import difference_cell, headline_split, names, naming_keys, score_cell
from probes.report.runs import Run, group_by, same_except

ORDER = 70

_METRICS = ("uuas", "dspr", "root_acc", "nspr", "las", "accuracy")
ABOUT = (
    "A control task gives each word type a fixed random behaviour, which a probe can only learn by "
    "rote. Selectivity is the real score minus the score on that task: the higher it is, the less "
    "of the real score the probe's own capacity explains."
)


def sections(runs: Sequence[Run]) -> list[Section]:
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
    keys = naming_keys([real[0] for real, _ in pairs])
    rows: list[list[str | Cell]] = []
    starts = []
    for real, control in pairs:
        split = headline_split(real[0])
        starts.append(len(rows))
        for metric in _METRICS:
            if (key := f"{split}/{metric}") in real[0].results["metrics"]:
                scores = [score_cell(real, key), score_cell(control, key)]
                selectivity = difference_cell(real, key, control, key)
                rows.append(
                    [*names(real[0], keys), split, display_name(metric), *scores, selectivity]
                )
    header = [*keys, "split", "metric", "Real task", "Control task", "Selectivity"]
    caption = "Selectivity, with 95% intervals; those of the difference are paired."
    table = Table("selectivity", caption, header, rows, len(keys) + 2, starts[1:])
    return [Section("Selectivity", [ABOUT, table], warnings)]
