"""How metrics are shown to people: shares as percentages, correlations as they are."""

from collections.abc import Sequence

# In the order of a table's columns. A name with one of these at its end is shown the same way.
DISPLAY_NAMES = {
    "uuas": "UUAS",
    "dspr": "DSpr",
    "root_acc": "Root%",
    "nspr": "NSpr",
    "uas": "UAS",
    "las": "LAS",
    "type_acc": "Type accuracy",
    "type_acc_balanced": "Balanced type accuracy",
    "tree_uas": "Tree UAS",
    "tree_las": "Tree LAS",
    "edge_f1": "Edge F1",
    "labelled_edge_f1": "Labelled edge F1",
    "parseval_f1": "Unlabelled F1",
    "parseval_precision": "Unlabelled precision",
    "parseval_recall": "Unlabelled recall",
    "labelled_f1": "Labelled F1",
    "labelled_precision": "Labelled precision",
    "labelled_recall": "Labelled recall",
    "span_f1": "Span F1",
    "spearman": "Spearman",
    "accuracy": "Accuracy",
    "bits": "Bits a word",
    "conditional_bits": "Conditional bits",
    "codelength_bits": "Code length in bits",
    "compression": "Compression",
    "pair_acc": "Pair accuracy",
    "pair_margin": "Pair margin",
    "shift": "Shift in bits",
    "nll": "NLL",
    "loss": "Loss",
}
_SHARES = {"uuas", "uas", "las", "acc", "accuracy", "f1", "precision", "recall"}
_COSTS = {"bits", "codelength_bits", "nll", "loss"}
UNDEFINED = "n/a"


def display_name(metric: str) -> str:
    if metric in DISPLAY_NAMES:
        return DISPLAY_NAMES[metric]
    for name in sorted(DISPLAY_NAMES, key=len, reverse=True):
        if metric.endswith(f"_{name}"):
            return f"{DISPLAY_NAMES[name]} ({metric.removesuffix(f'_{name}').replace('_', ' ')})"
    return metric.replace("_", " ").capitalize()


def is_share(metric: str) -> bool:
    return not _SHARES.isdisjoint(metric.split("_"))


def lower_is_better(metric: str) -> bool:
    """Not so for `conditional_bits`, which are bits saved."""
    return metric in _COSTS


def format_score(metric: str, value: float | None) -> str:
    if value is None:
        return UNDEFINED
    if metric.endswith("codelength_bits"):
        return f"{value:,.0f}"
    return f"{100 * value:.1f}" if is_share(metric) else f"{value:.3f}"


def format_interval(metric: str, bounds: Sequence[float] | None) -> str:
    return f"[{', '.join(format_score(metric, end) for end in bounds)}]" if bounds else ""
