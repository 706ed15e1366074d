"""What a split's scores rest on: the sentences that the probe had seen, and its documents."""

import numpy as np

from probes.data.overlap import Seen, is_leak
from probes.data.sentence import Split
from probes.metrics.bootstrap import number_documents
from probes.metrics.names import METRICS, format_score
from probes.metrics.statistic import Statistic
from probes.scoring.base import Scored

_SOURCES = {"train": "training data", "dev": "dev data, on which its settings are chosen"}
_MOST_QUOTED = 4


def check_overlap(scored: Scored, split: Split, seen: Seen) -> None:
    """Count the sentences that the probe had met. If they are many, score the rest as well."""
    shared = seen.shared(split)
    scored.counts.update({f"shared_with_{name}": int(s.sum()) for name, s in shared.items()})
    leaks = {name: found for name, found in shared.items() if is_leak(split, found)}
    if not leaks:
        return
    unseen, sentences = ~np.any(list(leaks.values()), 0), _sentences(scored, split)
    quoted = []
    for name, metric in METRICS.items():
        score = scored.metrics.get(name)
        if not isinstance(score, Statistic) or score.own_unit:
            continue
        if sentences is not None and unseen.any():
            part = scored.metrics[f"unseen_{name}"] = score.among(unseen[sentences])
            value = part.value() if isinstance(part, Statistic) else part
            quoted.append(f"{metric.label} is {format_score(name, value)}")
    rest = f"On the {unseen.sum():,} unseen ones, {', '.join(quoted[:_MOST_QUOTED])}."
    for name, found in leaks.items():
        scored.notes.append(
            f"{name.capitalize()} and {split.name} overlap: {found.sum():,} of {len(found):,} "
            f"{split.name} sentences are in this probe's {_SOURCES[name]}, so {split.name} scores "
            f"may be too high. {rest if quoted else 'Score it on unseen sentences.'}"
        )


def resample_documents(scored: Scored, split: Split | None) -> str:
    """Make its intervals draw whole documents, where there are any. Returns what they draw."""
    if split is None or (sentences := _sentences(scored, split)) is None:
        return scored.unit
    names = [split.sentences[index].document for index in sentences]
    documents = number_documents(names)
    if documents is None:
        if any(names) and len(names) > len(set(names)):
            scored.notes.append(
                f"The {split.name} data has too few documents or speakers to resample "
                f"({len(set(names))}), so its intervals are over {scored.unit}s and leave out "
                "how much those differ."
            )
        return scored.unit
    for score in (*scored.metrics.values(), *scored.breakdowns.values()):
        if isinstance(score, Statistic) and not score.own_unit:
            score.documents = documents
    scored.counts["documents"] = int(documents.max()) + 1
    return "document"


def _sentences(scored: Scored, split: Split) -> np.ndarray | None:
    """The sentence of each unit, if each has one."""
    if scored.sentences is not None:
        return np.array(scored.sentences, int)
    whole = scored.unit == "sentence" and scored.units == len(split.sentences)
    return np.arange(scored.units) if whole else None
