"""Sorting fits into the tables of a report, and into named rows within each."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from probes.core.kinds import KINDS
from probes.metrics.names import OTHER, listed_metrics
from probes.report.comparison import (
    AXES,
    Series,
    applies,
    comparable_fits,
    place_in_order,
    shown,
    varying_keys,
)
from probes.report.runs import Run, group_by, same_except
from probes.runs.results import PROVENANCE_NOTES

# Scores that PARSEVAL is always shown beside, which owe nothing to the model.
REFERENCES = ("right_branching_parseval_f1", "left_branching_parseval_f1", "ceiling_parseval_f1")


@dataclass(frozen=True)
class Group:
    """Fits on the same data, scored under the same conventions."""

    title: str
    key: str  # ends the names of its files; empty if it is the only group
    series: Sequence[Series]

    @property
    def runs(self) -> list[Run]:
        """Those of all its rows."""
        return [run for series in self.series for run in series.runs]

    @property
    def footnote(self) -> str:
        """What a figure must say if the data is not gold."""
        return PROVENANCE_NOTES.get(self.runs[0].provenance, "")

    def metrics(self) -> list[str]:
        """The chosen or usual metrics that any of its runs has, in a table's order."""
        found = {key.rpartition("/")[2] for run in self.runs for key in run.results.metrics}
        wanted = self.runs[0].options.metrics or listed_metrics(OTHER)
        if not self.runs[0].options.metrics and "las" not in found:
            found.discard("uas")  # it is there to set beside LAS
        return [name for name in dict.fromkeys(wanted) if name in found]

    def references(self) -> list[str]:
        """Those of `REFERENCES` that go in its table."""
        metrics = self.metrics()
        if "parseval_f1" not in metrics:
            return []
        wanted = [metric for metric in REFERENCES if metric not in metrics]
        return [m for m in wanted if any(r.metric(f"dev/{m}") is not None for r in self.runs)]

    def describe(self, split: str) -> str:
        """What a score on this split rests on, for a caption."""
        run = self.runs[0]
        facts = []
        if run.sentences(split):
            facts.append(f"{run.sentences(split):,} {split} sentences")
        if run["dataset.limit"]:
            facts.append(f"dataset.limit={run['dataset.limit']}")
        facts += [f"{name}={value}" for name, value in run.results.conventions.items()]
        if run["dataset.hold_out"]:
            facts.append(f"test is {run['dataset.hold_out']} alone, and dev is the other treebanks")
        models = {shown(run["model"]) for run in self.runs if applies(run, "model")}
        model = f"Model: {models.pop()}. " if len(models) == 1 else ""
        return model + (f"Data: {', '.join(facts)}." if facts else "")


def groups(runs: Sequence[Run]) -> list[Group]:
    """One for each table of best layers. Those with none of the chosen metrics are left out."""
    by_data = list(group_by(comparable_fits(runs), same_scoring).values())
    samples = [fits[0] for fits in by_data]
    tables = []
    for fits in by_data:
        for suffix, members in _split_by_option(_baselines_once(fits)):
            tables.append((_title(fits[0], samples) + suffix, _series(members)))

    # A probe keeps its marker from one figure to the next. The real ones are numbered first.
    every_row = [series for _, rows in tables for series in rows]
    variants: dict[tuple[str, ...], int] = {}
    for series in sorted(every_row, key=lambda series: series.is_baseline):
        variants.setdefault(_variant(series), len(variants))

    found = []
    for number, (title, rows) in enumerate(tables, 1):
        numbered = [replace(series, variant=variants[_variant(series)]) for series in rows]
        found.append(Group(title, f"_{number}" if len(tables) > 1 else "", numbered))
    return [group for group in found if group.metrics() or not runs[0].options.metrics]


def same_scoring(run: Run) -> tuple[str, str]:
    """A key shared by fits whose scores can stand in one table."""
    data = same_except(run, among=["dataset.corpus", "dataset.hold_out", "target"])
    return data, json.dumps(run.results.conventions)


def _variant(series: Series) -> tuple[str, ...]:
    return series.runs[0]["probe"], *series.details


def _title(run: Run, samples: Sequence[Run]) -> str:
    """The dataset and target, and what tells them from any other table's."""

    def plain(run: Run) -> str:
        held_out = f", held out: {run['dataset.hold_out']}" if run["dataset.hold_out"] else ""
        return f"{run['dataset']}, {run['target']}{held_out}"

    title = plain(run)
    namesakes = [other for other in samples if plain(other) == title]
    if len(namesakes) > 1:
        about_data = ("dataset.", "target.", "probe.tags")
        keys = [key for key in varying_keys(namesakes) if key.startswith(about_data)]
        difference = ", ".join(f"{key.partition('.')[2]}={shown(run[key])}" for key in keys)
        if not difference:
            difference = f"group {samples.index(run) + 1}"
            if sum(other["probe"] == run["probe"] for other in namesakes) == 1:
                difference += f", with {run['probe']}"
        title += f" ({difference})"
    return title if run.provenance == "gold" else f"{title} ({run.provenance} data)"


