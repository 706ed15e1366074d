"""Which tokens belong to which word, by character offsets or else word by word."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from probes.core.errors import ProbesError, first_line
from probes.data.sentence import Sentence
from probes.data.spacing import Written, as_written, spaced
from probes.models.checkpoint import Checkpoint

# SentencePiece's, byte-level BPE's and ByT5's spelling of a space that stands alone.
_BARE_SPACES = ("▁", "Ġ", " ")


@dataclass(frozen=True, slots=True)
class Alignment:
    """Tokens without the model's start and end tokens; word i is `ids[starts[i]:ends[i]]`."""

    ids: list[int]
    starts: list[int]
    ends: list[int]


class Aligner:
    """Tokenises each sentence as one string, and gives every word at least one token."""

    def __init__(
        self, checkpoint: Checkpoint, needs_start: bool = True, spacing: str = "words"
    ) -> None:
        self.name, self._write = checkpoint.name, as_written if spacing == "text" else spaced
        self.tokenizer = tokenizer = checkpoint.tokenizer()
        if not hasattr(tokenizer, "added_tokens_decoder"):
            raise ProbesError(f"{self.name} has no text tokenizer. Choose a text model.")
        added = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        self._control_ids = (added | set(tokenizer.all_special_ids)) - {tokenizer.unk_token_id}
        # transformers makes up an empty tokenizer for a folder that has none.
        if len(tokenizer) <= len(self._control_ids) + 2:
            raise ProbesError(f"{self.name} has no tokenizer. Save one beside the model.")
        self._vocabulary: dict[str, int] = tokenizer.get_vocab()
        spaces = _BARE_SPACES[:2] if tokenizer.is_fast else _BARE_SPACES
        self._bare_spaces = {self._vocabulary.get(space) for space in spaces}
        try:
            whole = tokenizer("a")["input_ids"]
            bare = tokenizer("a", add_special_tokens=False)["input_ids"]
            start = whole.index(bare[0])
        except Exception as error:  # some want a table, or the boxes of words on a page
            raise ProbesError(
                f"The tokenizer of {self.name} cannot read plain text ({first_line(error)}). "
                "Choose a text model."
            ) from None
        self.prefix: list[int] = whole[:start]
        self.suffix: list[int] = whole[start + len(bare) :]
        if needs_start and not self.prefix:
            # A decoder's first position has huge activations; it must not be a word's.
            self.prefix = [self._first_known("bos", "eos", "pad")]

    def align(self, sentences: Sequence[Sentence], counts: Counter[str]) -> list[Alignment]:
        written = list(map(self._write, sentences))
        if guessed := sum(each.guessed for each in written):
            counts["sentences_with_guessed_spacing"] += guessed
        if not self.tokenizer.is_fast:
            pairs = zip(sentences, written, strict=True)
            return [self._align_one(s, w, *self._word_by_word(w, counts), counts) for s, w in pairs]
        alignments = []
        for start in range(0, len(sentences), 1000):
            some, texts = sentences[start : start + 1000], written[start : start + 1000]
            encoded = self.tokenizer(
                [each.text for each in texts],
                add_special_tokens=False,
                split_special_tokens=True,
                return_offsets_mapping=True,
                return_attention_mask=False,
                return_token_type_ids=False,
                truncation=False,
                verbose=False,
            )
            ids, offsets = encoded["input_ids"], encoded["offset_mapping"]
            for parts in zip(some, texts, ids, offsets, strict=True):
                alignments.append(self._align_one(*parts, counts))
        return alignments

    def subwords(self, alignment: Alignment) -> list[list[str]]:
        tokens = self.tokenizer.convert_ids_to_tokens(alignment.ids)
        return [tokens[a:b] for a, b in zip(alignment.starts, alignment.ends, strict=True)]

    def _word_by_word(
        self, written: Written, counts: Counter[str]
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """Ids and offsets from a tokenizer in Python, which has no offsets of its own."""
        tokenizer, specials = self.tokenizer, self.tokenizer.all_special_tokens

        def ids_of(text: str) -> list[int]:
            # Asked for always, this would split the ordinary added tokens too.
            typed = any(token in text for token in specials)
            tokens = tokenizer.tokenize(text, split_special_tokens=typed)
            return list(tokenizer.convert_tokens_to_ids(tokens))

        ids: list[int] = []
        offsets, done = [], 0
        for start, end in dict.fromkeys(written.spans):
            own = ids_of(written.text[done:end])  # with the space before it, if there is one
            ids += own
            offsets += [(start, end)] * len(own)
            done = end
        if ids != ids_of(written.text):
            counts["sentences_tokenized_by_word"] += 1
        return ids, offsets

    def _align_one(
        self,
        sentence: Sentence,
        written: Written,
        token_ids: list[int],
        offsets: list[tuple[int, int]],
        counts: Counter[str],
    ) -> Alignment:
        words = sentence.words
        word_starts, word_ends = ([span[side] for span in written.spans] for side in (0, 1))
        ids: list[int] = []
        starts: list[int] = []
        ends: list[int] = []

        def fill_until(word: int) -> None:
            while len(starts) < word:  # the tokenizer dropped every character of this word
                counts["words_without_tokens"] += 1
                starts.append(len(ids))
                ids.append(self._first_known("unk", "mask", "eos", "pad"))
                ends.append(len(ids))

        for token, (start, end) in zip(token_ids, offsets, strict=True):
            first, after = bisect_right(word_ends, start), bisect_left(word_starts, end)
            if token in self._bare_spaces or first >= after:
                ids.append(token)  # a space: the model reads it, and it is no part of a word
                continue
            if starts and word_starts[first] < word_starts[len(starts) - 1]:
                raise ProbesError(
                    f"{sentence.place}: the tokenizer of {self.name} gives offsets out of order "
                    f"at {words[first]!r}, so words cannot be aligned. Choose another tokenizer."
                )
            if after - first > 1:
                counts["tokens_across_words"] += 1
            fill_until(first)
            starts += [len(ids)] * (after - len(starts))
            ids += self._spelt_out(token) if token in self._control_ids else [token]
            ends[first:] = [len(ids)] * (after - first)
        fill_until(len(words))
        unknown = self.tokenizer.unk_token_id
        if unknown in ids:
            spans = zip(starts, ends, strict=True)
            counts["words_with_unknown_tokens"] += sum(unknown in ids[a:b] for a, b in spans)
        return Alignment(ids, starts, ends)

    def _spelt_out(self, token: int) -> list[int]:
        """Unigram vocabularies match "<s>" in plain text; its characters are what was meant."""
        characters = self.tokenizer.convert_ids_to_tokens(token)
        found = map(self._vocabulary.get, characters)
        return [self._first_known("unk", "eos") if i is None else i for i in found]

    def _first_known(self, *roles: str) -> int:
        for role in roles:
            if (token := getattr(self.tokenizer, f"{role}_token_id")) is not None:
                return int(token)
        raise ProbesError(f"The tokenizer of {self.name} has no {roles[0]}_token. Give it one.")
