"""Which runs may be set side by side, what to call them, and which is best on dev."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from probes.controls import Control
from probes.core.kinds import KINDS, find
from probes.metrics.names import DISPLAY_NAMES, lower_is_better
from probes.report.runs import Estimate, Run, estimate, group_by, mean_score, same_except
from probes.runs.results import PROVENANCE_NOTES

AXES = ("layer", "rank", "seed")
REFERENCES = tuple(
    f"{name}_parseval_f1" for name in ("right_branching", "left_branching", "ceiling")
)
_MINOR = {"loss", "type_acc_balanced", "tree_uas"} | {
    f"{kind}_{part}" for kind in ("parseval", "labelled") for part in ("precision", "recall")
}
HEADLINES = ("edge_f1", "uuas", "parseval_f1", "labelled_f1", "spearman", "accuracy", "nspr")

_NOT_IN_NAMES = ("model", "layer", "seed", "control", "decoder")


def control_of(run: Run) -> type[Control]:
    """The class of a run's control. Of a plugin's nothing is known, as its code is not loaded."""
    kind = run.kind("control")
    return find("control", kind) if kind in KINDS["control"] else Control


def applies(run: Run, key: str) -> bool:
    """Whether a setting bears on a run's scores, as `model` does not on control=linear."""
    group = key.partition(".")[0]
    if group in ("model", "precision"):
        return control_of(run).reads_model and run.kind("control") != "gold_tags"
    if group in ("probe", "rank", "seed", "recipe"):
        return run.kind("control") != "linear"  # nothing is trained
    return group != "layer" or control_of(run).uses_layer


def merit(metric: str, score: float | None) -> float:
    """Higher is better."""
    return float("-inf") if score is None else -score if lower_is_better(metric) else score


def place_in_order(run: Run, *keys: str) -> list[int]:
    """Where the user's order puts its names. Those that are not listed come last."""
    order = run.options.order
    return [(*order, shown(run[k])).index(shown(run[k])) for k in keys or ("model", "probe")]


def headline(runs: Sequence[Run]) -> str:
    """The metric that picks their best layer and rank: the usual one, unless it is not shown."""
    run = runs[0]
    own = {
        "conditional_bits": run["probe.given"] is not None,
        "tree_las": run.kind("probe") == "offset",
        "las": run["probe.angular_weight"] is not None,
        "spearman": run.kind("target") == "matrix",
    }

    def defined(metrics: Iterable[str]) -> list[str]:
        return [m for m in metrics if any(run.metric(f"dev/{m}") is not None for run in runs)]

    usual = [*defined([*filter(own.get, own), *HEADLINES]), "loss"][0]
    chosen = defined(run.options.metrics)
    return chosen[0] if chosen and usual not in chosen else usual


def shown_split(runs: Sequence[Run], usual: str = "test") -> str:
    """The split that the user chose, or else the usual one, if all these runs have it."""
    wanted = filter(None, (runs[0].options.split, usual))
    return next((split for split in wanted if all(split in run.splits for run in runs)), "dev")


@dataclass(frozen=True)
class Series:
    """Fits of one probe on one model that differ only in layer, rank and seed."""

    runs: Sequence[Run]
    parts: tuple[str, ...] = ()  # of its name
    details: tuple[str, ...] = ()  # those of the parts that are settings, such as "error=squared"
    variant: int = 0  # numbers its probe and details, alike for every model and dataset

    @property
    def name(self) -> str:
        return ", ".join(self.parts)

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
        return merit(self.primary, mean_score(seeds, f"dev/{self.primary}"))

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
        """The chosen or headline metrics that any of its runs has, in a table's order."""
        found = {key.rpartition("/")[2] for run in self.runs for key in run.results.metrics}
        if chosen := self.runs[0].options.metrics:
            return [name for name in dict.fromkeys(chosen) if name in found]
        minor = _MINOR if "las" in found else {*_MINOR, "uas"}
        names = dict.fromkeys([*DISPLAY_NAMES, *(series.primary for series in self.series)])
        return [name for name in names if name in found - minor]

    def references(self) -> list[str]:
        """Scores that PARSEVAL is always shown beside, which owe nothing to the model."""
        wanted = [m for m in REFERENCES if m not in self.metrics()]
        held = [m for m in wanted if any(r.metric(f"dev/{m}") is not None for r in self.runs)]
        return held if "parseval_f1" in self.metrics() else []

    def describe(self, split: str) -> str:
        """What a score on this split rests on, for a caption."""
        run = self.runs[0]
        count = run.sentences(split)
        facts = [f"{count:,} {split} sentences"] if count else []
        facts += [f"dataset.limit={run['dataset.limit']}"] if run["dataset.limit"] else []
        facts += [f"{name}={value}" for name, value in run.results.conventions.items()]
        if held_out := run["dataset.hold_out"]:
            facts.append(f"test is {held_out} alone, and dev is the other treebanks")
        models = {shown(run["model"]) for run in self.runs if applies(run, "model")}
        model = f"Model: {models.pop()}. " if len(models) == 1 else ""
        return model + (f"Data: {', '.join(facts)}." if facts else "")


