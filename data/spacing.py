"""A sentence as one string, with the place of each word in it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from probes.data.punctuation import is_punctuation
from probes.data.sentence import Sentence, unescape

NO_SPACE = "SpaceAfter=No"

Span = tuple[int, int]

_CLINGS_LEFT = re.compile(r"[.,;:!?%)\]}”’…]+|''|n['’]t|['’](s|m|d|re|ve|ll)", re.IGNORECASE)
_CLINGS_RIGHT = re.compile(r"[(\[{“‘$£¿¡]|``")
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")  # Chinese and Japanese


class Written(NamedTuple):
    """Word i is `text[slice(*spans[i])]`. Words that are fused, as in "du", share a span."""

    text: str
    spans: list[Span]
    guessed: bool = False


def spaced(sentence: Sentence) -> Written:
    """The words joined by single spaces."""
    words = sentence.words
    ends = accumulate(len(word) + 1 for word in words)
    spans = [(end - 1 - len(word), end - 1) for word, end in zip(words, ends, strict=True)]
    return Written(" ".join(words), spans)


def as_written(sentence: Sentence) -> Written:
    """By SpaceAfter and multiword tokens.

    The spaces are guessed if there is no MISC column, or the forms have changed since it was read.
    """
    words, guessed = sentence.words, not sentence.misc or sentence.spaced_forms != sentence.forms
    misc = _guessed_misc(words) if guessed else sentence.misc
    tokens = {} if guessed else {each[0]: each[1:] for each in sentence.multiwords}
    text, gap = "", ""
    spans: list[Span] = []
    while (start := len(spans)) < len(words):
        end, form, notes = tokens.get(start) or (start + 1, words[start], misc[start])
        text, form = text + gap, unescape(form)
        spans += [(len(text) + a, len(text) + b) for a, b in _within(form, words[start:end])]
        text += form
        gap = "" if NO_SPACE in f"{notes}|{misc[len(spans) - 1]}".split("|") else " "
    return Written(text, spans, guessed)


def _within(token: str, words: Sequence[str]) -> list[Span]:
    """Words that are spelt out at either end of a token take their letters; the rest share."""
    before: list[Span] = []
    after: list[Span] = []
    start, end, rest = 0, len(token), list(words)
    while len(rest) > 1 and token.startswith(rest[0], start, end):
        before.append((start, start := start + len(rest.pop(0))))
    while len(rest) > 1 and token.endswith(rest[-1], start, end):
        after.insert(0, (end - len(rest[-1]), end))
        end -= len(rest.pop())
    # A word with no letter left, such as Hebrew's unwritten article, goes with its neighbour.
    shared = (start, end) if start < end else (before[-1:] or after or [(start, end)])[0]
    return [*before, *[shared] * len(rest), *after]


def _guessed_misc(words: Sequence[str]) -> list[str]:
    def touch(left: str, right: str) -> bool:
        unspaced = _UNSPACED.match(left[-1:]) and _UNSPACED.match(right)
        return bool(unspaced or _CLINGS_RIGHT.fullmatch(left) or _CLINGS_LEFT.fullmatch(right))

    return [NO_SPACE if touch(*pair) else "_" for pair in pairwise(words)] + ["_"]


def typed_as(sentence: Sentence, text: str) -> Sentence:
    """The sentence with the spacing of the text that its words were cut from."""
    misc, end = [], 0
    for form in sentence.forms:
        end = text.index(form, end) + len(form)
        misc.append(NO_SPACE if text[end : end + 1].strip() else "_")
    return replace(sentence, misc=tuple(misc))


def with_forms(sentence: Sentence, forms: Sequence[str]) -> Sentence:
    """The sentence with other words, and no multiword token that still spells the old ones.

    "baker's" becomes "blick's". A word that takes the place of a mark, or the reverse, is spaced.
    """
    old, new, misc, multiwords = sentence.forms, tuple(forms), list(sentence.misc), []
    for start, end, form, notes in sentence.multiwords:
        was, now = old[start:end], new[start:end]
        if was == now:
            multiwords.append((start, end, form, notes))
        elif "".join(was) == form and set(was) & set(now):
            multiwords.append((start, end, "".join(now), notes))
        elif misc and NO_SPACE in notes.split("|"):
            misc[end - 1] = NO_SPACE
    for i in range(len(misc)):
        if old[i] != new[i] and is_punctuation(old[i]) != is_punctuation(new[i]):
            for j in range(max(0, i - 1), i + 1):
                misc[j] = "|".join(n for n in misc[j].split("|") if n != NO_SPACE) or "_"
    return replace(
        sentence, forms=new, spaced_forms=new, misc=tuple(misc), multiwords=tuple(multiwords)
    )
