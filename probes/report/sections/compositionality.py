"""The tests of compositionality, each beside its null comparisons."""

import json
from collections.abc import Iterator, Sequence

from probes.report.blocks import Cell, Section, Table
from probes.report.contrasts import names, naming_keys, score_cell
from probes.report.runs import Run, group_by, same_except

ORDER = 56

_ABOUT = {
    "homogeneity": "How much a phrase's inner distances differ between two sentences; 0 is a "
    "rigid motion. Intervals are over phrases, and the generated ones are synthetic.",
    "substitution": "How far a phrase's points move when its words are swapped, over the mean "
    "distance between them.",
    "directions": "How often an edge's direction gives its type.",
}
_COLUMNS = {
    "homogeneity": {
        "homogeneity": "Same phrase",
        "other_phrase_homogeneity": "Other phrase",
        "homogeneity_gap": "Gap",
        "untrained_homogeneity": "Same, untrained B",
        "untrained_other_phrase_homogeneity": "Other, untrained B",
    },
    "substitution": {
        "same_tag_displacement": "Same tags",
        "other_tag_displacement": "Other tags",
        "other_tree_displacement": "Other tree",
        "other_tree_displacement_gap": "Gap to other tree",
    },
    "directions": {
        "type_acc": "Accuracy",
        "untrained_type_acc": "Untrained B",
        "majority_type_acc": "Commonest type",
        "type_acc_balanced": "Balanced",
        "untrained_type_acc_balanced": "Balanced, untrained B",
    },
}


def sections(runs: Sequence[Run]) -> Iterator[Section]:
    for analysis, columns in _COLUMNS.items():
        chosen = (run for run in runs if run["analysis"] == analysis)
        groups = list(group_by(chosen, _experiment).values())
        if not groups:
            continue
        keys = naming_keys([seeds[0] for seeds in groups])
        rows: list[list[str | Cell]] = [
            [*names(seeds[0], keys), split, *(score_cell(seeds, f"{split}/{m}") for m in columns)]
            for seeds in groups
            for split in seeds[0].results["data"]["units"]
        ]
        header = [*keys, "split", *columns.values()]
        table = Table(analysis, _ABOUT[analysis], header, rows, len(keys) + 1)
        yield Section(analysis.capitalize(), [table])


def _experiment(run: Run) -> str:
    training = run.results["trained_on"]["digests"]["train"]
    return json.dumps([same_except(run, "seed"), run.results["analysis"], training])
