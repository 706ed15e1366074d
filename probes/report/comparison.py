"""Which settings bear on a run, what to call it, and which layer and rank are best on dev."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from probes.controls import Control
from probes.core.kinds import KINDS, find
from probes.metrics.names import describe, headline_metrics
from probes.report.runs import Estimate, Run, estimate, group_by, mean_score, same_except
from probes.report.training_axis import stage_of

AXES = ("layer", "rank", "seed")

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
    """The score with its sign turned so that higher is better. An undefined one is worst."""
    return float("-inf") if score is None else describe(metric).direction * score


def shown(value: Any) -> str:
    """A setting as a table shows it. Of a full path, that is the last part."""
    if isinstance(value, str) and PurePath(value).is_absolute():
        return PurePath(value).name
    return f"{value:g}" if isinstance(value, float) else str(value)


def place_in_order(run: Run, *keys: str) -> list[tuple[int, str, float]]:
    """Where the user's order puts its names. The rest come last, with checkpoints by step."""
    order = run.options.order
    places = []
    for key in keys or ("model", "probe"):
        name = shown(run[key])
        listed = order.index(name) if name in order else len(order)
        stage = stage_of(run) if key == "model" else None
        places.append((listed, stage.family, stage.step) if stage else (listed, "", 0.0))
    return places


def headline(runs: Sequence[Run]) -> str:
    """The metric that picks their best layer and rank: the usual one, unless it is not shown."""
    run = runs[0]
    special = {
        "conditional_bits": run["probe.given"] is not None,
        "tree_las": run.kind("probe") in ("offset", "incremental"),
        "las": run["probe.angular_weight"] is not None,
        "spearman": run.kind("target") == "matrix",
    }

    def defined(metrics: Iterable[str]) -> list[str]:
        return [m for m in metrics if any(run.metric(f"dev/{m}") is not None for run in runs)]

    candidates = defined([*filter(special.get, special), *headline_metrics()])
    usual = candidates[0] if candidates else "loss"
    chosen = defined(run.options.metrics)
    return chosen[0] if chosen and usual not in chosen else usual


def shown_split(runs: Sequence[Run], usual: str = "test") -> str:
    """The split that the user chose, or else the usual one, if all these runs have it."""
    for split in (runs[0].options.split, usual):
        if split and all(split in run.splits for run in runs):
            return split
    return "dev"


def reported_key(run: Run) -> str:
    """Its headline metric on the split that is shown, such as "test/uuas"."""
    return f"{shown_split([run])}/{headline([run])}"


def varying_keys(runs: Sequence[Run]) -> list[str]:
    """The settings that differ among `runs`, without those that follow from a group's name."""

    def varies(key: str) -> bool:
        group, dotted, _ = key.partition(".")
        owners = [group] if dotted else []
        if group == "recipe" and dotted:  # its details follow from the probe and the target too
            owners += ["probe", "target"]
        peers = group_by(runs, lambda run: tuple(run[owner] for owner in owners))
        return any(len({run[key] for run in alike}) > 1 for alike in peers.values())

    return list(filter(varies, dict.fromkeys(key for run in runs for key in run.settings)))


@dataclass(frozen=True)
class Series:
    """Fits of one probe on one model that differ only in layer, rank and seed."""

    runs: Sequence[Run]
    parts: tuple[str, ...] = ()  # of its name
    details: tuple[str, ...] = ()  # those of the parts that are settings, such as "error=squared"
    variant: int = 0  # numbers its probe and details, alike for every model and dataset

    @property
    def name(self) -> str:
        """What tells it from the other rows of its table."""
        return ", ".join(self.parts)

    @property
    def is_baseline(self) -> bool:
        """Whether its runs have a control."""
        return self.runs[0].is_baseline

    @property
    def primary(self) -> str:
        """The metric by which its best layer and rank are picked."""
        return headline(self.runs)

    def cells(self) -> dict[tuple[int, int], list[Run]]:
        """The seeds of each layer and rank."""
        return dict(sorted(group_by(self.runs, lambda run: (run["layer"], run["rank"])).items()))

    def dev_score(self, seeds: Sequence[Run]) -> float:
        """The merit on dev of one of its cells."""
        return merit(self.primary, mean_score(seeds, f"dev/{self.primary}"))

    def best(self) -> list[Run]:
        """The seeds of the layer and rank that are best on dev. Test is never consulted."""
        return max(self.cells().values(), key=self.dev_score)


@dataclass(frozen=True)
class Best:
    """The layer that is best on dev, with its score on the split that is shown."""

    layer: int
    score: Estimate
    runs: Sequence[Run]  # its seeds


def best_layer(runs: Sequence[Run]) -> Best | None:
    """Of runs that differ only in layer and seed. None if no layer has a defined score."""
    seeds = Series(runs).best()
    if headline(seeds) == "loss":
        return None
    score = estimate(seeds, reported_key(seeds[0]))
    return Best(seeds[0]["layer"], score, seeds) if score else None


def comparable_fits(runs: Iterable[Run]) -> list[Run]:
    """Fits scored against the corpus's own structure. The same fit in two folders counts once."""
    fits = (run for run in runs if run.is_fit and not control_of(run).own_gold)
    return list({run.results.identity: run for run in fits}.values())


def scored_fits(runs: Iterable[Run]) -> list[Run]:
    """The comparable fits that have a chosen metric, or else a headline one."""

    def is_scored(run: Run) -> bool:
        metrics = run.options.metrics or headline_metrics()
        return any(f"dev/{metric}" in run.results.metrics for metric in metrics)

    return list(filter(is_scored, comparable_fits(runs)))


def across_models(run: Run) -> tuple[str, str]:
    """A key shared by runs of one experiment on any model, at any layer and seed."""
    return same_except(run, "model", "layer", "seed"), str(run["model.pooling"])


def series_names(samples: Sequence[Run]) -> list[str]:
    """A distinct name for each series, from one run of each: its target, and what else differs."""
    names = []
    for run in samples:
        peers = [other for other in samples if other["target"] == run["target"]]
        keys = [key for key in varying_keys(peers) if key.split(".")[0] not in _NOT_IN_NAMES]
        parts = [run["target"], *(f"{key}={shown(run[key])}" for key in keys)]
        if run.is_baseline:
            parts.append(f"control={run['control']}")
        if run.provenance != "gold":
            parts.append(f"{run.provenance} data")
        names.append(", ".join(parts))
    return [
        f"{name} ({number})" if names.count(name) > 1 else name
        for number, name in enumerate(names, 1)
    ]
