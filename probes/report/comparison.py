"""Which runs may be set side by side, what to call them, and which is best on dev."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from probes.controls import Control
from probes.core.kinds import KINDS, find
from probes.metrics.names import DISPLAY_NAMES, display_name
from probes.report.runs import Estimate, Run, estimate, group_by, mean_score, same_except
from probes.runs.results import PROVENANCE_NOTES

AXES = ("layer", "rank", "seed")
REFERENCES = tuple(
    f"{name}_parseval_f1" for name in ("right_branching", "left_branching", "ceiling")
)
_MINOR = {"loss", "type_acc_balanced", "tree_uas"} | {
    f"{kind}_{part}" for kind in ("parseval", "labelled") for part in ("precision", "recall")
}
HEADLINES = ("uuas", "parseval_f1", "labelled_f1", "spearman", "accuracy", "nspr")

_NOT_IN_NAMES = ("model", "layer", "seed", "control", "decoder")


def control_of(run: Run) -> type[Control]:
    """The class of a run's control. Of a plugin's nothing is known, as its code is not loaded."""
    kind = run.results.config.get("control", {}).get("kind", run["control"])
    return find("control", kind) if kind in KINDS["control"] else Control


def headline(runs: Sequence[Run]) -> str:
    """The metric by which the best layer and rank of these runs are picked."""
    order = HEADLINES if runs[0]["probe.angular_weight"] is None else ("las", *HEADLINES)
    held = [m for m in order if any(f"dev/{m}" in run.results.metrics for run in runs)]
    defined = (m for m in held if any(run.metric(f"dev/{m}") is not None for run in runs))
    return next(defined, "loss")


@dataclass(frozen=True)
class Series:
    """Fits of one probe on one model that differ only in layer, rank and seed."""

    name: str
    runs: Sequence[Run]

    @property
    def is_baseline(self) -> bool:
        return bool(self.runs[0]["control"] != "none")

    @property
    def primary(self) -> str:
        """The metric by which its best layer and rank are picked."""
        return headline(self.runs)

    def cells(self) -> dict[tuple[int, int], list[Run]]:
        """The seeds of each layer and rank."""
        return dict(sorted(group_by(self.runs, lambda run: (run["layer"], run["rank"])).items()))

    def dev_score(self, seeds: Sequence[Run]) -> float:
        score = mean_score(seeds, f"dev/{self.primary}")
        return float("-inf") if score is None else -score if self.primary == "loss" else score

    def best(self) -> list[Run]:
        """The seeds of the layer and rank that are best on dev. Test is never consulted."""
        return max(self.cells().values(), key=self.dev_score)


@dataclass(frozen=True)
class Group:
    """Fits on the same data, scored under the same conventions."""

    title: str
    key: str  # ends the names of its files; empty if it is the only group
    series: Sequence[Series]

    @property
    def runs(self) -> list[Run]:
        return [run for series in self.series for run in series.runs]

    @property
    def footnote(self) -> str:
        return PROVENANCE_NOTES.get(self.runs[0].provenance, "")

    def metrics(self) -> list[str]:
        """The headline metrics that any of its runs has, in the order of a table's columns."""
        found = {key.partition("/")[2] for run in self.runs for key in run.results.metrics}
        minor = _MINOR if "las" in found else {*_MINOR, "uas"}
        return [name for name in DISPLAY_NAMES if name in found - minor]

    def references(self) -> list[str]:
        """Scores that PARSEVAL is always shown beside, which owe nothing to the model."""
        return [m for m in REFERENCES if any(r.metric(f"dev/{m}") is not None for r in self.runs)]


def comparable_fits(runs: Iterable[Run]) -> list[Run]:
    """Fits scored against the corpus's own structure. The same fit in two folders counts once."""
    fits = (run for run in runs if run.is_fit and not control_of(run).own_gold)
    return list({run.results.identity: run for run in fits}.values())


def groups(runs: Sequence[Run]) -> list[Group]:
    found = list(group_by(comparable_fits(runs), _data_key).values())
    result = []
    for number, members in enumerate(found, 1):
        first = members[0]
        title = f"{first['dataset']}, {first['target']}"
        twins = [m[0] for m in found if f"{m[0]['dataset']}, {m[0]['target']}" == title]
        if len(twins) > 1:
            title += f" ({_tell_apart(first, twins) or f'group {number}'})"
        if first.provenance != "gold":
            title += f" ({first.provenance} data)"
        result.append(Group(title, f"_{number}" if len(found) > 1 else "", _series(members)))
    return result


def leaks(runs: Sequence[Run]) -> list[str]:
    """The notes on scores of seen data, once each, without each run's own figures."""
    notes = (note for run in runs for note in run.results.notes if " overlap: " in note)
    return list(dict.fromkeys(note.partition(" On the ")[0] for note in notes))


