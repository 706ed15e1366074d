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

_FAR = 1e6  # beyond any depth, and finite so that no gradient is NaN

AT_ROOT = "root"


def meeting_depths(distances: Array, depths: Array) -> Array:
    """The depth of each two words' lowest common ancestor, (..., n, n), (..., n) -> (..., n, n)."""
    return (depths[..., :, None] + depths[..., None, :] - distances) / 2


def top_down(distances: np.ndarray, depths: np.ndarray, tolerance: float) -> list[list[Span]]:
    """Cut each span where its neighbouring words meet nearest the root.

    From (batch, n, n) and (batch, n). Nodes may have any number of children.
    """
    gaps = meeting_depths(distances, depths).diagonal(1, 1, 2)
    return [list(cut_at_gaps(row, tolerance)) for row in gaps.tolist()]


def cut_at_gaps(gaps: Sequence[float], tolerance: float = 0) -> dict[Span, list[int]]:
    """Each node, with the gaps that part its children. Gap k lies between words k and k + 1."""
    nodes, waiting = {}, [(0, len(gaps) + 1)] if gaps else []
    while waiting:
        start, end = span = waiting.pop()
        deepest_cut = min(gaps[start : end - 1]) + tolerance
        nodes[span] = [gap for gap in range(start, end - 1) if gaps[gap] <= deepest_cut]
        children = pairwise([start, *(gap + 1 for gap in nodes[span]), end])
        waiting += [child for child in children if child[1] - child[0] > 1]
    return nodes


def span_scores(meet: Tensor, mask: Tensor) -> Tensor:
    """How much deeper words i to j meet each other than the words beside them, at [i, j].

    From meeting depths (batch, n, n) and a mask (batch, n). The score is the mean of two margins:
    that of the span's two ends over the same pair widened by a word, and that of its shallowest
    gap over the gaps at its edges. In a tree it is at least 1 for a phrase and at most 0 for any
    other span. It is huge for the whole sentence, and has no meaning unless i < j < length.
    """
    meet = torch.where(mask[:, :, None] * mask[:, None, :] > 0, meet, -_FAR)
    shifted = pad(meet, (0, 1, 1, 0), value=-_FAR)
    widened = torch.maximum(shifted[:, :-1, :-1], shifted[:, 1:, 1:])
    gaps = shifted.diagonal(dim1=1, dim2=2)  # gap k lies before word k
    edges = torch.maximum(gaps[:, :-1, None], gaps[:, None, 1:])
    words = torch.arange(meet.shape[1], device=meet.device)
    inner = torch.where(words[:, None] < words, gaps[:, None, :-1], _FAR).cummin(2).values
    return (meet - widened + inner - edges) / 2


def best_spans(scores: np.ndarray) -> list[list[Span]]:
    """The spans, none crossing another, with the greatest total; from (batch, n, n), by CKY.

    Spans that score zero or less are left out, so nodes may have any number of children.
    """
    size, gains = scores.shape[1], np.maximum(scores, 0)
    best, cuts = np.zeros(scores.shape), np.zeros(scores.shape, dtype=np.int64)
    for width in range(1, size):
        first = np.arange(size - width)
        last, middle = first + width, first[:, None] + np.arange(width)
        totals = best[:, first[:, None], middle] + best[:, middle + 1, last[:, None]]
        best[:, first, last] = totals.max(2) + gains[:, first, last]
        cuts[:, first, last] = first + totals.argmax(2)
    return [_trace(*tables) for tables in zip(cuts, gains, strict=True)]


def _trace(cuts: np.ndarray, gains: np.ndarray) -> list[Span]:
    spans, waiting = [], [(0, len(cuts) - 1)]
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
    """The labels of each span, from the top; empty for a span that has none."""
    found = defaultdict(list)
    for label, start, end in sentence.brackets:
        found[start, end].append(label)
    return found


def encode(sentence: Sentence) -> Tags:
    spans, labels, size = branching_spans(sentence), chains(sentence), len(sentence)
    ancestors = [""] * (size - 1)
    for span, cuts in borders(spans).items():
        for cut in cuts[1:-1]:
            ancestors[cut - 1] = " ".join(labels[span])
    depths = [0, *depths_and_gaps(spans, size)[1].tolist()]
    steps = [f"{depths[k] - depths[k - 1]:+}" if depths[k] else AT_ROOT for k in range(1, size)]
    return Tags(ancestors, steps, [" ".join(labels[word, word + 1]) for word in range(size)])


def decode(tags: Tags) -> tuple[Bracket, ...]:
    """Any tags give a tree. A node takes the label that most of its gaps name."""
    depths = [0]
    for step in tags.steps:
        depths.append(0 if step == AT_ROOT else max(1, depths[-1] + int(step)))
    labels = {(word, word + 1): label for word, label in enumerate(tags.leaves)}
    for span, gaps in cut_at_gaps(depths[1:]).items():
        labels[span] = Counter(tags.ancestors[gap] for gap in gaps).most_common(1)[0][0]
    brackets = ((name, *span) for span, chain in labels.items() for name in chain.split(" "))
    return tuple(sorted((b for b in brackets if b[0]), key=lambda b: (b[1], -b[2])))
