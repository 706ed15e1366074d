"""Load recordings from a folder of audio and annotation, and count all that is left out."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import numpy as np

from probes.core.errors import ProbesError, file_error
from probes.data.readers import conll, textgrid
from probes.data.speech import audio
from probes.data.speech.layout import FileIndex, corpus_files, speakers_of
from probes.data.speech.recording import Recording, Span
from probes.data.speech.trees import read_transcripts, take_times, timed_tree

# Aligners round times up to a whole frame.
OVERRUN_SECONDS = 0.05
# Longer recordings are cut at pauses, so that one item's vectors always fit in memory.
PASSAGE_SECONDS = 60
# How much a model hears on each side of a sentence or passage that is cut out of a file.
MARGIN_SECONDS = 0.25

# The name of each count, and the words of its note.
LEFT_OUT = {
    "audio_without_alignment": "audio files have no {annotation}",
    "alignments_without_audio": "files in dataset.alignments have no audio",
    "silent_recordings": "recordings have no {units}",
    "untimed_sentences": "sentences have no spoken tree with a time for every word",
}
# The same for files with several channels, by whether the channels were kept separate.
CHANNELS = {
    True: ("separate_channels", "each speaker is heard on one channel, in the order of the tiers"),
    False: ("mixed_channels", "the channels were mixed into one"),
}


@dataclass
class Loader:
    """Reads one split at a time, and keeps counts across the splits for `finish`.

    Words come from CoNLL-U if there is any, and otherwise from TextGrids, as phones always do.
    """

    wants_phones: bool
    alignments: Path | None
    speaker_pattern: str | None
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    counts: Counter[str] = field(default_factory=Counter)
    _channels_separate: dict[str, bool] = field(default_factory=dict)  # by multichannel file
    _used: set[Path] = field(default_factory=set)  # annotation files with audio in some split
    _unmatched: set[Path] = field(default_factory=set)  # those without audio in some split
    _annotation: str = "TextGrid"

    def read(self, path: Path) -> list[Recording]:
        """Read the recordings of one split. Each speaker's recordings are one document."""
        split_files = corpus_files(path)
        all_files = split_files + (corpus_files(self.alignments) if self.alignments else [])
        sounds = FileIndex(split_files, audio.SUFFIXES)
        grids = FileIndex(all_files, textgrid.SUFFIXES)
        treebanks = FileIndex(all_files, conll.SUFFIXES)
        use_trees = bool(treebanks.files) and not self.wants_phones
        if not (use_trees or grids.files):
            fix = "If they are in another folder, add dataset.alignments=FOLDER."
            if treebanks.files:
                fix = "To probe the trees of its CoNLL-U, add target=dependency."
            raise file_error(path, None, f"no TextGrid was found for the audio. {fix}")
        self._annotation = "CoNLL-U" if use_trees else "TextGrid"
        speakers = speakers_of(sounds.files, self.speaker_pattern)

        pairing = _Pairing(sounds, grids, treebanks if use_trees else grids, set(split_files))
        read_file = self._read_conllu if use_trees else self._read_textgrid
        recordings: list[Recording] = []
        for file in pairing.annotations.files:
            recordings += read_file(file, pairing)

        # Suffixes are ignored, because the same audio may be there as both WAV and FLAC.
        paired = {sound.with_suffix("") for sound in pairing.paired_sounds}
        self.left_out["audio_without_alignment"] += [
            str(sound) for sound in sounds.files if sound.with_suffix("") not in paired
        ]
        if not recordings:
            reasons = " ".join(self.notes()) or "Check that it is the right folder."
            raise file_error(path, None, f"no usable recording. {reasons}")

        channels = {recording.audio: recording.channel for recording in recordings}
        for sound, channel in channels.items():
            if audio.channel_count(Path(sound)) > 1:
                self._channels_separate[sound] = channel is not None
        recordings = _with_speakers(recordings, speakers, self.speaker_pattern is not None)
        return [replace(recording, document=recording.speaker) for recording in recordings]

    def finish(self) -> tuple[dict[str, int], list[str]]:
        """Return the counts and notes for all the splits that were read."""
        self.left_out["alignments_without_audio"] = sorted(map(str, self._unmatched - self._used))
        counts = {f"all/{name}": len(self.left_out[name]) for name in LEFT_OUT}
        notes = self.notes()
        unspoken = self.counts["unspoken_words"]
        if unspoken:
            notes.append(f"{unspoken:,} punctuation marks were removed from the trees.")
        for separate, (name, what) in CHANNELS.items():
            files = [file for file, value in self._channels_separate.items() if value == separate]
            if files:
                counts[f"all/{name}"] = len(files)
                notes.append(f"In {len(files):,} audio files, such as {files[0]}, {what}.")
        return counts | {"all/unspoken_words": unspoken}, notes

    def notes(self) -> list[str]:
        """Describe what has been left out so far, with one example of each kind."""
        units = "phones" if self.wants_phones else "words"
        notes = []
        for name, template in LEFT_OUT.items():
            places = self.left_out[name]
            if places:
                what = template.format(annotation=self._annotation, units=units)
                notes.append(f"{len(places):,} {what} and were left out, such as {places[0]}.")
        return notes

    def _sound(self, file: Path, pairing: "_Pairing", named: str = "") -> Path | None:
        """Find an annotation file's audio, and record whether it had any."""
        sound = pairing.sound(file, named)
        if sound:
            self._used.add(file)
        else:
            self._unmatched.add(file)
        return sound

    def _read_textgrid(self, file: Path, pairing: "_Pairing") -> Iterator[Recording]:
        """Yield a recording for each speaker, cut into passages if the audio is long."""
        sound = self._sound(file, pairing)
        if sound is None:
            return
        seconds = audio.duration(sound)
        speakers = textgrid.read(file)
        separate = _has_a_channel_per_speaker(sound, speakers)
        for recording in speakers:
            _check_length(recording, sound, seconds)
            if self.wants_phones:
                recording = recording.as_phones()
            if not recording.forms:
                self.left_out["silent_recordings"].append(str(file))
                continue
            channel = recording.position if separate else None
            whole = replace(recording, audio=str(sound), clip=(0.0, seconds), channel=channel)
            if seconds <= PASSAGE_SECONDS:
                yield whole
            else:
                yield from _cut_at_pauses(whole)

    def _read_conllu(self, file: Path, pairing: "_Pairing") -> Iterator[Recording]:
        """Yield a recording for each sentence, timed by its MISC column or else by a TextGrid."""
        by_sound = defaultdict(list)
        for transcript in read_transcripts(file):
            named = PurePosixPath(transcript.comments.get("sound_url", "")).name
            sound = self._sound(file, pairing, named)
            if sound:
                by_sound[sound].append(transcript)
        for sound, transcripts in by_sound.items():
            seconds = audio.duration(sound)
            grid_speaker = ""
            if not any(token.span for transcript in transcripts for token in transcript.tokens):
                grid = pairing.grid(sound, file)
                _check_length(grid, sound, seconds)
                take_times(transcripts, grid)
                grid_speaker = grid.speaker
            use_whole_file = len(transcripts) == 1 and seconds <= PASSAGE_SECONDS
            for transcript in transcripts:
                tree = timed_tree(transcript)
                if tree is None:
                    self.left_out["untimed_sentences"].append(transcript.sentence.place)
                    continue
                _check_length(tree, sound, seconds)
                self.counts["unspoken_words"] += len(transcript.sentence) - len(tree)
                clip = (0.0, seconds) if use_whole_file else _clip_around(tree.times, seconds)
                speaker = tree.speaker or grid_speaker
                yield replace(tree, audio=str(sound), clip=clip, speaker=speaker)


