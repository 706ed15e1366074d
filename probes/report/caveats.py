"""What differs between runs and could mislead, and what the runs themselves note."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from probes.report.blocks import Section, Table
from probes.report.comparison import shown, varying_keys
from probes.report.groups import Group
from probes.report.runs import Run, group_by
from probes.report.table import RunTable

# A model's other settings say which model it is, and these how it is read.
_READING = tuple(f"model.{key}" for key in ("pooling", "site", "spacing", "start_token", "window"))
_OWN_FIGURES = " On the "  # in a note on overlap, what follows differs from run to run


def caveats_sections(runs: RunTable) -> Iterator[Section]:
    hidden = [text for group in runs.groups for text in _unnamed_differences(group)]
    leaks = (note for run in runs for note in run.results.notes if " overlap: " in note)
    warnings = [*dict.fromkeys(note.partition(_OWN_FIGURES)[0] for note in leaks)]
    blocks: list[str | Table] = [*_data_table(runs), *hidden, *notes(runs)]
    warnings += _mismatches(runs)
    if blocks or warnings:
        yield Section("Before you compare", blocks, warnings)


def notes(runs: Sequence[Run]) -> list[str]:
    """Every note once, with the runs that it concerns."""
    found: dict[str, dict[Run, str]] = {}
    for run in runs:
        for note in run.results.notes:
            stem = note.partition(_OWN_FIGURES)[0] if " overlap: " in note else note
            found.setdefault(stem, {})[run] = note
    lines = []
    for stem, own in found.items():
        texts = set(own.values())
        text = texts.pop() if len(texts) == 1 else f"{stem} runs.csv has the unseen_ scores."
        which = [
            f"{key}={','.join(sorted(values))}"
            for key in ("model", "probe", "dataset", "control")
            if (values := {shown(r[key]) for r in own}) != {shown(r[key]) for r in runs}
        ]
        lines.append(f"{text} ({'; '.join([f'{len(own)} of {len(runs)} runs', *which])})")
    return lines


def _data_table(runs: Sequence[Run]) -> Iterator[Table]:
    conventions = sorted({name for run in runs for name in run.results.conventions})

    def facts(run: Run) -> tuple[str, ...]:
        held_out = f", held out: {run['dataset.hold_out']}" if run["dataset.hold_out"] else ""
        counts = map(run.sentences, ("train", "dev", "test"))
        return (
            *(f"{run['dataset']}{held_out}", run["target"], run.provenance),
            *(str(run.results.conventions.get(name, "")) for name in conventions),
            str(run["dataset.limit"] or "none"),
            *(f"{count:,}" if count else "" for count in counts),
        )

    kinds = group_by((run for run in runs if run["analysis"] is None), facts)
    if len(kinds) > 1:
        header = ["Dataset", "Target", "Annotation", *conventions, "dataset.limit"]
        header += ["Train sentences", "Dev sentences", "Test sentences", "Runs"]
        rows = [[*row, str(len(some))] for row, some in kinds.items()]
        caption = "The data behind the runs. Scores from different rows are not comparable."
        yield Table("data", caption, header, rows, 3 + len(conventions))


def _unnamed_differences(group: Group) -> Iterator[str]:
    """What differs between the models of a table. A row's name says only how it differs in one."""
    probes = [run for run in group.runs if run["control"] == "none"]
    for probe, runs in group_by(probes, lambda run: run["probe"]).items():
        models = group_by(runs, lambda run: shown(run["model"])).items()
        keys = [key for key in varying_keys(runs) if key != "seed" and not key.startswith("model")]
        for key in (*keys, *_READING):
            tried = {model: _listed([run[key] for run in own]) for model, own in models}
            if len(set(tried.values())) > 1:
                listed = "; ".join(f"{model}: {values}" for model, values in tried.items())
                yield f"{group.title}: the {probe} runs differ in {key} ({listed})."


def _listed(values: Sequence[Any]) -> str:
    ranked = sorted(set(values), key=lambda v: (v, "") if type(v) in (int, float) else (0, str(v)))
    return ", ".join("default" if value is None else shown(value) for value in ranked)


def _mismatches(runs: Sequence[Run]) -> Iterator[str]:
    """Warnings about runs whose scores cannot be compared."""

    def source(run: Run) -> str:
        own = {k: v for k, v in run.settings.items() if k.startswith(("dataset", "target"))}
        return json.dumps(
            own | {"dataset.hold_out": None, "dataset.train_on": None}, sort_keys=True
        )

    fits = [run for run in runs if run.is_fit]
    rotated = {source(run) for run in fits if run["dataset.hold_out"] or run["dataset.train_on"]}
    by_data = group_by(fits, lambda r: source(r) if source(r) in rotated else r.results.data.corpus)
    if len(by_data) > 1:
        described = "; ".join(
            f"{len(some)} on {some[0]['dataset']} for {some[0]['target']}, "
            + (f"dataset.limit={limit}, " if (limit := some[0]["dataset.limit"]) else "")
            + f"digest {some[0].results.data.corpus[:6]}"
            for some in by_data.values()
        )
        yield (
            f"These runs differ in data or in the items taken from it ({described}). "
            "Compare only within a table."
        )
    if old := [r for r in runs if not r.results.data.resampled and r.provenance != "synthetic"]:
        yield (
            f"{len(old)} runs, such as {old[0].folder.name}, were stored with intervals over "
            "sentences, which are too narrow if the corpus has documents. Evaluate them again."
        )
    for name in sorted({name for run in runs for name in run.results.conventions}):
        values = {str(c[name]) for run in runs if name in (c := run.results.conventions)}
        if len(values) > 1:
            yield (
                f"These runs differ in the metric convention {name} "
                f"({', '.join(sorted(values))}). Compare only within a table."
            )
