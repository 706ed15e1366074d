"""What a split's scores rest on: the sentences that the probe had seen, and its documents."""

from collections.abc import Mapping

import numpy as np

from probes.core.files import digest
from probes.data.overlap import Seen, is_leak
from probes.data.sentence import Split
from probes.metrics.bootstrap import number_documents
from probes.metrics.names import METRICS, format_score
from probes.metrics.statistic import Statistic
from probes.runs.results import Results
from probes.scoring.base import Scored

_SOURCES = {"train": "training data", "dev": "dev data, on which its settings are chosen"}
_MOST_QUOTED = 4
_NO_DOCUMENTS = "none"

Documents = dict[tuple[str, str], str]  # from a split's name and digest to `documents_digest`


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


def documents_digest(split: Split) -> str:
    """Names how a split's sentences fall into documents, whatever those are called."""
    documents = number_documents([sentence.document for sentence in split.sentences])
    return _NO_DOCUMENTS if documents is None else digest(documents.tolist())


def documents_of(splits: Mapping[str, Split]) -> Documents:
    """The documents of each split, for `same_documents`."""
    return {(name, split.digest): documents_digest(split) for name, split in splits.items()}


def same_documents(results: Results, documents: Documents) -> bool:
    """Whether a stored run's intervals are over the documents that its sentences have now.

    Marking documents changes no sentence, so a corpus's digest does not show it.
    """
    data = results.data
    for name, unit in data.resampled.items():
        now = documents.get((name, data.digests.get(name, "")))
        if now is None:  # an analysis scored sentences of its own
            continue
        if data.documents is not None:
            if data.documents.get(name, now) != now:
                return False
        # An earlier version stored only whether there were any.
        elif unit in ("sentence", "document") and (unit == "sentence") != (now == _NO_DOCUMENTS):
            return False
    return True


def _sentences(scored: Scored, split: Split) -> np.ndarray | None:
    """The sentence of each unit, if each has one."""
    if scored.sentences is not None:
        return np.array(scored.sentences, int)
    whole = scored.unit == "sentence" and scored.units == len(split.sentences)
    return np.arange(scored.units) if whole else None
