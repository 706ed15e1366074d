"""Find the sentences that a probe saw in training, ignoring case, punctuation and tokenisation."""

import base64
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import xxhash

from probes.data.sentence import Sentence, Split

# EWT's own splits share 1.1% of their words, in repeats such as "Thanks .", and one long sentence.
TOLERATED_SHARE = 0.03  # of a split's words
LONG_WORDS = 12  # a longer sentence is unlikely to recur by chance
TOLERATED_LONG = 2  # such sentences


@dataclass(frozen=True)
class Seen:
    """Hashes of the sentences that a probe was fitted on ("train") and tuned on ("dev")."""

    hashes: dict[str, np.ndarray]

    @classmethod
    def of(cls, splits: Mapping[str, Split]) -> Self:
        """Hash the train and dev splits."""
        names = [name for name in ("train", "dev") if name in splits]
        return cls({name: np.unique(_hashes(splits[name])) for name in names})

    @classmethod
    def from_json(cls, stored: Mapping[str, str]) -> Self:
        """Decode what `to_json` wrote."""
        decoded = {name: base64.b64decode(text) for name, text in stored.items()}
        return cls({name: np.frombuffer(data, "<u8") for name, data in decoded.items()})

    def to_json(self) -> dict[str, str]:
        """Encode each split's hashes as little-endian 64-bit integers in base64."""
        encoded = {name: base64.b64encode(hashes.tobytes()) for name, hashes in self.hashes.items()}
        return {name: data.decode() for name, data in encoded.items()}

    def shared(self, split: Split) -> dict[str, np.ndarray]:
        """Mark the sentences of `split` that are also in "train" and in "dev", each (sentences,).

        A dev split is compared with train alone.
        """
        hashes = _hashes(split)
        role = split.name.partition("/")[0]  # "dev" for "dev/UD_French-GSD"
        return {
            name: np.isin(hashes, seen)
            for name, seen in self.hashes.items()
            if name == "train" or name != role
        }


def is_leak(split: Split, shared: np.ndarray) -> bool:
    """Whether the sentences marked in `shared` are too many or too long to recur by chance."""
    lengths = split.lengths[shared]
    too_many_words = lengths.sum() > TOLERATED_SHARE * split.words
    too_many_long = (lengths > LONG_WORDS).sum() > TOLERATED_LONG
    return bool(too_many_words or too_many_long)


def _hashes(split: Split) -> np.ndarray:
    texts = (_normalised(sentence).encode(errors="replace") for sentence in split.sentences)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), "<u8")


def _normalised(sentence: Sentence) -> str:
    """Reduce a sentence to its case-folded letters and digits."""
    if getattr(sentence, "is_phones", False):
        # The same phones at other times are another utterance, with other vectors.
        return str([sentence.forms, getattr(sentence, "times", ())])
    text = unicodedata.normalize("NFKC", "".join(sentence.words)).casefold()
    return "".join(filter(str.isalnum, text)) or text
