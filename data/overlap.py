"""Which sentences a probe has met before, whatever their case, punctuation and tokenisation."""

import base64
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import xxhash

from probes.data.sentence import Sentence, Split

# EWT's own splits share 1.1% of their words, in repeats such as "Thanks .", and one long sentence.
TOLERATED_SHARE, LONG_WORDS, TOLERATED_LONG = 0.03, 12, 2


@dataclass(frozen=True)
class Seen:
    """Hashes of the sentences that a probe was fitted on ("train") and tuned on ("dev")."""

    hashes: dict[str, np.ndarray]

    @classmethod
    def of(cls, splits: Mapping[str, Split]) -> Self:
        return cls({n: np.unique(_hashes(splits[n])) for n in ("train", "dev") if n in splits})

    @classmethod
    def from_json(cls, stored: Mapping[str, str]) -> Self:
        return cls({n: np.frombuffer(base64.b64decode(text), "<u8") for n, text in stored.items()})

    def to_json(self) -> dict[str, str]:
        return {n: base64.b64encode(hashes.tobytes()).decode() for n, hashes in self.hashes.items()}

    def shared(self, split: Split) -> dict[str, np.ndarray]:
        """For train, and for dev unless this is dev: True at each sentence that it holds too."""
        own, role = _hashes(split), split.name.partition("/")[0]
        sources = (name for name in self.hashes if name == "train" or name != role)
        return {name: np.isin(own, self.hashes[name]) for name in sources}


def is_leak(split: Split, shared: np.ndarray) -> bool:
    """Whether these sentences are more than the short ones that recur in any corpus."""
    lengths = split.lengths[shared]
    too_many = lengths.sum() > TOLERATED_SHARE * split.words
    return bool(too_many or (lengths > LONG_WORDS).sum() > TOLERATED_LONG)


def _hashes(split: Split) -> np.ndarray:
    texts = (_normalised(sentence).encode(errors="replace") for sentence in split.sentences)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), "<u8")


def _normalised(sentence: Sentence) -> str:
    if getattr(sentence, "is_phones", False):  # the same phones, said again, are new tokens
        return str([sentence.forms, getattr(sentence, "times", ())])
    text = unicodedata.normalize("NFKC", "".join(sentence.words)).casefold()
    return "".join(filter(str.isalnum, text)) or text
