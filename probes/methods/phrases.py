"""Phrases as points and shapes in a geometry, and the optional losses that act on them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from probes.core.errors import ProbesError
from probes.data.examples import Examples, take_rows
from probes.data.sentence import Sentence
from probes.data.spans import SHORTEST, Span, branching_spans, merges, occurrences, recurring
from probes.decoders.constituency import span_scores
from probes.geometry.base import Geometry

# A span is a phrase with probability sigmoid(SPAN_SHARPNESS * (score - SPAN_THRESHOLD)).
SPAN_SHARPNESS, SPAN_THRESHOLD = 4.0, 0.3
PAIRS_PER_STEP = 32


def merged_positions(
    geometry: Geometry, words: Tensor, steps: Tensor, tallest: int | None = None
) -> tuple[Tensor, Tensor]:
    """Put each node of the gold tree at its children's midpoint, one height at a time.

    From positions (batch, n, rank) and `spans.merges` padded with zeros (batch, n - 1, 3), gives
    each sentence's words and then its merged nodes (batch, 2n - 1, rank), and all the distances
    between merged pairs (merges,).

    Picking out the nodes of one height waits for the device. Given the `tallest` height, all nodes
    are instead placed again that many times, and padding has a distance of zero.
    """
    batch, size, rank = words.shape
    left, right, heights = steps.unbind(-1)
    lengths = (heights > 0).sum(1, keepdim=True) + 1
    first_rows = torch.arange(batch, device=words.device)[:, None] * (2 * size - 1)
    # Steps number their nodes from the sentence's own length, and the table from the padded one.
    left, right = (
        first_rows + side + (side >= lengths) * (size - lengths) for side in (left, right)
    )
    made = first_rows + size + torch.arange(size - 1, device=words.device)
    table = torch.cat([words, words.new_zeros(batch, size - 1, rank)], 1).flatten(0, 1)
    if tallest is not None:
        for _ in range(tallest):
            merged = geometry.midpoint(table[left], table[right])
            table = torch.cat([words, merged], 1).flatten(0, 1)
        apart = geometry.separation(table[left], table[right]) * (heights > 0)
        return table.view(batch, -1, rank), apart.flatten()
    for height in range(1, int(heights.max()) + 1 if size > 1 else 1):
        now = heights == height
        children = table[torch.stack([left[now], right[now]])]
        table.index_copy_(0, made[now], geometry.midpoint(*children))
    apart = geometry.separation(table[left[heights > 0]], table[right[heights > 0]])
    return table.view(batch, -1, rank), apart


def phrase_positions(
    geometry: Geometry, words: Tensor, sentences: Sequence[Sentence]
) -> tuple[Tensor, list[dict[Span, int]]]:
    """`merged_positions` of sentences of one length, and for each one the row of every span."""
    size = words.shape[1]
    steps = np.array([merges(branching_spans(sentence), size) for sentence in sentences])
    rows = []
    for sentence_steps in steps.tolist():
        spans = [(word, word + 1) for word in range(size)]
        for left, right, _ in sentence_steps:
            spans.append((spans[left][0], spans[right][1]))
        rows.append({span: row for row, span in enumerate(spans)})
    return merged_positions(geometry, words, torch.from_numpy(steps))[0], rows


def merge_loss(
    geometry: Geometry, points: Tensor, steps: Tensor, tallest: int | None = None
) -> Tensor:
    """The sum of the distances, as they are fitted, between the pairs that the gold tree merges."""
    _, apart = merged_positions(geometry, geometry.place(points), steps, tallest)
    return (apart.square() if geometry.squares else apart).sum()


def phrase_table(sentence: Sentence) -> np.ndarray:
    """1 at [first word, last word] of each phrase of two words or more, (n, n)."""
    table = np.zeros((len(sentence), len(sentence)), dtype=np.int8)
    for start, end in branching_spans(sentence):
        table[start, end - 1] = 1
    return table


def span_loss(meet: Tensor, phrases: Tensor, mask: Tensor) -> Tensor:
    """Sum over sentences of the logistic loss of all spans / n; (batch, n, n) twice, (batch, n)."""
    logits = SPAN_SHARPNESS * (span_scores(meet, mask) - SPAN_THRESHOLD)
    errors = binary_cross_entropy_with_logits(logits, phrases.to(logits.dtype), reduction="none")
    weights = (mask[:, :, None] * (mask / mask.sum(1, keepdim=True))[:, None, :]).triu(1)
    return (errors * weights).sum()


def inner_distances(geometry: Geometry, positions: Tensor) -> Tensor:
    """Between each two words of a phrase, (..., n, rank) -> (..., n (n - 1) / 2)."""
    size = positions.shape[-2]
    first, second = torch.triu_indices(size, size, 1, device=positions.device)
    return geometry.separation(positions[..., first, :], positions[..., second, :])


def homogeneity(geometry: Geometry, first: Tensor, second: Tensor) -> Tensor:
    """|D - D'| / sqrt((|D|^2 + |D'|^2) / 2) of inner distances; (..., n, rank) twice -> (...).

    It is zero exactly when a rigid motion takes the one set of positions to the other.
    """
    in_first, in_second = inner_distances(geometry, first), inner_distances(geometry, second)
    size = torch.cat([in_first, in_second], -1).norm(dim=-1) / 2**0.5
    return (in_first - in_second).norm(dim=-1) / size.clamp_min(1e-12)


class PhrasePairs:
    """Draws the same phrase in two training sentences, which one batch would seldom hold."""

    def __init__(self, train: Examples, bracketed: bool, seed: int) -> None:
        sentences, starts = train.split.sentences, train.split.starts
        groups = recurring(sentences, occurrences(sentences, bracketed))
        if not groups:
            raise ProbesError(
                f"{sentences[0].place}: no phrase of {SHORTEST} words or more recurs in the "
                "training data, as probe.homogeneity_weight needs. Give more data, or set it to 0."
            )
        self.vectors = train.vectors
        self.random = np.random.default_rng(seed)
        self.sizes = np.array([group[0].size for group in groups])
        self.rows = [[starts[use.sentence] + use.start for use in group] for group in groups]

    def draw(self) -> Tensor:
        """Vectors of pairs of one length, (2, pairs, n, width). All phrases are equally likely."""
        random = self.random
        size = random.choice(self.sizes)
        chosen = random.choice(np.flatnonzero(self.sizes == size), PAIRS_PER_STEP)
        rows = np.array([random.choice(self.rows[i], 2, replace=False) for i in chosen])
        return take_rows(self.vectors, rows.T[:, :, None] + np.arange(size))
