"""A constituency tree as nested spans, its tree metric, and phrases that recur."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from probes.data.sentence import Sentence

Span = tuple[int, int]  # half-open

# Two words have one distance between them, and so no shape.
SHORTEST, LONGEST = 3, 20


def parent_first(spans: Iterable[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: (span[0], -span[1]))


def branching_spans(sentence: Sentence) -> list[Span]:
    """Each span of two words or more once, the whole sentence included, parent first."""
    spans = {(start, end) for _, start, end in sentence.brackets} | {(0, len(sentence))}
    return parent_first(span for span in spans if span[1] - span[0] > 1)


def borders(spans: Sequence[Span]) -> dict[Span, list[int]]:
    """For each of a tree's `branching_spans`, where its children start, and then its own end."""
    ends = defaultdict(list)
    for start, end in spans:
        ends[start].append(end)
    found = {}
    for start, end in spans:
        cuts = [start, next((inner for inner in ends[start] if inner < end), start + 1)]
        while cuts[-1] < end:
            cuts.append(ends[cuts[-1]][0] if ends[cuts[-1]] else cuts[-1] + 1)
        found[start, end] = cuts
    return found


def binarised(spans: Sequence[Span]) -> list[Span]:
    """`branching_spans` with flat nodes made right-branching."""
    return parent_first(
        (cut, end) for (_, end), cuts in borders(spans).items() for cut in cuts[:-2]
    )


def merges(spans: Sequence[Span], size: int) -> np.ndarray:
    """The steps that build the binarised tree, (size - 1, 3): left, right and the new height.

    Words are nodes 0 to size - 1 and have height 0. Step k makes node size + k.
    """
    nodes = {(word, word + 1): (word, 0) for word in range(size)}
    steps: list[tuple[int, int, int]] = []
    for span, cuts in reversed(borders(binarised(spans)).items()):
        (left, left_height), (right, right_height) = (nodes[child] for child in pairwise(cuts))
        nodes[span] = size + len(steps), max(left_height, right_height) + 1
        steps.append((left, right, nodes[span][1]))
    return np.array(steps, dtype=np.int64).reshape(-1, 3)


def depths_and_gaps(spans: Sequence[Span], size: int) -> tuple[np.ndarray, np.ndarray]:
    """The depth of each word (size,), and that at which each two neighbours meet (size - 1,).

    The root has depth 0. A span that is listed twice is a unary chain.
    """
    starts, ends = np.array(spans, dtype=np.int64).reshape(-1, 2).T
    opened = np.bincount(starts, minlength=size).cumsum()
    closed = np.bincount(ends, minlength=size + 1).cumsum()
    return opened - closed[:-1], (opened - closed[1:] - 1)[:-1]


def leaf_metric(spans: Sequence[Span], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Path lengths between words (size, size) and their depths (size,), as int16."""
    depths, gaps = depths_and_gaps(spans, size)
    # Two words meet at the shallowest gap between them.
    later = np.arange(size)[:, None] < np.arange(size)
    meet = np.minimum.accumulate(np.where(later, np.append(0, gaps), depths.max()), axis=1)
    upper = np.where(later, depths[:, None] + depths - 2 * meet, 0)
    return (upper + upper.T).astype(np.int16), depths.astype(np.int16)


class Occurrence(NamedTuple):
    sentence: int
    start: int
    end: int
    tree: tuple[object, ...]  # its inner tree, without labels

    @property
    def size(self) -> int:
        return self.end - self.start


def occurrences(sentences: Sequence[Sentence], bracketed: bool) -> list[Occurrence]:
    """Every phrase within a longer sentence: a bracket, or else a whole dependency subtree."""
    find = _brackets if bracketed else _subtrees
    return [found for index, sentence in enumerate(sentences) for found in find(index, sentence)]


def wording(sentences: Sequence[Sentence], phrase: Occurrence) -> tuple[str, ...]:
    """Its words in lower case, because a phrase is capitalised at the start of a sentence."""
    return tuple(map(str.lower, sentences[phrase.sentence].forms[phrase.start : phrase.end]))


def recurring(sentences: Sequence[Sentence], found: Sequence[Occurrence]) -> list[list[Occurrence]]:
    """The occurrences, one a sentence, of each phrase that has the same words and tree in several.

    Copies of a sentence count once. A phrase that recurs only as part of a longer one is left out.
    """
    homes: dict[object, dict[object, Occurrence]] = defaultdict(dict)
    for phrase in found:
        key = wording(sentences, phrase), phrase.tree
        homes[key].setdefault(sentences[phrase.sentence].forms, phrase)
    groups = [list(group.values()) for group in homes.values() if len(group) > 1]
    kept: dict[tuple[int, ...], list[list[Occurrence]]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: -group[0].size):
        longer, first = kept[tuple(phrase.sentence for phrase in group)], group[0]
        if not any(other[0].start <= first.start and first.end <= other[0].end for other in longer):
            longer.append(group)
    return sorted(group for alike in kept.values() for group in alike)


def _suits(start: int, end: int, sentence: Sentence) -> bool:
    return SHORTEST <= end - start <= min(LONGEST, len(sentence) - 1)


def _brackets(index: int, sentence: Sentence) -> Iterator[Occurrence]:
    spans = branching_spans(sentence)
    for place, (start, end) in enumerate(spans):
        if _suits(start, end, sentence):
            following = spans[place : place + end - start]
            inner = tuple((a - start, b - start) for a, b in following if b <= end)
            yield Occurrence(index, start, end, inner)


def _subtrees(index: int, sentence: Sentence) -> Iterator[Occurrence]:
    below: dict[int, list[int]] = defaultdict(list)
    for word in range(len(sentence)):
        ancestor = word
        while ancestor >= 0:
            below[ancestor].append(word)
            ancestor = sentence.heads[ancestor] - 1
    for top, words in below.items():
        start, end = words[0], words[-1] + 1
        if len(words) == end - start and _suits(start, end, sentence):
            inner = tuple(0 if w == top else sentence.heads[w] - start for w in words)
            yield Occurrence(index, start, end, inner)
