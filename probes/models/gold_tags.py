"""Vectors made from gold tags and positions alone, for `control=gold_tags`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from probes.core.errors import ProbesError
from probes.core.files import digest
from probes.data.sentence import Sentence, Split
from probes.models.base import Chunk, Encoder, Shape

UPOS = (
    *("ADJ", "ADP", "ADV", "AUX", "CCONJ", "DET", "INTJ", "NOUN", "NUM"),
    *("PART", "PRON", "PROPN", "PUNCT", "SCONJ", "SYM", "VERB", "X"),
)
OTHER = len(UPOS)  # any other tag, or none
EDGE = len(UPOS) + 1  # before the first word, or after the last
SLOTS = len(UPOS) + 2
FREQUENCIES = 64

_NUMBERS = {tag: number for number, tag in enumerate(UPOS)}
_CHUNK_SENTENCES = 256


def tag_vectors(sentence: Sentence) -> Tensor:
    """One-hot tags of the previous word, the word and the next, then sines and cosines; (n, width).

    The angles of position p are p / 10000^(k / FREQUENCIES), as in Vaswani et al. (2017).
    """
    numbers = [_NUMBERS.get(tag, OTHER) for tag in sentence.upos or "_" * len(sentence)]
    tags = one_hot(torch.tensor([EDGE, *numbers, EDGE]), SLOTS)
    rates = 1e4 ** (-torch.arange(FREQUENCIES) / FREQUENCIES)
    angles = torch.arange(len(sentence))[:, None] * rates
    return torch.cat([tags[:-2], tags[1:-1], tags[2:], angles.sin(), angles.cos()], 1)


class GoldTagEncoder(Encoder):
    """Encodes each word by `tag_vectors`. There is one layer, numbered 0, and no model."""

    name = "gold tags"

    def weights(self) -> dict[str, Any]:
        """The name and version of this encoding, since it has no weights."""
        return {"control": "gold_tags", "version": 1}

    def shape(self) -> Shape:
        """One layer: three one-hot tags, and a sine and a cosine for each frequency."""
        return Shape(3 * SLOTS + 2 * FREQUENCIES, 0)

    def fingerprint(self, split: Split) -> str:
        """A digest of the sentences' lengths and tags. Raises if the split has no tags."""
        _require_tags(split)
        return digest([[len(sentence), sentence.upos] for sentence in split.sentences])

    def notes(self) -> list[str]:
        """Say that these vectors come from no model."""
        return ["The vectors are gold UPOS tags and positions. No model was read."]

    def encode(self, split: Split, layers: Sequence[int], counts: Counter[str]) -> Iterator[Chunk]:
        """Yield the tag vectors, and count the words that have no universal tag."""
        _require_tags(split)
        known = sum(tag in _NUMBERS for sentence in split.sentences for tag in sentence.upos)
        counts["words_without_a_universal_tag"] += split.words - known
        for start in range(0, len(split.sentences), _CHUNK_SENTENCES):
            batch = split.sentences[start : start + _CHUNK_SENTENCES]
            vectors = torch.cat([tag_vectors(sentence) for sentence in batch])
            yield Chunk(range(start, start + len(batch)), {0: vectors})


def _require_tags(split: Split) -> None:
    tags = (tag for sentence in split.sentences for tag in sentence.upos)
    # PUNCT does not count, because even raw text has its punctuation marked.
    if not any(tag in _NUMBERS and tag != "PUNCT" for tag in tags):
        raise ProbesError(
            f"{split.sentences[0].place}: control=gold_tags reads universal tags (column 4), and "
            f"the {split.name} data has none. Use a tagged treebank, or another control."
        )
