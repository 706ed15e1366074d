"""The items that a corpus is made of."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, Literal

import numpy as np
from xxhash import xxh3_128_hexdigest

from probes.core.errors import ProbesError, file_error
from probes.core.files import digest

# Gold matrices and decoders are quadratic in this; real sentences stay under a few hundred words.
MAX_WORDS = 2000

ESCAPES = {
    "-LRB-": "(",
    "-RRB-": ")",
    "-LSB-": "[",
    "-RSB-": "]",
    "-LCB-": "{",
    "-RCB-": "}",
    "\\/": "/",
    "\\*": "*",
}

Bracket = tuple[str, int, int]
Provenance = Literal["gold", "automatic", "synthetic"]


def unescape(form: str) -> str:
    """A treebank form as it is written in running text."""
    if "B-" in form or "\\" in form:
        for escape, written in ESCAPES.items():
            form = form.replace(escape, written)
    return form


@dataclass(frozen=True, slots=True)
class Sentence:
    """A sequence of units that each get one vector. An annotation that is absent is empty."""

    forms: tuple[str, ...]
    heads: tuple[int, ...] = ()  # 1-based; 0 marks the root
    relations: tuple[str, ...] = ()
    lemmas: tuple[str, ...] = ()
    upos: tuple[str, ...] = ()
    xpos: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    brackets: tuple[Bracket, ...] = ()  # (label, start, end), half-open, parent first
    categories: tuple[str, ...] = ()  # for targets across a corpus: phone or synset, else ""
    misc: tuple[str, ...] = ()  # CoNLL-U's last column
    enhanced: tuple[tuple[str, str], ...] = ()  # the id and DEPS of each word and empty node
    multiwords: tuple[tuple[int, int, str, str], ...] = ()  # (start, end, form, MISC), half-open
    name: str = ""  # the corpus's own id
    document: str = ""  # shared by sentences that are not independent; empty if unmarked
    source: str = ""  # the file that it came from
    line: int = 0
    position: int = 0  # counted from 0 among the sentences of that file
    held_out: bool = False  # moved out of the training file by a random split
    treebank: str = ""  # in a corpus of several
    # Set by a target that is no tree: float32 (n, n), and (dependent, head, type) from 0.
    distances: bytes = b""
    arcs: tuple[tuple[int, int, str], ...] = ()
    # The forms whose spacing `misc` and `multiwords` give; a copy with other forms keeps these.
    spaced_forms: tuple[str, ...] = field(default=(), compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.misc and not self.spaced_forms:
            object.__setattr__(self, "spaced_forms", self.forms)

    def __len__(self) -> int:
        return len(self.forms)

    @property
    def place(self) -> str:
        """Where to send a user who has to mend this sentence."""
        return f"{self.source}:{self.line}" if self.source else self.name or "the sentence"

    @property
    def words(self) -> tuple[str, ...]:
        """The words that a model reads."""
        return tuple(map(unescape, self.forms))

    @property
    def types(self) -> tuple[str, ...]:
        """Relations without their subtypes; "_" where there are none."""
        return tuple(name.partition(":")[0] for name in self.relations or "_" * len(self))

    @property
    def withheld(self) -> bool:
        """Whether underscores stand for the words, as in treebanks released without their text."""
        if len(self) < 2 or any(map(str.isalnum, "".join(self.forms))):
            return False
        return 2 * sum(not form.strip("_") for form in self.forms) > len(self)

    def content(self) -> object:
        """All that a score can depend on, as JSON. `categories` stands for any more."""
        tags = [self.lemmas, self.upos, self.xpos, self.features, self.categories]
        own = [self.treebank, self.distances and xxh3_128_hexdigest(self.distances), self.arcs]
        return [self.forms, self.heads, self.relations, self.brackets, tags, *filter(None, own)]


class WithheldError(ProbesError):
    """A file has underscores for its words."""


def usable(sentences: list[Sentence], source: str) -> list[Sentence]:
    """The sentences of one file, unless it has none or its text was withheld."""
    if not sentences:
        raise file_error(source, None, "no sentences. Check that this is the right file.")
    if all(each.withheld or not "".join(each.forms).strip("_") for each in sentences):
        message = "the words were withheld: the forms are _. Merge the text in, as its makers say."
        raise WithheldError(f"{source}: {message}")
    return sentences


@dataclass(frozen=True)
class Split:
    """Sentences in a fixed order. Their words, in that order, are the rows of a store entry."""

    name: str
    sentences: Sequence[Sentence]

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.array([len(sentence) for sentence in self.sentences], dtype=np.int64)

    @cached_property
    def starts(self) -> np.ndarray:
        """The row of each sentence's first word."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def derived(self) -> dict[Hashable, Any]:
        """Room for what others work out from it and will need again."""
        return {}

    @cached_property
    def parts(self) -> list["Split"]:
        """Each treebank of several, in order, with a name such as "test/UD_French-GSD"."""
        runs = groupby(self.sentences, lambda sentence: sentence.treebank)
        return [Split(f"{self.name}/{name}", list(some)) for name, some in runs if name]

    @property
    def treebanks(self) -> list[str]:
        return [part.sentences[0].treebank for part in self.parts]

    @property
    def words(self) -> int:
        return int(self.lengths.sum())

    @cached_property
    def digest(self) -> str:
        """Names the text and its annotation, wherever the file lies."""
        return digest([sentence.content() for sentence in self.sentences])

    @cached_property
    def text_digest(self) -> str:
        """Names the words alone."""
        return digest([sentence.words for sentence in self.sentences])


@dataclass(frozen=True)
class Corpus:
    splits: dict[str, Split]
    punctuation: str
    provenance: Provenance = "gold"
    counts: dict[str, int] = field(default_factory=dict)  # such as "dev/skipped"
    notes: tuple[str, ...] = ()  # what the user must know; shown, and kept with the results
    averaged: tuple[str, ...] = ()  # the treebanks whose mean is the score on test

    @property
    def digest(self) -> str:
        return digest([split.digest for split in self.splits.values()])