def comparable_fits(runs: Iterable[Run]) -> list[Run]:
    """Fits scored against the corpus's own structure. The same fit in two folders counts once."""
    fits = (run for run in runs if run.is_fit and not control_of(run).own_gold)
    return list({run.results.identity: run for run in fits}.values())


def groups(runs: Sequence[Run]) -> list[Group]:
    """One for each table of best layers. Those with none of the chosen metrics are left out."""
    found = list(group_by(comparable_fits(runs), _data_key).values())
    tables = [
        (_title(members[0], [other[0] for other in found]) + suffix, _series(some))
        for members in found
        for suffix, some in _facets(_baselines_once(members))
    ]
    variants: dict[Any, int] = {}
    for series in sorted((s for _, own in tables for s in own), key=lambda s: s.is_baseline):
        variants.setdefault(_variant(series), len(variants))
    result = []
    for number, (title, own) in enumerate(tables, 1):
        numbered = [replace(series, variant=variants[_variant(series)]) for series in own]
        result.append(Group(title, f"_{number}" if len(tables) > 1 else "", numbered))
    return [group for group in result if group.metrics() or not runs[0].options.metrics]


def _variant(series: Series) -> tuple[str, ...]:
    return series.runs[0]["probe"], *series.details


def _title(run: Run, samples: Sequence[Run]) -> str:
    def plain(run: Run) -> str:
        held_out = f", held out: {run['dataset.hold_out']}" if run["dataset.hold_out"] else ""
        return f"{run['dataset']}, {run['target']}{held_out}"

    title, twins = plain(run), [other for other in samples if plain(other) == plain(run)]
    if len(twins) > 1:
        own_probe = sum(other["probe"] == run["probe"] for other in twins) == 1
        number = f"group {samples.index(run) + 1}" + f", with {run['probe']}" * own_probe
        title += f" ({_tell_apart(run, twins) or number})"
    return title if run.provenance == "gold" else f"{title} ({run.provenance} data)"


def _baselines_once(runs: Sequence[Run]) -> list[Run]:
    """A sweep fits a baseline that reads no model once for each model, and `linear` more often."""

    def scores(run: Run) -> set[tuple[str, float | None]]:
        return {item for item in run.results.metrics.items() if not item[0].endswith("/loss")}

    spare = [run for run in runs if not applies(run, "model")]
    kept: list[Run] = []
    for run in sorted(spare, key=lambda run: -len(scores(run))):
        if not any(
            _identity(run, "layer") == _identity(other, "layer")
            if applies(run, "probe")
            else run["control"] == other["control"] and scores(run) <= scores(other)
            for other in kept
        ):
            kept.append(run)
    return [run for run in runs if applies(run, "model")] + kept


def _identity(run: Run, *free: str) -> str:
    return same_except(run, *free, *(() if applies(run, "model") else ("model", "precision")))


