"""Each word's surprisal and entropy, in texts of any length.

Where tokens carry a leading space, the sum over a word's tokens charges it for the end of the word
before, and not for its own (Oh and Schuler 2024; Pimentel and Meister 2024). So

    corrected = surprisal - log2 P(a word starts | through this word)
                          + log2 P(a word starts | before it)
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from probes.core.messages import progress_bar
from probes.data.spacing import Written
from probes.models.base import windows
from probes.models.surprisal import LanguageModel
from probes.models.tokens import Tokens

# A long text is tokenized in parts, each with some words on either side that are then dropped.
_PART_WORDS, _PART_MARGIN = 200, 8
_TOKENS_AT_ONCE = 32_768  # of model input, in the windows that are batched together
_LOGITS_AT_ONCE = 8  # rows, so that their probabilities stay in the processor's cache

# How byte-level BPE, SentencePiece and plain vocabularies spell a space, and other white space.
_SPACES = ("Ġ", "▁", " ")
_BYTE_LEVEL_BREAKS = ("Ċ", "č", "ĉ")
_BREAKS = ("<0x0A>", "<0x0D>", "<0x09>", "\n", "\r", "\t")
_CONTINUATION = "##"

# The columns of a text's scores by token, in bits.
_SURPRISAL, _ENTROPY, _SPACE, _WHITE_SPACE = range(4)


class WordScores(NamedTuple):
    """An entry for each word of a text. One that cannot be scored has NaN."""

    tokens: np.ndarray  # how many it has
    surprisal: np.ndarray
    corrected_surprisal: np.ndarray
    entropy: np.ndarray  # of its first token, before that is read


@dataclass
class _Text:
    """A tokenized text. `scores` is filled in window by window."""

    size: int  # in words
    ids: np.ndarray
    words: np.ndarray  # each token's word
    pieces: np.ndarray  # equal for tokens that a masked model masks together
    scores: np.ndarray  # (tokens + 1, 4); the last row is about what follows the text


class _Window(NamedTuple):
    text: _Text
    start: int  # in the text's tokens
    tokens: Tokens


class WordScorer:
    """Scores the words of texts. `counts` gathers what the user should be told."""

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self.counts = Counter[str]()
        # A masked model sees where each word ends, so there is nothing to correct.
        sets = [set(), set()] if model.masked else word_starts(model.aligner.tokenizer)
        self._after_space, self._after_white_space = sets
        self._members: Tensor | None = None

    def score(self, texts: Sequence[Written]) -> list[WordScores]:
        """Each text is read on its own. Its spans are its words."""
        tokenized = [self._tokenize(text) for text in texts]
        all_windows = (window for text in tokenized for window in self._windows(text))
        total = sum(len(text.ids) + (not self.model.masked) for text in tokenized)
        with progress_bar(total=total, desc="surprisal", unit="token") as bar:
            for batch in self._batches(all_windows):
                measured = self.model.measures([window.tokens for window in batch], self._measure)
                for window, values in zip(batch, measured, strict=True):
                    wanted = np.array(window.tokens.wanted)
                    window.text.scores[window.start + wanted] = values[0, wanted]
                    bar.update(len(wanted))
        return [self._by_word(text) for text in tokenized]

    def _tokenize(self, written: Written) -> _Text:
        """A token goes with the word in which it starts, and white space with the next word."""
        size = len(written.spans)
        parts = []
        for first in range(0, size, _PART_WORDS):
            low = max(0, first - _PART_MARGIN)
            spans = np.array(written.spans[low : first + _PART_WORDS + _PART_MARGIN])
            start, end = spans[0, 0], spans[-1, 1]
            tokens = self.model.tokenize(Written(written.text[start:end], [(0, end - start)]))
            starts = [start + offset for offset, _ in tokens.offsets]
            words = low + np.searchsorted(spans[:-1, 1], starts, side="right")
            kept = (first <= words) & (words < first + _PART_WORDS)
            pieces = start + np.array(tokens.words)  # adding `start` keeps the parts apart
            parts.append(np.array([tokens.ids, words, pieces], dtype=np.int64)[:, kept])
        ids, words, pieces = np.concatenate(parts, axis=1)
        unknown = ids == self.model.aligner.tokenizer.unk_token_id
        self.counts["words_with_unknown_tokens"] += len(np.unique(words[unknown]))
        self.counts["windowed_texts"] += len(ids) > self.model.encoder.capacity
        return _Text(size, ids, words, pieces, np.full((len(ids) + 1, 4), np.nan))

    def _windows(self, text: _Text) -> Iterator[_Window]:
        """Windows that overlap by half. Each token is scored in one of them."""
        length, capacity = len(text.ids), self.model.encoder.capacity
        if not length:
            return
        if self.model.masked:
            for window in windows(length, capacity):
                wanted = range(window.keep_start, window.keep_end)
                yield _window(text, window.start, window.end, wanted)
            return
        # One token more than there are, for the chance that the last word ends. It is never read.
        start = 0
        scored = 0 if self.model.aligner.prefix else 1
        while scored <= length:
            end = min(start + capacity, length) + 1
            yield _window(text, start, end, range(scored, end))
            start += capacity // 2
            scored = end

    def _batches(self, all_windows: Iterable[_Window]) -> Iterator[list[_Window]]:
        batch, size = [], 0
        for window in all_windows:
            batch.append(window)
            passes = len(window.tokens.wanted) if self.model.masked else 1
            size += passes * len(window.tokens.ids)
            if size >= _TOKENS_AT_ONCE:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _measure(self, logits: Tensor) -> Tensor:
        """(places, vocabulary) -> (places, 3): the entropy, and -log2 P of each set of starts."""
        if self._members is None:
            vocabulary = torch.arange(logits.shape[1])
            sets = (self._after_space, self._after_white_space)
            members = [torch.isin(vocabulary, torch.tensor(list(ids)).long()) for ids in sets]
            self._members = torch.stack(members).float().to(logits.device)
        found = []
        for some in logits.split(_LOGITS_AT_ONCE if logits.is_cpu else len(logits)):
            # A token that is ruled out has -inf, whose product with a probability of 0 is NaN.
            log_p = some.log_softmax(-1).clamp_(min=torch.finfo(some.dtype).min)
            p = log_p.exp()
            entropy = -(p * log_p).sum(-1)
            starts = [-(p * members).sum(-1).log() for members in self._members]
            found.append(torch.stack([entropy, *starts], 1))
        return torch.cat(found) / math.log(2)

    def _by_word(self, text: _Text) -> WordScores:
        tokens = np.bincount(text.words, minlength=text.size)
        surprisal = np.bincount(text.words, text.scores[:-1, _SURPRISAL], minlength=text.size)
        # Each word's first token, and then the end of the text.
        bounds = np.searchsorted(text.words, np.arange(text.size + 1))
        boundary_bits = np.array([self._boundary_bits(text, token) for token in bounds])
        corrected = surprisal + boundary_bits[1:] - boundary_bits[:-1]
        entropy = text.scores[bounds[:-1], _ENTROPY]
        self.counts["words_without_tokens"] += int((tokens == 0).sum())
        scores = (np.where(tokens > 0, bits, np.nan) for bits in (surprisal, corrected, entropy))
        return WordScores(tokens, *scores)

    def _boundary_bits(self, text: _Text, token: int) -> float:
        """-log2 P(a word starts) at this token, which moves from its word to the one before."""
        if token == 0 or not self._after_space:
            return 0.0
        if token == len(text.ids) or text.ids[token] in self._after_space:
            return float(text.scores[token, _SPACE])
        if text.ids[token] in self._after_white_space:
            return float(text.scores[token, _WHITE_SPACE])
        return 0.0  # as before a comma that has a row of its own


def _window(text: _Text, start: int, end: int, wanted: range) -> _Window:
    """Tokens `start` to `end` of the text. Any that lie past its end are stand-ins."""
    places = np.arange(start, end).clip(max=len(text.ids) - 1)
    tokens = Tokens(
        ids=tuple(text.ids[places].tolist()),
        words=tuple(text.pieces[places].tolist()),
        regions=(0,) * len(places),
        wanted=tuple(token - start for token in wanted),
    )
    return _Window(text, start, tokens)


def word_starts(tokenizer: Any) -> list[set[int]]:
    """The ids that end the word before them: with a space, and with any white space.

    Both include the end token. Both are empty if a word's own tokens show where it ends.
    """
    vocabulary: dict[str, int] = tokenizer.get_vocab()
    later = tokenizer.tokenize("a a")[1:]
    if any(token.startswith(_SPACES) for token in later):
        # Byte-level vocabularies spell a space Ġ, which in the others is a letter.
        byte_level = any(token.startswith("Ġ") for token in later)
        spaces = ("Ġ", " ") if byte_level else ("▁", " ")
        breaks = _BYTE_LEVEL_BREAKS + _BREAKS if byte_level else _BREAKS
        after_space = {index for token, index in vocabulary.items() if token.startswith(spaces)}
        after_space |= {tokenizer.eos_token_id} - {None}
        after_break = {index for token, index in vocabulary.items() if token.startswith(breaks)}
        return [after_space, after_space | after_break]
    unmarked = {index for token, index in vocabulary.items() if not token.startswith(_CONTINUATION)}
    if any(token.endswith("</w>") for token in later) or len(unmarked) == len(vocabulary):
        return [set(), set()]
    return [unmarked, unmarked]
