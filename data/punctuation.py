"""Splitting typed text into words, and the conventions for which words a score leaves out."""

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
_PAIRS = {")": "(", "]": "["}
# Unicode calls these punctuation, and treebanks call them symbols or words.
_SYMBOLS = frozenset("#%&@/\\*_§")

Punctuation = Literal["auto", "ptb", "upos", "none"]

# Penn's tags, then those that other treebanks keep for punctuation alone.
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


def scored_words(sentence: Sentence, convention: str, parseval: bool = False) -> np.ndarray:
    """True for each word that is not punctuation, (n,). PARSEVAL leaves round brackets in."""
    if convention == "ptb" and sentence.xpos:
        marks = EVALB_TAGS if parseval else PTB_TAGS
        return np.array([tag not in marks for tag in sentence.xpos])
    if convention == "upos" and sentence.upos:
        return np.array([tag != "PUNCT" for tag in sentence.upos])
    return np.ones(len(sentence), dtype=bool)


def audit(split: Split, convention: str, parseval: bool) -> tuple[int, list[str]]:
    """How many words are left out, and a warning if many that look like punctuation are not."""
    left_out, missed = 0, Counter[str]()
    for sentence in split.sentences:
        keep, blank = scored_words(sentence, convention, parseval), ("_",) * len(sentence)
        left_out += len(keep) - int(keep.sum())
        columns = sentence.words, sentence.upos or blank, sentence.xpos or blank
        for kept, word, upos, xpos in zip(keep.tolist(), *columns, strict=True):
            mark = kept and not word[:1].isalnum() and is_punctuation(word)
            if mark and _SCORED_TAGS.isdisjoint((upos, xpos)):
                missed[upos if convention == "upos" else xpos] += 1
    if convention == "none" or missed.total() <= MARKS_TOLERATED * (left_out + missed.total()):
        return left_out, []
    tags = ", ".join(repr(tag[:20]) for tag, _ in missed.most_common(5))
    return left_out, [
        f"In {split.name}, {missed.total():,} punctuation marks are scored as words, because "
        f"dataset.punctuation={convention} does not know their tags ({tags}). Scores are not "
        "comparable with those that leave punctuation out. Tag the marks PUNCT, or set "
        "dataset.punctuation=none to score them on purpose."
    ]


def choose_convention(sentences: Sequence[Sentence]) -> str:
    """`upos` for CoNLL-U, and `ptb` for CoNLL-X and other files without universal tags."""
    if sentences[0].source.removesuffix(".gz").endswith(".conllx"):
        return "ptb"
    tags = [tag for sentence in sentences[:200] for tag in sentence.upos]
    return "upos" if 2 * sum(tag in UNIVERSAL_TAGS for tag in tags) > len(tags) else "ptb"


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
