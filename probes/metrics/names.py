"""What each metric is called, which way is better, and how its values are printed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

Scale = Literal["percent", "decimal", "whole"]

UNDEFINED = "n/a"

# Priorities. Below MAIN are the headline metrics: a probe is judged by the first that it has.
MAIN = 10  # shown in short tables, such as that of selectivity
OTHER = 20  # also shown in the table of best layers
MINOR = 30  # shown only on request, and in the list of all runs


@dataclass(frozen=True)
class Metric:
    """How a metric is shown and ranked."""

    label: str
    scale: Scale = "decimal"
    priority: int = OTHER
    direction: Literal[1, -1] = 1  # -1 if lower is better


# In the order of a table's columns.
METRICS = {
    "uuas": Metric("UUAS", "percent", 2),
    "dspr": Metric("DSpr", "decimal", MAIN),
    "root_acc": Metric("Root%", "percent", MAIN),
    "nspr": Metric("NSpr", "decimal", 7),
    "uas": Metric("UAS", "percent"),
    "las": Metric("LAS", "percent", MAIN),
    "type_acc": Metric("Type accuracy", "percent"),
    "type_acc_balanced": Metric("Balanced type accuracy", "percent", MINOR),
    "tree_uas": Metric("Tree UAS", "percent", MINOR),
    "tree_las": Metric("Tree LAS", "percent", MAIN),
    "arrival_acc": Metric("Arrival accuracy", "percent", MAIN),
    "edge_f1": Metric("Edge F1", "percent", 1),
    "labelled_edge_f1": Metric("Labelled edge F1", "percent"),
    "parseval_f1": Metric("Unlabelled F1", "percent", 3),
    "parseval_precision": Metric("Unlabelled precision", "percent", MINOR),
    "parseval_recall": Metric("Unlabelled recall", "percent", MINOR),
    "labelled_f1": Metric("Labelled F1", "percent", 4),
    "labelled_precision": Metric("Labelled precision", "percent", MINOR),
    "labelled_recall": Metric("Labelled recall", "percent", MINOR),
    "span_f1": Metric("Span F1", "percent"),
    "spearman": Metric("Spearman", "decimal", 5),
    "accuracy": Metric("Accuracy", "percent", 6),
    "bits": Metric("Bits a word", direction=-1),
    "conditional_bits": Metric("Conditional bits"),  # bits saved, so more is better
    "codelength_bits": Metric("Code length in bits", "whole", direction=-1),
    "compression": Metric("Compression"),
    "pair_acc": Metric("Pair accuracy", "percent"),
    "pair_margin": Metric("Pair margin"),
    "shift": Metric("Shift in bits"),
    "steered_acc": Metric("Shifted the right way", "percent", MINOR),
    "odds": Metric("Odds in nats"),
    "selectivity": Metric("Selectivity in nats"),
    "surprisal": Metric("Bits a text", direction=-1),
    "nll": Metric("NLL", direction=-1),
    "loss": Metric("Loss", priority=MINOR, direction=-1),
}

# A metric that is not listed, such as a plugin's, is a percentage if its name has one of these.
_PERCENT_WORDS = {"uuas", "uas", "las", "acc", "accuracy", "f1", "precision", "recall"}


def describe(name: str) -> Metric:
    """The record of any metric.

    `erased_nll` and `das_odds` take after the listed metric at their end. `nll_vs_random` is a
    difference in `nll`, and `nll_vs_random_luck` the spread of the random draws behind it.
    """
    if name in METRICS:
        return METRICS[name]
    measured, is_difference, control = name.partition("_vs_")
    if is_difference:
        base = describe(measured)
        label = f"{base.label} less {control.replace('_', ' ')}"
        if control.endswith("_luck"):
            label = f"{base.label}, spread of the {control.removesuffix('_luck')} draws"
        return replace(base, label=label, priority=MINOR)
    endings = [listed for listed in METRICS if name.endswith(f"_{listed}")]
    if endings:
        ending = max(endings, key=len)
        condition = name.removesuffix(f"_{ending}").replace("_", " ")
        base = METRICS[ending]
        return replace(base, label=f"{base.label} ({condition})", priority=MINOR)
    scale: Scale = "decimal" if _PERCENT_WORDS.isdisjoint(name.split("_")) else "percent"
    return Metric(name.replace("_", " ").capitalize(), scale, MINOR)


def listed_metrics(priority: int = MINOR) -> list[str]:
    """The listed metrics of this priority or a higher one, in the order of a table's columns."""
    return [name for name, metric in METRICS.items() if metric.priority <= priority]


def headline_metrics(among: Iterable[str] = METRICS) -> list[str]:
    """Those by which a probe can be judged, with the preferred one first."""
    found = {name for name in among if describe(name).priority < MAIN}
    return sorted(found, key=lambda name: METRICS[name].priority)


def display_name(metric: str) -> str:
    """A metric's heading in tables and figures."""
    return describe(metric).label


def is_share(metric: str) -> bool:
    """Whether a metric is stored as a fraction and shown as a percentage."""
    return describe(metric).scale == "percent"


def format_score(metric: str, value: float | None) -> str:
    """A value on its metric's scale: "81.3", "0.842" or "12,500"."""
    if value is None:
        return UNDEFINED
    scale = describe(metric).scale
    if scale == "whole":
        return f"{value:,.0f}"
    return f"{100 * value:.1f}" if scale == "percent" else f"{value:.3f}"


def format_interval(metric: str, bounds: Sequence[float] | None) -> str:
    """Such as "[80.1, 82.4]", or nothing if there is no interval."""
    if not bounds:
        return ""
    return f"[{', '.join(format_score(metric, end) for end in bounds)}]"
