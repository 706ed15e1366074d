"""Recordings from a folder of audio and annotation, with all that is left out counted."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import numpy as np

from probes.core.errors import ProbesError, file_error
from probes.data.readers import conll, textgrid
from probes.data.speech import audio
from probes.data.speech.layout import Namesakes, corpus_files, speakers_of
from probes.data.speech.recording import Recording, Span
from probes.data.speech.trees import read_transcripts, take_times, timed_tree

# Aligners round times up to a whole frame.
OVERRUN_SECONDS = 0.05
# Longer recordings are cut at pauses, so that one item's vectors always fit in memory.
PASSAGE_SECONDS = 60
# How much a model hears on each side of a sentence or passage that is cut out of a file.
MARGIN_SECONDS = 0.25

LEFT_OUT = {
    "audio_without_alignment": "audio files have no {annotation}",
    "alignments_without_audio": "files in dataset.alignments have no audio",
    "silent_recordings": "recordings have no {units}",
    "untimed_sentences": "sentences have no spoken tree with a time for every word",
}
CHANNELS = {
    True: ("separate_channels", "each speaker is heard on one channel, in the order of the tiers"),
    False: ("mixed_channels", "the channels were mixed into one"),
}


@dataclass
class Loader:
    """Reads one split at a time. Words come from CoNLL-U if there is any, phones from TextGrids."""

    wants_phones: bool
    alignments: Path | None
    speaker_pattern: str | None
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    counts: Counter[str] = field(default_factory=Counter)
    _channels: dict[str, bool] = field(default_factory=dict)  # whether a file's were kept apart
    _used: set[Path] = field(default_factory=set)
    _unmatched: set[Path] = field(default_factory=set)
    _annotation: str = "TextGrid"

    def read(self, path: Path) -> list[Recording]:
        own = corpus_files(path)
        files = own + (corpus_files(self.alignments) if self.alignments else [])
        sounds, grids = Namesakes(own, audio.SUFFIXES), Namesakes(files, textgrid.SUFFIXES)
        treebanks = Namesakes(files, conll.SUFFIXES)
        trees = bool(treebanks.files) and not self.wants_phones
        if not (trees or grids.files):
            fix = "If they are in a tree of their own, add dataset.alignments=FOLDER."
            if treebanks.files:
                fix = "To probe the trees of its CoNLL-U, add target=dependency."
            raise file_error(path, None, f"no TextGrid was found for the audio. {fix}")
        self._annotation = "CoNLL-U" if trees else "TextGrid"
        speakers = speakers_of(sounds.files, self.speaker_pattern)
        pairing = _Pairing(sounds, grids, treebanks if trees else grids, set(own))
        found: list[Recording] = []
        for file in pairing.annotations.files:
            found += self._trees(file, pairing) if trees else self._passages(file, pairing)
        heard = {sound.with_suffix("") for sound in pairing.heard}
        self.left_out["audio_without_alignment"] += [
            str(sound) for sound in sounds.files if sound.with_suffix("") not in heard
        ]
        if not found:
            reasons = " ".join(self.notes()) or "Check that it is the right folder."
            raise file_error(path, None, f"no usable recording. {reasons}")
        for sound, channel in {each.audio: each.channel for each in found}.items():
            if audio.channel_count(Path(sound)) > 1:
                self._channels[sound] = channel is not None
        found = _with_speakers(found, speakers, self.speaker_pattern is not None)
        return [replace(each, document=each.speaker) for each in found]

    def finish(self) -> tuple[dict[str, int], list[str]]:
        """Counts and notes for all the splits that were read."""
        self.left_out["alignments_without_audio"] = sorted(map(str, self._unmatched - self._used))
        counts = {f"all/{name}": len(self.left_out[name]) for name in LEFT_OUT}
        notes = self.notes()
        if unspoken := self.counts["unspoken_words"]:
            notes.append(f"{unspoken:,} punctuation marks were removed from the trees.")
        for apart, (name, what) in CHANNELS.items():
            if files := [file for file, kept in self._channels.items() if kept == apart]:
                counts[f"all/{name}"] = len(files)
                notes.append(f"In {len(files):,} audio files, such as {files[0]}, {what}.")
        return counts | {"all/unspoken_words": unspoken}, notes

    def notes(self) -> list[str]:
        words = {
            "annotation": self._annotation,
            "units": "phones" if self.wants_phones else "words",
        }
        return [
            f"{len(places):,} {what.format(**words)} and were left out, such as {places[0]}."
            for name, what in LEFT_OUT.items()
            if (places := self.left_out[name])
        ]

    def _sound(self, file: Path, pairing: "_Pairing", named: str = "") -> Path | None:
        sound = pairing.sound(file, named)
        (self._used if sound else self._unmatched).add(file)
        return sound

    def _passages(self, file: Path, pairing: "_Pairing") -> Iterator[Recording]:
        if (sound := self._sound(file, pairing)) is None:
            return
        seconds, speakers = audio.duration(sound), textgrid.read(file)
        # One speaker a channel, as the Montreal Forced Aligner assumes, unless the sound says no.
        apart = 1 < len(speakers) == audio.channel_count(sound) and all(
            audio.is_heard_on(sound, each.position, (each.times or each.phone_times)[:200])
            for each in speakers
        )
        for recording in speakers:
            _check_length(recording, sound, seconds)
            recording = recording.as_phones() if self.wants_phones else recording
            if not recording.forms:
                self.left_out["silent_recordings"].append(str(file))
                continue
            channel = recording.position if apart else None
            whole = replace(recording, audio=str(sound), clip=(0.0, seconds), channel=channel)
            yield from [whole] if seconds <= PASSAGE_SECONDS else _cut_at_pauses(whole)

    def _trees(self, file: Path, pairing: "_Pairing") -> Iterator[Recording]:
        by_sound = defaultdict(list)
        for transcript in read_transcripts(file):
            named = PurePosixPath(transcript.comments.get("sound_url", "")).name
            if sound := self._sound(file, pairing, named):
                by_sound[sound].append(transcript)
        for sound, transcripts in by_sound.items():
            seconds, source = audio.duration(sound), None
            if not any(token.span for each in transcripts for token in each.tokens):
                source = pairing.grid(sound, file)
                _check_length(source, sound, seconds)
                take_times(transcripts, source)
            for transcript in transcripts:
                if (tree := timed_tree(transcript)) is None:
                    self.left_out["untimed_sentences"].append(transcript.sentence.place)
                    continue
                _check_length(tree, sound, seconds)
                self.counts["unspoken_words"] += len(transcript.sentence) - len(tree)
                alone = len(transcripts) == 1 and seconds <= PASSAGE_SECONDS
                clip = (0.0, seconds) if alone else _around(tree.times, seconds)
                speaker = tree.speaker or (source.speaker if source else "")
                yield replace(tree, audio=str(sound), clip=clip, speaker=speaker)


@dataclass
class _Pairing:
    sounds: Namesakes
    grids: Namesakes
    annotations: Namesakes  # what is being read: the TextGrids, or the CoNLL-U files
    own: set[Path]  # the split's own files; a separate tree of alignments may cover more audio
    heard: set[Path] = field(default_factory=set)

    def sound(self, file: Path, named: str) -> Path | None:
        """The audio of an annotation file: the one that it names, else its namesake."""
        sound = self.sounds.find(file.with_name(named)) if named else None
        sound = sound or self.sounds.find(file, self.annotations)
        if sound is None and file in self.own:
            wanted = named or f"{file.stem}.wav or .flac"
            message = f"its audio is missing. Put {wanted} beside it, or remove this file."
            raise file_error(file, None, message)
        if sound:
            self.heard.add(sound)
        return sound

    def grid(self, sound: Path, tree_file: Path) -> Recording:
        """The words of the TextGrid that times a CoNLL-U file."""
        file = self.grids.find(sound, self.sounds)
        if file is None:
            message = "its words have no times. Add AlignBegin and AlignEnd, or a TextGrid."
            raise file_error(tree_file, None, message)
        first, *others = textgrid.read(file)
        if others:
            raise ProbesError(
                f"{file}: it has several speakers, so its words cannot be matched with "
                f"{tree_file.name}. Put AlignBegin and AlignEnd in that file."
            )
        return first


def _check_length(recording: Recording, sound: Path, seconds: float) -> None:
    end = max((end for _, end in (*recording.times, *recording.phone_times)), default=0)
    if end > seconds + OVERRUN_SECONDS:
        raise ProbesError(
            f"{recording.place}: the alignment is longer than its audio: it runs to {end:.2f} s "
            f"and {sound} ends at {seconds:.2f} s. Align this audio again, or restore it."
        )


def _around(times: tuple[Span, ...], seconds: float) -> Span:
    start, end = min(start for start, _ in times), max(end for _, end in times)
    return max(0.0, start - MARGIN_SECONDS), min(seconds, end + MARGIN_SECONDS)


def _cut_at_pauses(whole: Recording) -> Iterator[Recording]:
    """Passages, each ending at the longest pause in the second half of its allowed length."""
    starts, ends = np.array(whole.times).T
    first = 0
    while first < len(whole):
        last = max(first + 1, int(np.searchsorted(ends, starts[first] + PASSAGE_SECONDS)))
        if last < len(whole):
            cuts = np.arange((first + last + 1) // 2, last + 1)
            last = int(cuts[(starts[cuts] - ends[cuts - 1]).argmax()])
        part = slice(first, last)
        kept = part if whole.is_phones else slice(0)
        yield replace(
            whole,
            forms=whole.forms[part],
            times=whole.times[part],
            phones=whole.phones[kept],
            phone_times=whole.phone_times[kept],
            phone_lines=whole.phone_lines[kept],
            clip=_around(whole.times[part], whole.clip[1]),
            name=f"{whole.name} {starts[first]:.0f}s",
        )
        first = last


def _with_speakers(
    found: list[Recording], by_path: dict[Path, str], insist: bool
) -> list[Recording]:
    """The annotation's own speaker names, unless it gives none, or one name to everyone."""
    named = {recording.speaker for recording in found}
    if not insist and "" not in named and (len(named) > 1 or not any(by_path.values())):
        return found
    return [replace(each, speaker=by_path[Path(each.audio)]) for each in found]