@dataclass
class _Pairing:
    """Pairs the annotation files of one split with their audio."""

    sounds: FileIndex
    grids: FileIndex
    annotations: FileIndex  # what is being read: the TextGrids, or the CoNLL-U files
    split_files: set[Path]  # these must have audio, but `dataset.alignments` may cover other splits
    paired_sounds: set[Path] = field(default_factory=set)

    def sound(self, file: Path, named: str) -> Path | None:
        """Find an annotation file's audio: the one that it names, or else the one with its stem."""
        sound = self.sounds.find(file.with_name(named)) if named else None
        sound = sound or self.sounds.find(file, self.annotations)
        if sound is None and file in self.split_files:
            wanted = named or f"{file.stem}.wav or .flac"
            message = f"its audio is missing. Put {wanted} beside it, or remove this file."
            raise file_error(file, None, message)
        if sound:
            self.paired_sounds.add(sound)
        return sound

    def grid(self, sound: Path, tree_file: Path) -> Recording:
        """Read the TextGrid that gives a CoNLL-U file its word times."""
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


def _has_a_channel_per_speaker(sound: Path, speakers: list[Recording]) -> bool:
    """Whether speaker k is on channel k, as the Montreal Forced Aligner assumes."""
    if len(speakers) < 2 or len(speakers) != audio.channel_count(sound):
        return False
    return all(
        audio.is_heard_on(sound, speaker.position, (speaker.times or speaker.phone_times)[:200])
        for speaker in speakers
    )


