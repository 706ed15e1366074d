"""Dependency trees with times: from `AlignBegin` and `AlignEnd`, or from a TextGrid's words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import median

from probes.core.errors import file_error
from probes.data.punctuation import PTB_TAGS
from probes.data.readers import conll
from probes.data.sentence import Sentence
from probes.data.speech.recording import Recording, Span

# No word is this short, so such times were written in seconds.
_IMPLAUSIBLE_SECONDS = 0.01


@dataclass
class Token:
    """What is spoken as one word: a word of the tree, or a multiword token such as "du"."""

    form: str
    words: list[int]
    span: Span | None


@dataclass
class Transcript:
    """A sentence with what CoNLL-U's comments, ranges and last column say about its sound."""

    sentence: Sentence
    tokens: list[Token] = field(default_factory=list)  # without punctuation
    comments: dict[str, str] = field(default_factory=dict)


def read_transcripts(path: Path) -> list[Transcript]:
    """The sentences of one file in which something is spoken."""
    transcripts = [Transcript(sentence) for sentence in conll.read(path)]
    for transcript, (comments, rows) in zip(transcripts, conll.blocks(path), strict=True):
        if not transcript.sentence.heads:
            raise file_error(path, None, "global.columns has no HEAD, so no trees. Add the column.")
        transcript.comments = comments
        transcript.tokens = list(_tokens(path, transcript.sentence, rows))
    spans = [token.span for each in transcripts for token in each.tokens if token.span]
    if spans and median(end - start for start, end in spans) < _IMPLAUSIBLE_SECONDS:
        message = "most words last under 10 ms. Write AlignBegin and AlignEnd in milliseconds."
        raise file_error(path, None, message)
    return transcripts


def take_times(transcripts: Sequence[Transcript], grid: Recording) -> None:
    """Give each token the time of the TextGrid word that matches it, if one does."""
    tokens = [token for transcript in transcripts for token in transcript.tokens]
    written = [_letters(token.form) for token in tokens]
    spoken = [_letters(form) for form in grid.forms]
    for token in tokens:
        token.span = None
    blocks = SequenceMatcher(None, written, spoken, autojunk=False).get_opcodes()
    # A lone odd word is "20" for "twenty" or "<unk>" only if the words around it agree.
    mostly_equal = 2 * sum(b - a for kind, a, b, _, _ in blocks if kind == "equal") >= len(tokens)
    for kind, a, b, c, d in blocks:
        times: Sequence[Span] = grid.times[c:d]
        if kind == "replace":
            if "".join(written[a:b]) == "".join(spoken[c:d]) and all(written[a:b]):
                times = _regrouped(written[a:b], spoken[c:d], times)
            elif b - a == 1 and mostly_equal:
                times = [(times[0][0], times[-1][1])]
            else:
                continue
        for token, span in zip(tokens[a:b], times, strict=False):
            token.span = span


def timed_tree(transcript: Transcript) -> Recording | None:
    """The tree over the spoken words alone; None if one has no time, or no one tree is left."""
    sentence = transcript.sentence
    times: dict[int, Span] = {}
    for token in transcript.tokens:
        if token.span is None:
            return None
        parts = [sentence.forms[word] for word in token.words]
        times |= dict(
            zip(token.words, _regrouped(parts, ["".join(parts)], [token.span]), strict=True)
        )
    numbers = {word + 1: number for number, word in enumerate(times, 1)} | {0: 0}

    def spoken_head(word: int) -> int:
        head = sentence.heads[word]
        while head not in numbers:
            head = sentence.heads[head - 1]
        return numbers[head]

    heads = tuple(map(spoken_head, times))
    if heads.count(0) != 1:
        return None
    columns = ("forms", "relations", "lemmas", "upos", "xpos", "features", "misc")
    whole = Recording(**{each.name: getattr(sentence, each.name) for each in fields(sentence)})
    return replace(
        whole,
        **{name: tuple(getattr(sentence, name)[word] for word in times) for name in columns},  # type: ignore[arg-type]
        heads=heads,
        enhanced=(),
        multiwords=(),
        times=tuple(times.values()),
        speaker=transcript.comments.get("speaker_id") or transcript.comments.get("speaker", ""),
    )


def _regrouped(parts: Sequence[str], wholes: Sequence[str], times: Sequence[Span]) -> list[Span]:
    """Times for the same letters cut another way; a word's letters share its time equally."""
    letters = [
        (start + (end - start) * i / len(word), start + (end - start) * (i + 1) / len(word))
        for word, (start, end) in zip(wholes, times, strict=True)
        for i in range(len(word))
    ]
    cuts = accumulate(map(len, parts), initial=0)
    return [(round(letters[a][0], 6), round(letters[b - 1][1], 6)) for a, b in pairwise(cuts)]


def _letters(form: str) -> str:
    return "".join(filter(str.isalnum, form.casefold()))


def _tokens(path: Path, sentence: Sentence, rows: list[conll.Row]) -> Iterator[Token]:
    def is_spoken(word: int) -> bool:
        if sentence.upos[word] == "PUNCT" or sentence.xpos[word] in PTB_TAGS:
            return False
        return sentence.upos[word] != "_" or bool(_letters(sentence.words[word]))

    spans = {row[0]: _span(path, number, row[9]) for number, row in rows}
    covered = 0
    for _, (name, form, *_) in rows:
        first, _, last = name.partition("-")
        if "." in name or int(first) <= covered:
            continue
        end = min(int(last or first), len(sentence))
        words = [word for word in range(int(first) - 1, end) if is_spoken(word)]
        if last and all(spans[str(word + 1)] for word in words):
            continue  # its words have times of their own
        covered = end
        if words:
            yield Token(form, words, spans[name])


def _span(path: Path, line: int, misc: str) -> Span | None:
    values = {key: value for key, _, value in (item.partition("=") for item in misc.split("|"))}
    if "AlignBegin" not in values or "AlignEnd" not in values:
        return None
    try:
        start, end = float(values["AlignBegin"]) / 1000, float(values["AlignEnd"]) / 1000
    except ValueError:
        start = end = math.nan
    if not 0 <= start <= end < math.inf:
        message = "AlignBegin and AlignEnd must be milliseconds, the first no later. Mend them."
        raise file_error(path, line, message)
    return start, end
