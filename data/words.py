"""A typed sentence as words, split about as English treebanks split them."""

import re
import unicodedata
from collections.abc import Sequence

from probes.data.sentence import Sentence

_OPENING = re.compile(r"[\"“‘«(\[¿¡]")
_CLOSING = re.compile(r"(\.{2,}|[!?]+|[,;:\"”»)\]…])$")
_LAST_CLOSING = re.compile(r"(\.+|[!?]+|[,;:\"”»)\]…])$")
_CLITIC = re.compile(r"(?<=\w)(n['’]t|['’](s|re|ve|ll|d|m)?)$", re.IGNORECASE)
_PAIRS = {")": "(", "]": "["}
# Unicode calls these punctuation, and treebanks call them symbols or words.
_SYMBOLS = frozenset("#%&@/\\*_§")


def split_words(text: str) -> list[str]:
    """Split at spaces, and take punctuation and clitics off the ends of words.

    Only the last word loses a full stop, so that "Dr." and "U.S." stay whole.
    """
    words, chunks = [], text.split()
    for number, chunk in enumerate(chunks, 1):
        closing, after = _LAST_CLOSING if number == len(chunks) else _CLOSING, []
        while len(chunk) > 1 and _OPENING.match(chunk):
            words.append(chunk[0])
            chunk = chunk[1:]
        while (found := closing.search(chunk)) and found.start() and not _closes_inside(chunk):
            after.append(found[0])
            chunk = chunk[: found.start()]
        if found := _CLITIC.search(chunk):
            after.append(found[0])
            chunk = chunk[: found.start()]
        words += [chunk, *reversed(after)]
    return words


def _closes_inside(chunk: str) -> bool:
    """Whether the last character closes a bracket of the word's own, as in f(x)."""
    return chunk[-1] in _PAIRS and chunk.count(_PAIRS[chunk[-1]]) >= chunk.count(chunk[-1])


def is_punctuation(word: str) -> bool:
    """By its characters alone."""
    return all(unicodedata.category(c)[0] == "P" and c not in _SYMBOLS for c in word)


def with_punctuation_tags(words: Sequence[str]) -> Sentence:
    """A sentence whose only annotation says, by their characters, which words are punctuation."""
    marks = list(map(is_punctuation, words))
    return Sentence(
        forms=tuple(words),
        upos=tuple("PUNCT" if mark else "_" for mark in marks),
        xpos=tuple("." if mark else "_" for mark in marks),
    )
