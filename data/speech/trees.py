"""Give dependency trees word times, from `AlignBegin` and `AlignEnd` or from a TextGrid."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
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
    words: list[int]  # indices in the sentence, from 0
    span: Span | None


@dataclass
class Transcript:
    """A CoNLL-U sentence with its spoken tokens and its comments."""

    sentence: Sentence
    tokens: list[Token] = field(default_factory=list)  # without punctuation
    comments: dict[str, str] = field(default_factory=dict)


def read_transcripts(path: Path) -> list[Transcript]:
    """Read the sentences of a CoNLL-U file, with any times that its MISC column gives."""
    transcripts = [Transcript(sentence) for sentence in conll.read(path)]
    for transcript, (comments, rows) in zip(transcripts, conll.blocks(path), strict=True):
        if not transcript.sentence.heads:
            raise file_error(path, None, "global.columns has no HEAD, so no trees. Add the column.")
        transcript.comments = comments
        transcript.tokens = list(_tokens(path, transcript.sentence, rows))
    spans = [token.span for transcript in transcripts for token in transcript.tokens if token.span]
    if spans and median(end - start for start, end in spans) < _IMPLAUSIBLE_SECONDS:
        message = "most words last under 10 ms. Write AlignBegin and AlignEnd in milliseconds."
        raise file_error(path, None, message)
    return transcripts


def take_times(transcripts: Sequence[Transcript], grid: Recording) -> None:
    """Align the tokens with a TextGrid's words by their letters, and set each token's span.

    A token that matches no word gets None.
    """
    tokens = [token for transcript in transcripts for token in transcript.tokens]
    written = [_letters(token.form) for token in tokens]
    spoken = [_letters(form) for form in grid.forms]
    for token in tokens:
        token.span = None
    blocks = SequenceMatcher(None, written, spoken, autojunk=False).get_opcodes()
    matched = sum(end - start for kind, start, end, _, _ in blocks if kind == "equal")
    mostly_matched = matched >= len(tokens) / 2
    for kind, start, end, spoken_start, spoken_end in blocks:
        written_words = written[start:end]
        spoken_words = spoken[spoken_start:spoken_end]
        times: Sequence[Span] = grid.times[spoken_start:spoken_end]
        if kind == "replace":
            if "".join(written_words) == "".join(spoken_words) and all(written_words):
                # The same letters are split differently, as in "do n't" and "don't".
                times = _regrouped(written_words, spoken_words, times)
            elif len(written_words) == 1 and mostly_matched:
                # One token is spelt differently, as "20" is from "twenty" or "<unk>".
                times = [(times[0][0], times[-1][1])]
            else:
                continue
        for token, span in zip(tokens[start:end], times, strict=False):
            token.span = span


def timed_tree(transcript: Transcript) -> Recording | None:
    """Reduce a tree to its spoken words, with their times.

    A dependent of punctuation moves up to the nearest spoken ancestor. Return None if a word
    has no time, or if what is left is not one tree.
    """
    sentence = transcript.sentence
    times: dict[int, Span] = {}  # by the index of each spoken word
    for token in transcript.tokens:
        if token.span is None:
            return None
        forms = [sentence.forms[word] for word in token.words]
        spans = _regrouped(forms, ["".join(forms)], [token.span])
        times.update(zip(token.words, spans, strict=True))
    new_ids = {word + 1: new_id for new_id, word in enumerate(times, 1)}
    new_ids[0] = 0  # the root

    def spoken_head(word: int) -> int:
        head = sentence.heads[word]
        while head not in new_ids:
            head = sentence.heads[head - 1]
        return new_ids[head]

    heads = tuple(map(spoken_head, times))
    if heads.count(0) != 1:
        return None
    values = {column.name: getattr(sentence, column.name) for column in fields(sentence)}
    for name in ("forms", "relations", "lemmas", "upos", "xpos", "features", "misc"):
        values[name] = tuple(values[name][word] for word in times)
    values.update(heads=heads, enhanced=(), multiwords=())
    speaker = transcript.comments.get("speaker_id") or transcript.comments.get("speaker", "")
    return Recording(**values, times=tuple(times.values()), speaker=speaker)


def _regrouped(parts: Sequence[str], words: Sequence[str], times: Sequence[Span]) -> list[Span]:
    """Time `parts`, which split the letters of the timed `words` in another way.

    The letters of a word share its time equally.
    """
    letter_starts, letter_ends = [], []
    for word, (start, end) in zip(words, times, strict=True):
        for letter in range(len(word)):
            letter_starts.append(start + (end - start) * letter / len(word))
            letter_ends.append(start + (end - start) * (letter + 1) / len(word))
    cuts = accumulate(map(len, parts), initial=0)
    return [
        (round(letter_starts[first], 6), round(letter_ends[stop - 1], 6))
        for first, stop in pairwise(cuts)
    ]


def _letters(form: str) -> str:
    return "".join(filter(str.isalnum, form.casefold()))


def _tokens(path: Path, sentence: Sentence, rows: list[conll.Row]) -> Iterator[Token]:
    """Yield the spoken tokens. A multiword range is one token, unless its words have times."""

    def is_spoken(word: int) -> bool:
        if sentence.upos[word] == "PUNCT" or sentence.xpos[word] in PTB_TAGS:
            return False
        return sentence.upos[word] != "_" or bool(_letters(sentence.words[word]))

    spans = {row_id: _span(path, line, misc) for line, (row_id, *_, misc) in rows}
    covered = 0  # the last word id that a token has taken
    for _, (row_id, form, *_) in rows:
        first, _, last = row_id.partition("-")
        if "." in row_id or int(first) <= covered:  # an empty node, or a word within a range
            continue
        end = min(int(last or first), len(sentence))
        words = [word for word in range(int(first) - 1, end) if is_spoken(word)]
        if last and all(spans[str(word + 1)] for word in words):
            continue
        covered = end
        if words:
            yield Token(form, words, spans[row_id])


def _span(path: Path, line: int, misc: str) -> Span | None:
    """Read AlignBegin and AlignEnd from a MISC cell, in seconds. Return None if one is missing."""
    pairs = (item.partition("=") for item in misc.split("|"))
    values = {key: value for key, _, value in pairs}
    if "AlignBegin" not in values or "AlignEnd" not in values:
        return None
    try:
        start = float(values["AlignBegin"]) / 1000
        end = float(values["AlignEnd"]) / 1000
    except ValueError:
        start = end = math.nan
    if not 0 <= start <= end < math.inf:
        message = "AlignBegin and AlignEnd must be milliseconds, in that order. Correct them."
        raise file_error(path, line, message)
    return start, end
