"""Scores on ordinary text against those on the same trees with nonsense words."""

from collections.abc import Sequence

from probes.metrics.names import display_name
from probes.report.blocks import Cell, Section, Table
from probes.report.contrasts import (
    analysed_seeds,
    difference_cell,
    headline_split,
    names,
    naming_keys,
    score_cell,
)
from probes.report.runs import Run

ORDER = 71

_METRICS = ("uuas", "dspr", "root_acc", "nspr", "las", "parseval_f1", "labelled_f1", "accuracy")
ABOUT = (
    "Nouns, verbs, adjectives and adverbs are replaced by non-words, and the trees stay the same. "
    "The drop is the part of a score that leans on knowing those words. The chain joins neighbours;"
    " the majority tree has the edges most frequent in training at each sentence length."
)


def sections(runs: Sequence[Run]) -> list[Section]:
    groups = analysed_seeds(runs, "jabberwocky")
    if not groups:
        return []
    keys = naming_keys([group[0] for group in groups])
    rows: list[list[str | Cell]] = []
    starts = []
    for group in groups:
        split = headline_split(group[0])
        starts.append(len(rows))
        for metric in _METRICS:
            key, ordinary = f"{split}/{metric}", f"{split}/ordinary_{metric}"
            if key in group[0].results["metrics"]:
                cells = [score_cell(group, ordinary), score_cell(group, key)]
                cells.append(difference_cell(group, ordinary, group, key))
                cells += [score_cell(group, f"{split}/{b}_{metric}") for b in ("chain", "majority")]
                rows.append([*names(group[0], keys), split, display_name(metric), *cells])
    header = [*keys, "split", "metric", "Ordinary", "Jabberwocky", "Drop", "Chain", "Majority"]
    caption = "Jabberwocky, with 95% intervals; those of the drop are paired."
    table = Table("jabberwocky", caption, header, rows, len(keys) + 2, starts[1:])
    return [Section("Jabberwocky", [ABOUT, table])]