def _baselines_once(runs: Sequence[Run]) -> list[Run]:
    """A sweep fits a baseline that reads no model once for each model, and `linear` more often."""

    def scores(run: Run) -> set[tuple[str, float | None]]:
        return {item for item in run.results.metrics.items() if not item[0].endswith("/loss")}

    def repeats(run: Run, other: Run) -> bool:
        if applies(run, "probe"):
            return _row_key(run, "layer") == _row_key(other, "layer")
        return run["control"] == other["control"] and scores(run) <= scores(other)

    model_free = [run for run in runs if not applies(run, "model")]
    kept: list[Run] = []
    for run in sorted(model_free, key=lambda run: -len(scores(run))):
        if not any(repeats(run, other) for other in kept):
            kept.append(run)
    return [run for run in runs if applies(run, "model")] + kept


def _row_key(run: Run, *free: str) -> str:
    """The key of its experiment, in which the model counts only if the run reads it."""
    unread = () if applies(run, "model") else ("model", "precision")
    return same_except(run, *free, *unread)


def _split_by_option(runs: list[Run]) -> Iterator[tuple[str, list[Run]]]:
    """With `group`, what else varies gets a table of its own, with the baselines that suit it."""
    chosen = runs[0].options.group
    probes = [run for run in runs if not run.is_baseline]
    alike = group_by(probes, lambda run: tuple(run[key] for key in chosen)).values()
    varying = dict.fromkeys(key for members in alike for key in varying_keys(members))
    keys = [key for key in varying if key not in AXES]
    if not chosen or not keys:
        yield "", runs
        return

    def suits(baseline: Run, run: Run) -> bool:
        named = (key for key in ("model", "probe") if key in keys and applies(baseline, key))
        return all(baseline[key] == run[key] for key in named)

    baselines = [run for run in runs if run.is_baseline]
    unsuited = {run for run in baselines if not any(suits(run, probe) for probe in probes)}
    for members in group_by(probes, lambda run: tuple(run[key] for key in keys)).values():
        suffix = "".join(f", {key}={shown(members[0][key])}" for key in keys)
        suited = [run for run in baselines if run in unsuited or suits(run, members[0])]
        yield suffix, members + suited


def _series(runs: Sequence[Run]) -> list[Series]:
    """The rows of one table, in order."""
    free = [key for key in AXES if key not in runs[0].options.group]
    found = []
    for members in group_by(runs, lambda run: _row_key(run, *free)).values():
        details = _details(members[0], runs, free)
        found.append(Series(members, (*_names(members[0], runs), *details), details))
    return sorted(found, key=_place)


def _names(first: Run, runs: Sequence[Run]) -> list[str]:
    """A row's control, model and probe, as far as it takes them to tell it from the others."""
    models = {run["model"] for run in runs if applies(run, "model")}
    if applies(first, "probe"):
        probes = {run["probe"] for run in runs if applies(run, "probe")}
    else:
        probes = {run["probe"] for run in runs if run["control"] == first["control"]}
    names = [first["control"]] if first.is_baseline else []
    is_nameless = not names and len(probes) == 1
    if applies(first, "model") and (len(models) > 1 or is_nameless):
        # The last part of a path does not tell /a/best from /b/best.
        short_is_enough = len(set(map(shown, models))) == len(models)
        names.append(shown(first["model"]) if short_is_enough else str(first["model"]))
    if len(probes) > 1:
        names.append(shown(first["probe"]))
    return names


def _details(first: Run, runs: Sequence[Run], free: Sequence[str]) -> tuple[str, ...]:
    """The settings that tell a row from others of its control, model and probe."""
    reads_model = applies(first, "model")
    shared = ["control", "probe", "model"] if reads_model else ["control", "probe"]
    peers = [run for run in runs if all(run[key] == first[key] for key in shared)]
    variants = list({_row_key(peer, *free): peer for peer in peers}.values())
    details = []
    for key in varying_keys(peers):
        if key in free or (not reads_model and key.startswith(("model", "precision"))):
            continue
        if key in first.options.group or not _usually_off(first, key, variants):
            details.append(f"{key.removeprefix('probe.')}={shown(first[key])}")
    return tuple(details)


def _usually_off(run: Run, key: str, variants: Sequence[Run]) -> bool:
    """An option that is off here and in most variants needs naming only where it is on."""
    if key == "probe.given":  # 0 is a layer
        return run[key] is None
    return not run[key] and 2 * sum(other[key] == run[key] for other in variants) > len(variants)


def _place(series: Series) -> tuple[Any, ...]:
    """Baselines come first. Then the user's order decides, and then names and settings."""
    run = series.runs[0]
    usual_place = [*KINDS["control"], run["control"]].index(run["control"])
    control = place_in_order(run, "control"), usual_place
    names = [(place_in_order(run, key), run[key]) for key in ("model", "probe")]
    numbers = [v for k, v in run.settings.items() if k not in AXES and type(v) in (int, float)]
    grouped = [run[key] for key in AXES if key in run.options.group]
    return not series.is_baseline, control, names, numbers, grouped, series.name
