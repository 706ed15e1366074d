"""The speech datasets: the user's own audio, and LibriSpeech (Panayotov et al. 2015)."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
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

SPEAKERS_FOR_TEST = 3
# With fewer, a whole speaker is too much training data to give up for dev.
SPEAKERS_FOR_DEV = 10

Splits = dict[str, list[Recording]]


class SpeechDataset(Dataset):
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
            held, note = hold_out(splits["train"], missing, self.split_seed)
            splits, notes = splits | held, [note, *notes]
        corpus = self.corpus({name: list(splits[name]) for name in SPLITS if name in splits}, notes)
        return replace(corpus, counts=counts)

    def load(self, request: Request) -> Corpus:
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
    train: UserPath | None = None
    dev: UserPath | None = None
    test: UserPath | None = None

    def read(self, request: Request) -> Corpus:
        return self.read_recordings(request, named_paths(self, request))


class LibriSpeech(SpeechDataset):
    provenance: Provenance = "automatic"
    # Files are called SPEAKER-CHAPTER-UTTERANCE, however their folders are nested.
    speaker_pattern: str | None = r"/(\d+)-\d+-\d+\.\w+$"

    def read(self, request: Request) -> Corpus:
        folder = request.workspace.data_dir / "speech" / "librispeech"
        if not folder.is_dir():
            raise ProbesError(
                f"{folder}: no LibriSpeech here, and it is too large to download unasked. Unpack a "
                "subset from https://www.openslr.org/12 and its TextGrids from "
                "https://zenodo.org/record/2619474 there, or set data_dir. "
                "See docs/tasks/probe-speech-and-meaning.md."
            )
        return self.read_recordings(request, {"train": folder})


def hold_out(recordings: list[Recording], names: Sequence[str], seed: int) -> tuple[Splits, str]:
    """A tenth for each of `names` and the rest for train, with a note on how it was done."""
    speakers = {recording.speaker for recording in recordings}
    known = 0 if "" in speakers else len(speakers)
    splits, said = {"train": recordings}, []
    for name in sorted(names, reverse=True):  # test first
        by_speaker = known >= (SPEAKERS_FOR_TEST if name == "test" else SPEAKERS_FOR_DEV)
        unit = (lambda r: r.speaker) if by_speaker else (lambda r: r.audio)
        splits["train"], splits[name] = _take_a_tenth(splits["train"], unit, seed)
        held = sorted(set(map(unit, splits[name])))
        if by_speaker:
            said.append(f"{name} is unseen speakers ({_listed(held)})")
        else:
            said.append(f"{name} is {len(held):,} unseen recordings of the training speakers")
    note = f"Held out with dataset.split_seed={seed}: {'; '.join(said)}."
    if not known:
        note += " Speakers are not known: give each a folder, or set dataset.speaker_pattern."
    return splits, note


def shared_speakers(splits: Splits) -> list[str]:
    """A note on whether a test split that the user chose has new speakers."""
    if not {"train", "test"} <= splits.keys():
        return []
    train, test = ({each.speaker for each in splits[name]} for name in ("train", "test"))
    if "" in train | test:
        return ["Test is as given. Speakers are not known, so it may share them with train."]
    if shared := sorted(train & test):
        return [f"Test is as given, and shares speakers with train ({_listed(shared)})."]
    return [f"Test is as given: unseen speakers ({_listed(sorted(test))})."]


def _take_a_tenth(
    recordings: list[Recording], unit: Callable[[Recording], str], seed: int
) -> tuple[list[Recording], list[Recording]]:
    units = sorted(set(map(unit, recordings)))
    if len(units) < 2:
        raise ProbesError(
            f"{recordings[0].audio}: too few audio files to hold some out for dev and test. "
            "Give at least three, or name dataset.dev and dataset.test."
        )
    order = np.random.RandomState(seed).permutation(len(units))  # a stream NumPy never changes
    held = {units[i] for i in order[: max(1, len(units) // 10)]}
    return (
        [each for each in recordings if unit(each) not in held],
        [each for each in recordings if unit(each) in held],
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    return ", ".join(names[:5]) + more
