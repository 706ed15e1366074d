"""Speak treebank sentences with espeak-ng, to get audio that has gold trees.

    python -m benchmarks.synthetic_speech OUT

writes OUT/{train,dev,test}/N.flac, each with a CoNLL-U that holds the synthesiser's own word
times. Punctuation is not spoken, so no pause or pitch gives a comma away.
"""

import argparse
import ctypes
import ctypes.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from probes.core.errors import ProbesError
from probes.core.workspace import Workspace
from probes.data.corpora.base import Dataset, Request
from probes.data.readers import conll
from probes.data.sentence import Sentence
from probes.pipeline.config import composing

SENTENCES = {"train": 450, "dev": 60, "test": 140}
LENGTHS = range(5, 17)

# From espeak-ng's speak_lib.h.
_SYNCHRONOUS, _UTF8, _SSML, _END_OF_EVENTS, _MARK = 2, 1, 0x10, 0, 3


class _Event(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("type", "message", "position", "length")),
        *((name, ctypes.c_int) for name in ("milliseconds", "sample")),
        ("user_data", ctypes.c_void_p),
        ("name", ctypes.c_void_p),
    )


_Callback = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.POINTER(ctypes.c_short), ctypes.c_int, ctypes.POINTER(_Event)
)


class Voice:
    """A voice of the espeak-ng library, which unlike the command says when each word begins."""

    def __init__(self, name: str = "en-us") -> None:
        found = ctypes.util.find_library("espeak-ng")
        if not found:
            raise ProbesError("espeak-ng is not installed. Run `apt install espeak-ng`.")
        self.library = ctypes.CDLL(found)
        self.rate: int = self.library.espeak_Initialize(_SYNCHRONOUS, 0, None, 0)
        self.library.espeak_SetVoiceByName(name.encode())
        self.callback = _Callback(self._receive)
        self.library.espeak_SetSynthCallback(self.callback)
        self.blocks: list[np.ndarray] = []
        self.marks: list[int] = []

    def say(self, words: Sequence[str]) -> tuple[np.ndarray, list[int]]:
        """16-bit samples, and the millisecond at which each word begins and the last one ends."""
        self.blocks, self.marks = [], []
        text = " ".join(f'<mark name="{i}"/>{word}' for i, word in enumerate(words)).encode()
        size = ctypes.c_size_t(len(text) + 1)
        self.library.espeak_Synth(text, size, 0, 1, 0, _UTF8 | _SSML, None, None)
        samples = np.concatenate(self.blocks)
        return samples, [*self.marks, 1000 * int(np.flatnonzero(samples)[-1]) // self.rate]

    def _receive(self, samples: Any, count: int, events: Any) -> int:
        if count:
            self.blocks.append(np.ctypeslib.as_array(samples, (count,)).copy())
        for event in events:
            if event.type == _END_OF_EVENTS:
                break
            if event.type == _MARK:
                self.marks.append(event.milliseconds)
        return 0


def spoken_words(sentence: Sentence) -> list[int]:
    """The indices of the words to speak; none if any is not plain letters.

    A sentence whose number of words is not in `LENGTHS` also gives none.
    """
    words = [i for i, tag in enumerate(sentence.upos) if tag != "PUNCT"]
    plain = all(sentence.forms[i].isascii() and sentence.forms[i].isalpha() for i in words)
    return words if plain and len(words) in LENGTHS else []


def write_corpus(sentences: Sequence[Sentence], folder: Path, count: int, voice: Voice) -> float:
    """Speak up to `count` distinct sentences, picked at random. Returns the seconds of speech."""
    folder.mkdir(parents=True, exist_ok=True)
    usable = list({item.forms: item for item in sentences if spoken_words(item)}.values())
    written = 0
    seconds = 0.0
    for index in np.random.RandomState(0).permutation(len(usable)):
        sentence = usable[index]
        words = spoken_words(sentence)
        samples, marks = voice.say([sentence.forms[i] for i in words])
        if len(marks) != len(words) + 1 or min(np.diff(marks)) <= 0:
            continue  # the voice ran two words together
        misc = ["_"] * len(sentence)
        for word, start, end in zip(words, marks, marks[1:], strict=False):
            misc[word] = f"AlignBegin={start}|AlignEnd={end}"
        soundfile.write(folder / f"{written:04}.flac", samples, voice.rate)
        text = conll.write(sentence, {"speaker_id": "espeak-ng"}, misc)
        (folder / f"{written:04}.conllu").write_text(text, encoding="utf-8")
        written += 1
        seconds += len(samples) / voice.rate
        if written == count:
            break
    return seconds


def load_ewt() -> dict[str, Sequence[Sentence]]:
    """The sentences of each split of EWT."""
    with composing() as composer:
        config = composer.plain("config", ["dataset=ewt"])
    corpus = Dataset.build_part(config["dataset"]).load(Request(Workspace.at(), "dependency", True))
    return {name: split.sentences for name, split in corpus.splits.items()}


def main() -> None:
    """Write the three splits, and print the command that trains on them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out
    voice = Voice()
    for name, sentences in load_ewt().items():
        seconds = write_corpus(sentences, out / name, SENTENCES[name], voice)
        print(f"{name}: {seconds / 60:.1f} minutes of synthetic speech")
    splits = " ".join(f"dataset.{name}={out / name}" for name in SENTENCES)
    print(
        f"python train.py model=wav2vec2-960h target=dependency dataset=speech {splits} "
        "dataset.label=synthetic-speech dataset.provenance=synthetic"
    )


if __name__ == "__main__":
    main()
