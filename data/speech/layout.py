"""Pair audio files with their annotation, and find their speakers, from their paths."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

from probes.core.errors import file_error
from probes.data.readers import conll, textgrid
from probes.data.readers.text import list_files
from probes.data.speech import audio

ALL_SUFFIXES = (*audio.SUFFIXES, *textgrid.SUFFIXES, *conll.SUFFIXES)


def stem(path: Path) -> str:
    """Return a file's name without its suffix, and without .gz."""
    return Path(path.name.removesuffix(".gz")).stem


def has_suffix(path: Path, suffixes: Sequence[str]) -> bool:
    """Whether a file has one of the suffixes, in any case, gzipped or not."""
    return path.name.lower().removesuffix(".gz").endswith(tuple(suffixes))


def corpus_files(path: Path) -> list[Path]:
    """List a folder's audio and annotation files, or the files with the same stem as one file."""
    files = list_files(path, ALL_SUFFIXES)
    if path.is_dir():
        return files
    if not has_suffix(path, ALL_SUFFIXES):
        message = "is not audio, a TextGrid or CoNLL-U. Name one of those, or a folder of them."
        raise file_error(path, None, message)
    beside = [file for file in sorted(path.parent.iterdir()) if stem(file) == stem(path)]
    return [file for file in beside if has_suffix(file, ALL_SUFFIXES)]


class FileIndex:
    """The files of one kind, such as audio or TextGrids, indexed by their stems."""

    def __init__(self, files: Iterable[Path], suffixes: Sequence[str]) -> None:
        self.files = [file for file in dict.fromkeys(files) if has_suffix(file, suffixes)]
        self._by_stem: dict[str, dict[Path, list[Path]]] = defaultdict(dict)
        for file in self.files:
            self._by_stem[stem(file)].setdefault(file.parent, []).append(file)

    def find(self, other: Path, rivals: "FileIndex | None" = None) -> Path | None:
        """Find the file with the same stem as `other`, in the same or the most similar folder.

        A stem may recur in each speaker's folder. `rivals` indexes the files of `other`'s kind,
        and a file that is closer to one of those is not taken. A tie between folders is refused.
        """
        candidates = self._closest(other)
        best_matches = {file: rivals._closest(file) if rivals else [other] for file in candidates}
        candidates = [file for file in candidates if other in best_matches[file]]
        if not candidates:
            return None
        chosen = candidates[0]
        _refuse_ambiguity(other, candidates)
        _refuse_ambiguity(chosen, best_matches[chosen])
        return chosen

    def _closest(self, other: Path) -> list[Path]:
        """List the files with `other`'s stem whose folder is most like its own."""
        by_folder = self._by_stem.get(stem(other), {})
        if other.parent in by_folder:
            return by_folder[other.parent]
        similarity = {folder: _similarity(folder.parts, other.parent.parts) for folder in by_folder}
        highest = max(similarity.values(), default=None)
        best_folders = [folder for folder in by_folder if similarity[folder] == highest]
        return [file for folder in best_folders for file in by_folder[folder]]


def _refuse_ambiguity(file: Path, partners: list[Path]) -> None:
    if len({partner.parent for partner in partners}) > 1:
        message = f"could go with {partners[0]} or {partners[-1]}. Use one folder layout."
        raise file_error(file, None, message)


def _similarity(first: Sequence[str], second: Sequence[str]) -> tuple[int, int]:
    """Count the folder names that two paths share at the end, and then at the start."""
    return _shared_depth([first[::-1], second[::-1]]), _shared_depth([first, second])


def _shared_depth(paths: Sequence[Sequence[str]]) -> int:
    """Return the length of the paths' common prefix."""
    levels = zip(*paths, strict=False)
    return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))


def speakers_of(files: Sequence[Path], pattern: str | None) -> dict[Path, str]:
    """Map each file to its speaker: the group that `pattern` captures in its path.

    With no pattern, the speaker is the first folder at which the paths differ, or else "".
    """
    if pattern is None:
        depth = _shared_depth([file.parent.parts for file in files])
        return {file: "".join(file.parent.parts[depth : depth + 1]) for file in files}
    speakers = {}
    for file in files:
        match = re.search(pattern, file.as_posix())
        if not (match and match[1]):
            message = f"dataset.speaker_pattern={pattern} finds no speaker in this path. Fix it."
            raise file_error(file, None, message)
        speakers[file] = match[1]
    return speakers
