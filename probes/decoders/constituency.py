"""From depths and distances, or from bracket tags, to constituency trees."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from probes.data.sentence import Bracket, Sentence
from probes.data.spans import Span, borders, branching_spans, depths_and_gaps

Array = TypeVar("Array", np.ndarray, Tensor)

_FAR = 1e6  # larger than any depth, but finite so that no gradient is NaN

AT_ROOT = "root"


def meeting_depths(distances: Array, depths: Array) -> Array:
    """The depth of each pair's lowest common ancestor, (..., n, n), (..., n) -> (..., n, n)."""
    return (depths[..., :, None] + depths[..., None, :] - distances) / 2


def top_down(distances: np.ndarray, depths: np.ndarray, tolerance: float) -> list[list[Span]]:
    """Split each span where two neighbouring words have the shallowest common ancestor.

    Takes distances (batch, n, n) and depths (batch, n), and returns each sentence's spans. Nodes
    may have any number of children.
    """
    gaps = meeting_depths(distances, depths).diagonal(1, 1, 2)
    return [list(cut_at_gaps(row, tolerance)) for row in gaps.tolist()]


def cut_at_gaps(gaps: Sequence[float], tolerance: float = 0) -> dict[Span, list[int]]:
    """Build a tree from the top, and map each node's span to the gaps between its children.

    `gaps[k]` is the depth of the common ancestor of words k and k + 1. A span is split at its
    shallowest gap, and at every other gap within `tolerance` of that one.
    """
    nodes = {}
    unsplit = [(0, len(gaps) + 1)] if gaps else []
    while unsplit:
        start, end = unsplit.pop()
        deepest_cut = min(gaps[start : end - 1]) + tolerance
        cuts = [gap for gap in range(start, end - 1) if gaps[gap] <= deepest_cut]
        nodes[start, end] = cuts
        children = pairwise([start, *(gap + 1 for gap in cuts), end])
        unsplit += [(left, right) for left, right in children if right - left > 1]
    return nodes


def span_scores(meet: Tensor, mask: Tensor) -> Tensor:
    """Score each span of words i to j as a phrase, (batch, n, n), (batch, n) -> (batch, n, n).

    `meet` holds the depths of lowest common ancestors. The score at [i, j] is the mean of two
    margins: how much deeper i and j meet than the same pair widened by one word, and how much
    deeper the span's shallowest gap is than the gaps at its edges.

    In a tree the score is at least 1 for a phrase and at most 0 for any other span. It is huge for
    the whole sentence, and has no meaning unless i < j < length.
    """
    meet = torch.where(mask[:, :, None] * mask[:, None, :] > 0, meet, -_FAR)
    shifted = pad(meet, (0, 1, 1, 0), value=-_FAR)
    widened = torch.maximum(shifted[:, :-1, :-1], shifted[:, 1:, 1:])
    gaps = shifted.diagonal(dim1=1, dim2=2)  # gap k lies before word k
    edges = torch.maximum(gaps[:, :-1, None], gaps[:, None, 1:])
    words = torch.arange(meet.shape[1], device=meet.device)
    gaps_after_start = torch.where(words[:, None] < words, gaps[:, None, :-1], _FAR)
    inner = gaps_after_start.cummin(2).values
    return (meet - widened + inner - edges) / 2


def best_spans(scores: np.ndarray) -> list[list[Span]]:
    """Find the non-crossing spans with the greatest total score by CKY, from (batch, n, n).

    Spans that score zero or less are left out, so nodes may have any number of children.
    """
    size = scores.shape[1]
    gains = np.maximum(scores, 0)
    best = np.zeros(scores.shape)  # the best total within words i to j
    cuts = np.zeros(scores.shape, dtype=np.int64)  # the last word of the best left child
    for width in range(1, size):
        first = np.arange(size - width)
        last = first + width
        middle = first[:, None] + np.arange(width)
        totals = best[:, first[:, None], middle] + best[:, middle + 1, last[:, None]]
        best[:, first, last] = totals.max(2) + gains[:, first, last]
        cuts[:, first, last] = first + totals.argmax(2)
    return [_trace(*tables) for tables in zip(cuts, gains, strict=True)]


def _trace(cuts: np.ndarray, gains: np.ndarray) -> list[Span]:
    """Follow one sentence's CKY back-pointers, and collect the spans with a positive score."""
    spans = []
    waiting = [(0, len(cuts) - 1)]
    while waiting:
        first, last = waiting.pop()
        if first < last:
            if gains[first, last] > 0:
                spans.append((first, last + 1))
            cut = int(cuts[first, last])
            waiting += [(first, cut), (cut + 1, last)]
    return spans


class Tags(NamedTuple):
    """A labelled tree as tags on words and on the gaps between them (Arps et al. 2022).

    A label is a whole unary chain, from the top and with spaces between; it may be empty.
    """

    ancestors: Sequence[str]  # for each gap, the label of its two words' lowest common ancestor
    steps: Sequence[str]  # for each gap, that node's depth less the previous gap's, or AT_ROOT
    leaves: Sequence[str]  # for each word, the label of its one-word constituent


def chains(sentence: Sentence) -> dict[Span, list[str]]:
    """Map each span to its unary chain of labels, from the top. Any other span gives []."""
    found = defaultdict(list)
    for label, start, end in sentence.brackets:
        found[start, end].append(label)
    return found


def encode(sentence: Sentence) -> Tags:
    """Turn a sentence's gold tree into tags."""
    size = len(sentence)
    spans = branching_spans(sentence)
    labels = chains(sentence)
    ancestors = [""] * (size - 1)
    for span, cuts in borders(spans).items():
        for cut in cuts[1:-1]:
            ancestors[cut - 1] = " ".join(labels[span])
    _, gap_depths = depths_and_gaps(spans, size)
    depths = [0, *gap_depths.tolist()]
    steps = [f"{depths[k] - depths[k - 1]:+}" if depths[k] else AT_ROOT for k in range(1, size)]
    leaves = [" ".join(labels[word, word + 1]) for word in range(size)]
    return Tags(ancestors, steps, leaves)


def decode(tags: Tags) -> tuple[Bracket, ...]:
    """Turn tags into brackets, parents first.

    Even inconsistent tags give a tree: a node takes the label that most of its gaps name.
    """
    depths = [0]
    for step in tags.steps:
        depths.append(0 if step == AT_ROOT else max(1, depths[-1] + int(step)))
    labels = {(word, word + 1): label for word, label in enumerate(tags.leaves)}
    for span, gaps in cut_at_gaps(depths[1:]).items():
        votes = Counter(tags.ancestors[gap] for gap in gaps)
        labels[span] = votes.most_common(1)[0][0]
    brackets = [
        (name, start, end)
        for (start, end), chain in labels.items()
        for name in chain.split(" ")
        if name
    ]
    return tuple(sorted(brackets, key=lambda bracket: (bracket[1], -bracket[2])))