def _facets(runs: list[Run]) -> Iterator[tuple[str, list[Run]]]:
    """With `group`, what else varies gets a table of its own, with the baselines that suit it."""
    chosen = runs[0].options.group
    probes = [run for run in runs if run["control"] == "none"]
    alike = group_by(probes, lambda run: tuple(run[key] for key in chosen)).values()
    varying = dict.fromkeys(key for some in alike for key in varying_keys(some) if chosen)
    keys = [key for key in varying if key not in AXES]
    if not keys:
        yield "", runs
        return

    def suits(baseline: Run, run: Run) -> bool:
        named = (key for key in ("model", "probe") if key in keys and applies(baseline, key))
        return all(baseline[key] == run[key] for key in named)

    baselines = [run for run in runs if run["control"] != "none"]
    strays = {baseline for baseline in baselines if not any(suits(baseline, r) for r in probes)}
    for some in group_by(probes, lambda run: tuple(run[key] for key in keys)).values():
        title = "".join(f", {key}={shown(some[0][key])}" for key in keys)
        yield title, some + [run for run in baselines if run in strays or suits(run, some[0])]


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
    scoring = [results.conventions, results.config["target"], run["dataset.hold_out"]]
    return json.dumps([results.data.corpus, *scoring])


def _tell_apart(run: Run, twins: Sequence[Run]) -> str:
    keys = [k for k in varying_keys(twins) if k.startswith(("dataset.", "target.", "probe.tags"))]
    return ", ".join(f"{key.partition('.')[2]}={shown(run[key])}" for key in keys)


def _series(runs: Sequence[Run]) -> list[Series]:
    free = [key for key in AXES if key not in runs[0].options.group]
    models = {run["model"] for run in runs if applies(run, "model")}
    short = shown if len(set(map(shown, models))) == len(models) else str  # /a/best and /b/best
    found = []
    for members in group_by(runs, lambda run: _identity(run, *free)).values():
        first = members[0]
        own = [key for key in ("model", "probe") if applies(first, key)]
        kin = [run for run in runs if run["control"] == first["control"]]
        peers = [r for r in kin if all(r[key] == first[key] for key in {*own, "probe"})]
        variants = list({_identity(peer, *free): peer for peer in peers}.values())
        details = tuple(
            f"{key.removeprefix('probe.')}={shown(first[key])}"
            for key in varying_keys(peers)
            if key not in free and ("model" in own or not key.startswith(("model", "precision")))
            if key in first.options.group or not _usually_off(first, key, variants)
        )
        probes = {r["probe"] for r in runs if applies(r, "probe")} if "probe" in own else set()
        parts = [] if first["control"] == "none" else [first["control"]]
        if "model" in own and (len(models) > 1 or not (parts or len(probes) > 1)):
            parts.append(short(first["model"]))
        if len(probes or {run["probe"] for run in kin}) > 1:
            parts.append(shown(first["probe"]))
        found.append(Series(members, (*parts, *details), details))
    return sorted(found, key=_place)


def _usually_off(run: Run, key: str, variants: Sequence[Run]) -> bool:
    """An option that is off here and in most variants needs naming only where it is on."""
    if key == "probe.given":  # 0 is a layer
        return run[key] is None
    return not run[key] and 2 * sum(other[key] == run[key] for other in variants) > len(variants)


def _place(series: Series) -> tuple[Any, ...]:
    run = series.runs[0]
    control = [*KINDS["control"], run["control"]].index(run["control"])
    numbers = [v for k, v in run.settings.items() if k not in AXES and type(v) in (int, float)]
    names = [(place_in_order(run, key), run[key]) for key in ("model", "probe")]
    grouped = [run[key] for key in AXES if key in run.options.group]
    kind = place_in_order(run, "control"), control
    return not series.is_baseline, kind, names, numbers, grouped, series.name


@dataclass(frozen=True)
class Best:
    """The layer that is best on dev, with its score on the split that is shown."""

    layer: int
    score: Estimate
    runs: Sequence[Run]  # its seeds


def reported_key(run: Run) -> str:
    return f"{shown_split([run])}/{headline([run])}"


def scored_fits(runs: Iterable[Run]) -> list[Run]:
    return [
        run
        for run in comparable_fits(runs)
        if any(f"dev/{m}" in run.results.metrics for m in run.options.metrics or HEADLINES)
    ]


def best_layer(runs: Sequence[Run]) -> Best | None:
    """Of runs that differ only in layer and seed. None if no layer has a defined score."""
    seeds = Series(runs).best()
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
