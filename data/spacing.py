"""Join a sentence's words into the text that a model reads, and locate each word in it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from probes.data.punctuation import is_punctuation
from probes.data.sentence import Sentence, unescape

NO_SPACE = "SpaceAfter=No"

Span = tuple[int, int]

_NO_SPACE_BEFORE = re.compile(r"[.,;:!?%)\]}”’…]+|''|n['’]t|['’](s|m|d|re|ve|ll)", re.IGNORECASE)
_NO_SPACE_AFTER = re.compile(r"[(\[{“‘$£¿¡]|``")
_UNSPACED = re.compile("[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]")  # Chinese and Japanese


class Written(NamedTuple):
    """A text and the character span of each word: word i is `text[slice(*spans[i])]`.

    Words that are fused, as "de" and "le" are in "du", share a span. `guessed` says that the
    corpus did not record the spacing.
    """

    text: str
    spans: list[Span]
    guessed: bool = False


def spaced(sentence: Sentence) -> Written:
    """Join the words by single spaces."""
    words = sentence.words
    ends = accumulate(len(word) + 1 for word in words)
    spans = [(end - 1 - len(word), end - 1) for word, end in zip(words, ends, strict=True)]
    return Written(" ".join(words), spans)


def as_written(sentence: Sentence) -> Written:
    """Rebuild the original text from SpaceAfter=No and multiword tokens.

    The spaces are guessed if there is no MISC column, or the forms have changed since it was read.
    """
    words = sentence.words
    guessed = not sentence.misc or sentence.spaced_forms != sentence.forms
    misc = _guessed_misc(words) if guessed else sentence.misc
    multiwords = {} if guessed else {token[0]: token for token in sentence.multiwords}
    text = ""
    gap = ""
    spans: list[Span] = []
    while len(spans) < len(words):
        start = len(spans)
        if start in multiwords:
            _, end, form, token_misc = multiwords[start]
        else:
            end, form, token_misc = start + 1, words[start], misc[start]
        form = unescape(form)
        text += gap
        for first, last in _spans_in_token(form, words[start:end]):
            spans.append((len(text) + first, len(text) + last))
        text += form
        # A multiword token may mark its spacing on its own row or on its last word's.
        last_word_misc = misc[len(spans) - 1]
        gap = "" if NO_SPACE in f"{token_misc}|{last_word_misc}".split("|") else " "
    return Written(text, spans, guessed)


def _spans_in_token(token: str, words: Sequence[str]) -> list[Span]:
    """Locate the words of a multiword token within it.

    A word that is spelt out at either end takes its own letters. The others share what is left.
    """
    leading: list[Span] = []
    trailing: list[Span] = []
    start, end = 0, len(token)
    rest = list(words)
    while len(rest) > 1 and token.startswith(rest[0], start, end):
        length = len(rest.pop(0))
        leading.append((start, start + length))
        start += length
    while len(rest) > 1 and token.endswith(rest[-1], start, end):
        length = len(rest.pop())
        trailing.insert(0, (end - length, end))
        end -= length
    shared = (start, end)
    # A word with no letter left, such as Hebrew's unwritten article, shares its neighbour's span.
    if start == end and leading:
        shared = leading[-1]
    elif start == end and trailing:
        shared = trailing[0]
    return leading + [shared] * len(rest) + trailing


def _guessed_misc(words: Sequence[str]) -> list[str]:
    """Guess a MISC column of SpaceAfter=No marks from the words' characters."""

    def touch(left: str, right: str) -> bool:
        if _UNSPACED.match(left[-1:]) and _UNSPACED.match(right):
            return True
        return bool(_NO_SPACE_AFTER.fullmatch(left) or _NO_SPACE_BEFORE.fullmatch(right))

    return [NO_SPACE if touch(left, right) else "_" for left, right in pairwise(words)] + ["_"]


def typed_as(sentence: Sentence, text: str) -> Sentence:
    """Record in MISC the spacing of `text`, from which the sentence's words were split."""
    misc, end = [], 0
    for form in sentence.forms:
        end = text.index(form, end) + len(form)
        misc.append(NO_SPACE if text[end : end + 1].strip() else "_")
    return replace(sentence, misc=tuple(misc))


def with_forms(sentence: Sentence, forms: Sequence[str]) -> Sentence:
    """Replace a sentence's words, and keep its spacing as far as that still makes sense.

    A multiword token is respelt ("baker's" becomes "blick's"), or dropped if it cannot be.
    A word that replaces a punctuation mark, or the reverse, gets a space on both sides.
    """
    old, new = sentence.forms, tuple(forms)
    misc = list(sentence.misc)
    multiwords = []
    for start, end, form, token_misc in sentence.multiwords:
        old_words, new_words = old[start:end], new[start:end]
        if old_words == new_words:
            multiwords.append((start, end, form, token_misc))
        elif "".join(old_words) == form and set(old_words) & set(new_words):
            multiwords.append((start, end, "".join(new_words), token_misc))
        elif misc and NO_SPACE in token_misc.split("|"):
            misc[end - 1] = NO_SPACE  # the dropped token's spacing moves to its last word
    for index in range(len(misc)):
        if old[index] != new[index] and is_punctuation(old[index]) != is_punctuation(new[index]):
            misc[index] = _with_space_after(misc[index])
            if index > 0:
                misc[index - 1] = _with_space_after(misc[index - 1])
    return replace(
        sentence, forms=new, spaced_forms=new, misc=tuple(misc), multiwords=tuple(multiwords)
    )


def _with_space_after(misc: str) -> str:
    return "|".join(item for item in misc.split("|") if item != NO_SPACE) or "_"
