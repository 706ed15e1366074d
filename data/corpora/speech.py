"""The speech datasets: the user's own audio, and LibriSpeech (Panayotov et al. 2015)."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
from pydantic import field_validator

from probes.core.errors import ProbesError
from probes.core.parts import Natural
from probes.data.corpora.base import SPLITS, Dataset, Request, UserPath, named_paths
from probes.data.punctuation import Punctuation
from probes.data.sentence import Corpus, Provenance, Split
from probes.data.speech.loading import Loader
from probes.data.speech.recording import Recording

# The fewest speakers for which a split is held out by speaker, and not by audio file.
# With fewer, a whole speaker is too much training data to give up.
SPEAKERS_FOR_TEST = 3
SPEAKERS_FOR_DEV = 10

Splits = dict[str, list[Recording]]


class SpeechDataset(Dataset):
    """The settings and the loading that all corpora of aligned audio share."""

    own_files_kind: ClassVar[str] = "speech"

    punctuation: Punctuation = "none"  # it is not spoken, so it is never in the data
    alignments: UserPath | None = None  # a tree of TextGrids or CoNLL-U parallel to the audio
    speaker_pattern: str | None = None
    split_seed: Natural = 0
    parser: Literal["stanza"] | None = None  # tags and parses the transcripts
    language: str = "en"
    stanza_dir: UserPath | None = None

    @field_validator("speaker_pattern")
    @classmethod
    def _has_one_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is None or re.compile(pattern).groups == 1:
                return pattern
        except re.error:
            pass
        raise ValueError("it must be a regular expression with one group, the speaker")

    def read_recordings(self, request: Request, paths: dict[str, Path]) -> Corpus:
        """Read the named splits, and hold missing ones out of the training folder."""
        alignments = Path(self.alignments) if self.alignments else None
        loader = Loader(request.target == "phonemes", alignments, self.speaker_pattern)
        splits = {name: loader.read(path) for name, path in paths.items()}
        counts, notes = loader.finish()
        notes += shared_speakers(splits)
        if "train" in splits and "dev" not in splits:
            missing = [name for name in SPLITS if name not in splits]
            new_splits, note = hold_out(splits["train"], missing, self.split_seed)
            splits |= new_splits
            notes.insert(0, note)
        corpus = self.corpus({name: list(splits[name]) for name in SPLITS if name in splits}, notes)
        return replace(corpus, counts=counts)

    def load(self, request: Request) -> Corpus:
        """Load the corpus, and parse its transcripts if `parser` is set."""
        corpus = super().load(request)
        if request.target == "phonemes":
            return corpus
        if self.parser:
            return self._parsed(corpus, request)
        first = next(iter(corpus.splits.values())).sentences[0]
        if request.target == "dependency" and not first.heads:
            raise ProbesError(
                f"{first.source}: no dependency tree, which target=dependency needs. Put a "
                "CoNLL-U file beside each audio file, or add dataset.parser=stanza."
            )
        return corpus

    def _parsed(self, corpus: Corpus, request: Request) -> Corpus:
        from probes.data.readers.parsing import parse_words

        folder = Path(self.stanza_dir) if self.stanza_dir else None
        splits = {}
        for name, split in corpus.splits.items():
            parsed = parse_words(
                split.sentences, self.language, "dependency", request.workspace, folder
            )
            splits[name] = Split(name, parsed)
        note = "Trees, tags and lemmas are Stanza's parse of each transcript as one sentence."
        provenance = "automatic" if corpus.provenance == "gold" else corpus.provenance
        return replace(corpus, splits=splits, provenance=provenance, notes=(*corpus.notes, note))


class SpeechFiles(SpeechDataset):
    """`dataset=speech`: the user's own audio, with TextGrids or CoNLL-U."""

    train: UserPath | None = None
    dev: UserPath | None = None
    test: UserPath | None = None

    def read(self, request: Request) -> Corpus:
        """Read the named folders or files."""
        return self.read_recordings(request, named_paths(self, request))


class LibriSpeech(SpeechDataset):
    """`dataset=librispeech`: whatever part of LibriSpeech the user has put in `data_dir`."""

    provenance: Provenance = "automatic"
    # Files are called SPEAKER-CHAPTER-UTTERANCE, however their folders are nested.
    speaker_pattern: str | None = r"/(\d+)-\d+-\d+\.\w+$"

    def read(self, request: Request) -> Corpus:
        """Read the folder, and hold out dev and test."""
        folder = request.workspace.data_dir / "speech" / "librispeech"
        if not folder.is_dir():
            raise ProbesError(
                f"{folder}: no LibriSpeech here, and it is too large to download automatically. "
                "Unpack a subset from https://www.openslr.org/12 and its TextGrids from "
                "https://zenodo.org/record/2619474 there, or set data_dir. "
                "See docs/tasks/probe-speech-and-meaning.md."
            )
        return self.read_recordings(request, {"train": folder})


def hold_out(recordings: list[Recording], names: Sequence[str], seed: int) -> tuple[Splits, str]:
    """Hold out a tenth of the speakers, or of the audio files, for each split in `names`.

    Return the splits, with the rest as "train", and a note that says what was held out.
    """
    speakers = {recording.speaker for recording in recordings}
    known_speakers = 0 if "" in speakers else len(speakers)
    splits = {"train": recordings}
    descriptions = []
    for name in sorted(names, reverse=True):  # test first
        by_speaker = known_speakers >= (SPEAKERS_FOR_TEST if name == "test" else SPEAKERS_FOR_DEV)
        unit = attrgetter("speaker" if by_speaker else "audio")
        splits["train"], splits[name] = _take_a_tenth(splits["train"], unit, seed)
        held = sorted(set(map(unit, splits[name])))
        if by_speaker:
            description = f"unseen speakers ({_listed(held)})"
        else:
            description = f"{len(held):,} unseen recordings of the training speakers"
        descriptions.append(f"{name} is {description}")
    note = f"Held out with dataset.split_seed={seed}: {'; '.join(descriptions)}."
    if not known_speakers:
        note += " Speakers are not known: give each a folder, or set dataset.speaker_pattern."
    return splits, note


def shared_speakers(splits: Splits) -> list[str]:
    """Return a note on whether the user's own test split shares speakers with train."""
    if not {"train", "test"} <= splits.keys():
        return []
    train = {recording.speaker for recording in splits["train"]}
    test = {recording.speaker for recording in splits["test"]}
    if "" in train | test:
        return ["Test is as given. Speakers are not known, so it may share them with train."]
    shared = sorted(train & test)
    if shared:
        return [f"Test is as given, and shares speakers with train ({_listed(shared)})."]
    return [f"Test is as given: unseen speakers ({_listed(sorted(test))})."]


def _take_a_tenth(
    recordings: list[Recording], unit: Callable[[Recording], str], seed: int
) -> tuple[list[Recording], list[Recording]]:
    """Return the remaining recordings, and those of a random tenth of the units."""
    units = sorted(set(map(unit, recordings)))
    if len(units) < 2:
        raise ProbesError(
            f"{recordings[0].audio}: too few audio files to hold some out for dev and test. "
            "Give at least three, or name dataset.dev and dataset.test."
        )
    # RandomState gives the same numbers in every NumPy version, so the splits never change.
    order = np.random.RandomState(seed).permutation(len(units))
    held = {units[i] for i in order[: max(1, len(units) // 10)]}
    return (
        [recording for recording in recordings if unit(recording) not in held],
        [recording for recording in recordings if unit(recording) in held],
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(names[:5]) + more
