"""Codes that read no vectors, only counts of the labels sent so far: the floor of a code length.

Each function takes the gold arrays of the sentences already sent and of a new block, and gives the
block's cost in nats. Class k is k + 1 in a gold array. Every count starts at a half.
"""

from collections.abc import Sequence

import numpy as np

from probes.data.examples import Gold

PRIOR = 0.5
# Heads farther away than this share one count on each side.
FARTHEST = 20


def class_nats(sent: Sequence[Gold], block: Sequence[Gold], name: str, classes: int) -> float:
    """Each label under `name` has the probability of its class's count."""
    counts = PRIOR + _class_counts(sent, name, classes)
    return float(-_class_counts(block, name, classes) @ np.log(counts / counts.sum()))


def _class_counts(sentences: Sequence[Gold], name: str, classes: int) -> np.ndarray:
    labels = np.concatenate([gold[name] for gold in sentences]).astype(int)
    return np.bincount(labels, minlength=classes + 1)[1:]


def span_nats(sent: Sequence[Gold], block: Sequence[Gold]) -> float:
    """Each label of each span is a choice of two, with the probability of that label's count."""
    seen = np.concatenate([gold["labels"] for gold in sent])
    new = np.concatenate([gold["labels"] for gold in block])
    present = (seen.sum(0) + PRIOR) / (len(seen) + 2 * PRIOR)
    return float(-np.log(np.where(new, present, 1 - present)).sum())


def arc_nats(sent: Sequence[Gold], block: Sequence[Gold], relations: int) -> float:
    """A head and relation weigh as much as arcs of that signed distance and relation were chosen.

    A count is divided by how often its distance was on offer, and each word's weights are then
    normalised over the heads that its sentence has. The root counts as distance 0.
    """
    chosen = np.zeros((2 * FARTHEST + 1, relations))
    offered = np.zeros(2 * FARTHEST + 1)
    for gold in sent:
        on_offer, arcs = _arcs(gold)
        np.add.at(chosen, arcs, 1)
        offered += np.bincount(on_offer.flatten(), minlength=len(offered))
    weights = (chosen + PRIOR / relations) / (offered[:, None] + 1)
    weights[FARTHEST, 1:] = 0  # the root has no relation to choose
    totals = weights.sum(1)
    nats = 0.0
    for gold in block:
        on_offer, arcs = _arcs(gold)
        nats -= np.log(weights[arcs] / totals[on_offer].sum(1)).sum()
    return float(nats)


def _arcs(gold: Gold) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """For the m coded words: each head's distance (m, n), and the gold distance and relation."""
    parents, types = gold["parents"].astype(int), gold["types"].astype(int)
    positions = np.arange(len(parents))
    words = np.flatnonzero((parents < 0) | (types > 0))
    on_offer = np.clip(positions - words[:, None], -FARTHEST, FARTHEST) + FARTHEST
    heads = np.where(parents < 0, positions, parents)[words]
    return on_offer, (on_offer[np.arange(len(words)), heads], np.maximum(types[words] - 1, 0))
