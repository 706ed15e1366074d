"""Constituency trees as nested spans: their path lengths, and the phrases that recur."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from probes.data.sentence import Sentence

Span = tuple[int, int]  # half-open

# The length of a phrase, in words. Two words have only one distance, and so no shape to compare.
SHORTEST, LONGEST = 3, 20


def parent_first(spans: Iterable[Span]) -> list[Span]:
    """Sort spans in preorder: by start, and the longer first."""
    return sorted(spans, key=lambda span: (span[0], -span[1]))


def branching_spans(sentence: Sentence) -> list[Span]:
    """List the distinct spans of two words or more, with the whole sentence, parent first."""
    spans = {(start, end) for _, start, end in sentence.brackets} | {(0, len(sentence))}
    return parent_first(span for span in spans if span[1] - span[0] > 1)


def borders(spans: Sequence[Span]) -> dict[Span, list[int]]:
    """Map each of a tree's `branching_spans` to the starts of its children, then its own end."""
    ends_by_start = defaultdict(list)  # longest first, because parents come first
    for start, end in spans:
        ends_by_start[start].append(end)
    cuts_by_span = {}
    for start, end in spans:
        # Each child is the longest span that starts there within the parent, or else one word.
        shorter_ends = (inner for inner in ends_by_start[start] if inner < end)
        cuts = [start, next(shorter_ends, start + 1)]
        while cuts[-1] < end:
            child_ends = ends_by_start[cuts[-1]]
            cuts.append(child_ends[0] if child_ends else cuts[-1] + 1)
        cuts_by_span[start, end] = cuts
    return cuts_by_span


def binarised(spans: Sequence[Span]) -> list[Span]:
    """Add spans to a tree's `branching_spans` so that flat nodes become right-branching."""
    return parent_first(
        (cut, end) for (_, end), cuts in borders(spans).items() for cut in cuts[:-2]
    )


def merges(spans: Sequence[Span], size: int) -> np.ndarray:
    """List the steps that build the binarised tree bottom-up, (size - 1, 3).

    A row is the left node, the right node and the new node's height. Words are nodes 0 to
    size - 1 and have height 0. Step k makes node size + k.
    """
    nodes = {(word, word + 1): (word, 0) for word in range(size)}  # span -> (node, height)
    steps: list[tuple[int, int, int]] = []
    for span, (start, middle, end) in reversed(borders(binarised(spans)).items()):
        left, left_height = nodes[start, middle]
        right, right_height = nodes[middle, end]
        height = max(left_height, right_height) + 1
        nodes[span] = size + len(steps), height
        steps.append((left, right, height))
    return np.array(steps, dtype=np.int64).reshape(-1, 3)


def depths_and_gaps(spans: Sequence[Span], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the depth of each word, (size,), and of each gap between words, (size - 1,).

    A gap's depth is that of the lowest common ancestor of its two words. The root has depth 0.
    A span that is listed twice is a unary chain.
    """
    starts, ends = np.array(spans, dtype=np.int64).reshape(-1, 2).T
    opened = np.bincount(starts, minlength=size).cumsum()  # spans with start <= i
    closed = np.bincount(ends, minlength=size + 1).cumsum()  # spans with end <= i
    depths = opened - closed[:-1]
    open_after_word = opened - closed[1:]
    return depths, open_after_word[:-1] - 1


def leaf_metric(spans: Sequence[Span], size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the path lengths between words, (size, size), and their depths, (size,), as int16.

    d(i, j) = depth(i) + depth(j) - 2 · depth(lowest common ancestor of i and j).
    """
    depths, gaps = depths_and_gaps(spans, size)
    upper_triangle = np.arange(size)[:, None] < np.arange(size)
    # The common ancestor is as deep as the shallowest gap between the two words.
    gap_before = np.where(upper_triangle, np.append(0, gaps), depths.max())
    ancestor_depths = np.minimum.accumulate(gap_before, axis=1)
    upper = np.where(upper_triangle, depths[:, None] + depths - 2 * ancestor_depths, 0)
    return (upper + upper.T).astype(np.int16), depths.astype(np.int16)


class Occurrence(NamedTuple):
    """A phrase: the words from `start` up to `end` of the sentence with this index."""

    sentence: int
    start: int
    end: int
    tree: tuple[object, ...]  # its inner tree, without labels

    @property
    def size(self) -> int:
        """The number of words."""
        return self.end - self.start


def occurrences(sentences: Sequence[Sentence], bracketed: bool) -> list[Occurrence]:
    """Find every phrase of SHORTEST to LONGEST words that is not a whole sentence.

    A phrase is a bracket if `bracketed`, and otherwise a contiguous dependency subtree.
    """
    find = _brackets if bracketed else _subtrees
    return [phrase for index, sentence in enumerate(sentences) for phrase in find(index, sentence)]


def wording(sentences: Sequence[Sentence], phrase: Occurrence) -> tuple[str, ...]:
    """Return a phrase's words in lower case, since it is capitalised when it starts a sentence."""
    return tuple(map(str.lower, sentences[phrase.sentence].forms[phrase.start : phrase.end]))


def recurring(sentences: Sequence[Sentence], found: Sequence[Occurrence]) -> list[list[Occurrence]]:
    """Group the phrases that have the same words and inner tree in several sentences.

    A group has one occurrence for each distinct sentence. A phrase that recurs only as part of
    a longer recurring phrase is left out.
    """
    by_phrase: dict[object, dict[object, Occurrence]] = defaultdict(dict)
    for phrase in found:
        key = wording(sentences, phrase), phrase.tree
        by_phrase[key].setdefault(sentences[phrase.sentence].forms, phrase)
    groups = [list(group.values()) for group in by_phrase.values() if len(group) > 1]

    # A group is redundant if a longer phrase contains it and occurs in the same sentences.
    by_sentences: dict[tuple[int, ...], list[list[Occurrence]]] = defaultdict(list)
    for group in sorted(groups, key=lambda group: -group[0].size):
        longer_groups = by_sentences[tuple(phrase.sentence for phrase in group)]
        if not any(_contains(longer[0], group[0]) for longer in longer_groups):
            longer_groups.append(group)
    return sorted(group for kept in by_sentences.values() for group in kept)


def _contains(outer: Occurrence, inner: Occurrence) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def _has_phrase_length(start: int, end: int, sentence: Sentence) -> bool:
    return SHORTEST <= end - start <= min(LONGEST, len(sentence) - 1)


def _brackets(index: int, sentence: Sentence) -> Iterator[Occurrence]:
    spans = branching_spans(sentence)
    for place, (start, end) in enumerate(spans):
        if _has_phrase_length(start, end, sentence):
            # In preorder, a phrase's descendants follow it, and are fewer than its words.
            following = spans[place : place + end - start]
            inner = tuple((a - start, b - start) for a, b in following if b <= end)
            yield Occurrence(index, start, end, inner)


def _subtrees(index: int, sentence: Sentence) -> Iterator[Occurrence]:
    subtrees: dict[int, list[int]] = defaultdict(list)
    for word in range(len(sentence)):
        ancestor = word
        while ancestor >= 0:
            subtrees[ancestor].append(word)
            ancestor = sentence.heads[ancestor] - 1
    for top, words in subtrees.items():
        start, end = words[0], words[-1] + 1
        if len(words) == end - start and _has_phrase_length(start, end, sentence):
            inner = tuple(0 if word == top else sentence.heads[word] - start for word in words)
            yield Occurrence(index, start, end, inner)