def mismatches(runs: Sequence[Run]) -> list[str]:
    """Warnings about runs whose scores cannot be compared."""
    fits = [run for run in runs if run.is_fit]
    warnings = []
    by_data = group_by(fits, lambda run: run.results.data.corpus)
    if len(by_data) > 1:
        described = "; ".join(
            f"{len(members)} on {members[0]['dataset']} for {members[0]['target']}, "
            f"digest {corpus[:6]}"
            for corpus, members in by_data.items()
        )
        warnings.append(
            f"These runs differ in data or in the items taken from it ({described}). "
            "Compare only within a table."
        )
    if old := [r for r in runs if not r.results.data.resampled and r.provenance != "synthetic"]:
        warnings.append(
            f"{len(old)} runs, such as {old[0].folder.name}, were stored with intervals over "
            "sentences, which are too narrow if the corpus has documents. Evaluate them again."
        )
    for name in sorted({name for run in runs for name in run.results.conventions}):
        values = {str(c[name]) for run in runs if name in (c := run.results.conventions)}
        if len(values) > 1:
            warnings.append(
                f"These runs differ in the metric convention {name} "
                f"({', '.join(sorted(values))}). Compare only within a table."
            )
    return warnings


def varying_keys(runs: Sequence[Run]) -> list[str]:
    """The settings that differ among `runs`, without those that follow from a group's name."""
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    varying = []
    for key in keys:
        group, dotted, _ = key.partition(".")
        # A recipe's details follow from the probe and the target too.
        owners = (group, "probe", "target") if group == "recipe" else (group,)
        peers = group_by(runs, lambda run: tuple(run[o] for o in owners)) if dotted else {(): runs}  # noqa: B023
        if any(len({run[key] for run in members}) > 1 for members in peers.values()):
            varying.append(key)
    return varying


def shown(value: Any) -> str:
    if isinstance(value, str) and PurePath(value).is_absolute():
        return PurePath(value).name
    return f"{value:g}" if isinstance(value, float) else str(value)


def _data_key(run: Run) -> str:
    results = run.results
    return json.dumps([results.data.corpus, results.conventions, results.config["target"]])


def _tell_apart(run: Run, twins: Sequence[Run]) -> str:
    keys = [key for key in varying_keys(twins) if key.startswith(("dataset.", "target."))]
    return ", ".join(f"{key.partition('.')[2]}={shown(run[key])}" for key in keys)


def _series(runs: Sequence[Run]) -> list[Series]:
    by_settings = group_by(runs, lambda run: same_except(run, *AXES))
    names = [key for key in ("model", "probe") if len({run[key] for run in runs}) > 1]
    found = []
    for members in by_settings.values():
        first = members[0]
        peers = [r for r in runs if all(r[k] == first[k] for k in ("model", "probe", "control"))]
        variants = list({same_except(peer, *AXES): peer for peer in peers}.values())
        details = [
            k for k in varying_keys(peers) if k not in AXES and not _usually_off(first, k, variants)
        ]
        parts = [shown(first[key]) for key in names or ["model"]]
        if first["control"] != "none":
            parts = [first["control"], *(parts if names else [])]
        parts += [f"{key.removeprefix('probe.')}={shown(first[key])}" for key in details]
        found.append(Series(", ".join(parts), members))
    return sorted(found, key=_place)


def _usually_off(run: Run, key: str, variants: Sequence[Run]) -> bool:
    """An option that is off here and in most variants needs naming only where it is on."""
    return not run[key] and 2 * sum(other[key] == run[key] for other in variants) > len(variants)


def _place(series: Series) -> tuple[Any, ...]:
    run = series.runs[0]
    control = [*KINDS["control"], run["control"]].index(run["control"])
    numbers = [v for k, v in run.settings.items() if k not in AXES and type(v) in (int, float)]
    return not series.is_baseline, control, run["model"], run["probe"], numbers, series.name


@dataclass(frozen=True)
class Best:
    """The layer that is best on dev, with its score on test (on dev if there is no test)."""

    layer: int
    score: Estimate
    runs: Sequence[Run]  # its seeds


def reported_key(run: Run) -> str:
    name = headline([run])
    return f"test/{name}" if f"test/{name}" in run.results.metrics else f"dev/{name}"


def scored_fits(runs: Iterable[Run]) -> list[Run]:
    return [
        run
        for run in comparable_fits(runs)
        if any(f"dev/{m}" in run.results.metrics for m in HEADLINES)
    ]


def best_layer(runs: Sequence[Run]) -> Best | None:
    """Of runs that differ only in layer and seed. None if no layer has a defined score."""
    seeds = Series("", runs).best()
    score = estimate(seeds, reported_key(seeds[0])) if headline(seeds) != "loss" else None
    return Best(seeds[0]["layer"], score, seeds) if score else None


def across_models(run: Run) -> str:
    """A key shared by runs of one experiment on any model, at any layer and seed."""
    return json.dumps([same_except(run, "model", "layer", "seed"), run["model.pooling"]])


def series_names(samples: Sequence[Run]) -> list[str]:
    """A distinct name for each series, from one run of each: its target, and what else differs."""
    names = []
    for run in samples:
        rivals = [other for other in samples if other["target"] == run["target"]]
        keys = [key for key in varying_keys(rivals) if key.split(".")[0] not in _NOT_IN_NAMES]
        parts = [run["target"], *(f"{key}={shown(run[key])}" for key in keys)]
        if run["control"] != "none":
            parts.append(f"control={run['control']}")
        if run.provenance != "gold":
            parts.append(f"{run.provenance} data")
        names.append(", ".join(parts))
    return [f"{n} ({i + 1})" if names.count(n) > 1 else n for i, n in enumerate(names)]


def score_label(run: Run) -> str:
    split, _, metric = reported_key(run).partition("/")
    return f"{display_name(metric)}, {split}"