def _check_length(recording: Recording, sound: Path, seconds: float) -> None:
    end = max((end for _, end in (*recording.times, *recording.phone_times)), default=0)
    if end > seconds + OVERRUN_SECONDS:
        raise ProbesError(
            f"{recording.place}: the alignment is longer than its audio: it runs to {end:.2f} s "
            f"and {sound} ends at {seconds:.2f} s. Align this audio again, or restore it."
        )


def _clip_around(times: tuple[Span, ...], seconds: float) -> Span:
    """Cover all the times, with a margin on each side, within a file of `seconds`."""
    start = min(start for start, _ in times)
    end = max(end for _, end in times)
    return max(0.0, start - MARGIN_SECONDS), min(seconds, end + MARGIN_SECONDS)


def _cut_at_pauses(whole: Recording) -> Iterator[Recording]:
    """Cut into passages of up to PASSAGE_SECONDS, at the longest pause in each second half."""
    starts, ends = np.array(whole.times).T
    first = 0
    while first < len(whole):
        last = max(first + 1, int(np.searchsorted(ends, starts[first] + PASSAGE_SECONDS)))
        if last < len(whole):
            cuts = np.arange((first + last + 1) // 2, last + 1)
            pauses = starts[cuts] - ends[cuts - 1]
            last = int(cuts[pauses.argmax()])
        part = slice(first, last)
        phone_part = part if whole.is_phones else slice(0)  # a passage of words needs no phones
        yield replace(
            whole,
            forms=whole.forms[part],
            times=whole.times[part],
            phones=whole.phones[phone_part],
            phone_times=whole.phone_times[phone_part],
            phone_lines=whole.phone_lines[phone_part],
            clip=_clip_around(whole.times[part], whole.clip[1]),
            name=f"{whole.name} {starts[first]:.0f}s",
        )
        first = last


def _with_speakers(
    recordings: list[Recording], by_path: dict[Path, str], has_pattern: bool
) -> list[Recording]:
    """Keep the annotation's speaker names if they are informative; else take them from paths."""
    names = {recording.speaker for recording in recordings}
    # One name for everyone may be a default, so it is kept only if the paths offer nothing.
    informative = "" not in names and (len(names) > 1 or not any(by_path.values()))
    if informative and not has_pattern:
        return recordings
    return [replace(recording, speaker=by_path[Path(recording.audio)]) for recording in recordings]
