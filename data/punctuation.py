"""Split typed text into words, and decide which words a score leaves out as punctuation."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np

from probes.core.errors import ProbesError
from probes.data.sentence import Sentence, Split

_OPENING = re.compile(r"[\"“‘«(\[¿¡]")
_CLOSING = re.compile(r"(\.{2,}|[!?]+|[,;:\"”»)\]…])$")
_LAST_CLOSING = re.compile(r"(\.+|[!?]+|[,;:\"”»)\]…])$")
_CLITIC = re.compile(r"(?<=\w)(n['’]t|['’](s|re|ve|ll|d|m)?)$", re.IGNORECASE)
_OPENING_BRACKET = {")": "(", "]": "["}
# Unicode calls these punctuation, and treebanks call them symbols or words.
_SYMBOLS = frozenset("#%&@/\\*_§")

Punctuation = Literal["auto", "ptb", "upos", "none"]

# The Penn Treebank's punctuation tags, then those of other treebanks.
EVALB_TAGS = frozenset(
    {",", ".", ":", "``", "''"}
    | {"PU", "PUNC", "PUNCT", "PONCT", "Punc", "Punct", "punc", "punct", '"', "'"}
    | {"$.", "$,", "$(", "$[", "$-LRB-", "$*LRB*", "$LRB", "$LBR"}
)
PTB_TAGS = EVALB_TAGS | {"-LRB-", "-RRB-"}
# Marks that the conventions score on purpose.
_SCORED_TAGS = frozenset({"HYPH", "NFP", "SYM", "POS", "-LRB-", "-RRB-"})
# Any treebank has a few marks that stand for words, such as a dash read as "to".
MARKS_TOLERATED = 0.05
UNIVERSAL_TAGS = frozenset(
    {"ADJ", "ADP", "ADV", "AUX", "CCONJ", "CONJ", "DET", "INTJ", "NOUN", "NUM", "PART", "PRON"}
    | {"PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X"}
)


def split_words(text: str) -> list[str]:
    """Split at spaces, and take punctuation and clitics off the ends of words.

    Only the last word loses a full stop, so that "Dr." and "U.S." stay whole.
    """
    words = []
    chunks = text.split()
    for number, chunk in enumerate(chunks, 1):
        while len(chunk) > 1 and _OPENING.match(chunk):
            words.append(chunk[0])
            chunk = chunk[1:]

        closing = _LAST_CLOSING if number == len(chunks) else _CLOSING
        suffixes = []  # from right to left
        mark = closing.search(chunk)
        while mark and mark.start() > 0 and not _closes_inside(chunk):
            suffixes.append(mark[0])
            chunk = chunk[: mark.start()]
            mark = closing.search(chunk)

        clitic = _CLITIC.search(chunk)
        if clitic:
            suffixes.append(clitic[0])
            chunk = chunk[: clitic.start()]
        words += [chunk, *reversed(suffixes)]
    return words


def _closes_inside(chunk: str) -> bool:
    """Whether the last character closes a bracket that was opened in the word, as in f(x)."""
    last = chunk[-1]
    return last in _OPENING_BRACKET and chunk.count(_OPENING_BRACKET[last]) >= chunk.count(last)


def is_punctuation(word: str) -> bool:
    """Whether every character of a word is punctuation. Tags are not consulted."""
    return all(unicodedata.category(c)[0] == "P" and c not in _SYMBOLS for c in word)


def with_punctuation_tags(words: Sequence[str]) -> Sentence:
    """Make a sentence from bare words, tagging those whose characters are all punctuation."""
    marks = list(map(is_punctuation, words))
    return Sentence(
        forms=tuple(words),
        upos=tuple("PUNCT" if mark else "_" for mark in marks),
        xpos=tuple("." if mark else "_" for mark in marks),
    )


def scored_words(sentence: Sentence, convention: str, parseval: bool = False) -> np.ndarray:
    """Mark the words that are not punctuation, (n,). With `parseval`, round brackets are kept."""
    if convention == "ptb" and sentence.xpos:
        marks = EVALB_TAGS if parseval else PTB_TAGS
        return np.array([tag not in marks for tag in sentence.xpos])
    if convention == "upos" and sentence.upos:
        return np.array([tag != "PUNCT" for tag in sentence.upos])
    return np.ones(len(sentence), dtype=bool)


def audit(split: Split, convention: str, parseval: bool) -> tuple[int, list[str]]:
    """Count the words left out as punctuation, and warn if the convention misses many marks."""
    left_out = 0
    missed = Counter[str]()  # the tags of marks that are scored as words
    for sentence in split.sentences:
        scored = scored_words(sentence, convention, parseval)
        left_out += len(scored) - int(scored.sum())
        blank = ("_",) * len(sentence)
        columns = scored.tolist(), sentence.words, sentence.upos or blank, sentence.xpos or blank
        for is_scored, word, upos, xpos in zip(*columns, strict=True):
            # `isalnum` is only a quick way to rule out most words.
            is_missed_mark = is_scored and not word[:1].isalnum() and is_punctuation(word)
            if is_missed_mark and _SCORED_TAGS.isdisjoint((upos, xpos)):
                missed[upos if convention == "upos" else xpos] += 1

    all_marks = left_out + missed.total()
    if convention == "none" or missed.total() <= MARKS_TOLERATED * all_marks:
        return left_out, []
    tags = ", ".join(repr(tag[:20]) for tag, _ in missed.most_common(5))
    return left_out, [
        f"In {split.name}, {missed.total():,} punctuation marks are scored as words, because "
        f"dataset.punctuation={convention} does not know their tags ({tags}). Scores are not "
        "comparable with those that leave punctuation out. Tag the marks PUNCT, or set "
        "dataset.punctuation=none to score them on purpose."
    ]


def choose_convention(sentences: Sequence[Sentence]) -> str:
    """Choose `ptb` for CoNLL-X and files without universal tags, and otherwise `upos`."""
    if sentences[0].source.removesuffix(".gz").endswith(".conllx"):
        return "ptb"
    tags = [tag for sentence in sentences[:200] for tag in sentence.upos]
    universal = sum(tag in UNIVERSAL_TAGS for tag in tags)
    return "upos" if universal > len(tags) / 2 else "ptb"


def check_convention(sentences: Sequence[Sentence], convention: str) -> None:
    """Refuse a convention that finds no punctuation where the other one does."""

    def finds_any(name: str) -> bool:
        return not all(scored_words(sentence, name).all() for sentence in sentences)

    other = {"ptb": "upos", "upos": "ptb"}.get(convention)
    if other and not finds_any(convention) and finds_any(other):
        raise ProbesError(
            f"{sentences[0].place}: dataset.punctuation={convention} matches no tag in this data, "
            f"so punctuation would be scored. Use dataset.punctuation={other}, or none to score it."
        )
