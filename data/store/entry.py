"""One layer of one split on disk.

Format 1 is a folder of these files:

    vectors.f16   (words, width) little-endian float16, in corpus order
    scales.f32    (words,) little-endian float32; a word's vector is its row times its scale
    entry.json    the format, the shape, what the key stands for, counts and checksums
    sentences.u64 optional: a hash and the length of each sentence, and then a seal

A scale is a power of two, and is 1 unless the row would overflow or underflow float16.

Format 2 holds only those sentences of its split that no other entry had. Its rows are in rest.f16,
so that a reader of format 1 cannot take them for the whole split's.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from filelock import FileLock, Timeout

from probes.core.files import digest, file_checksum, to_json, write_atomically

FORMAT, REST_FORMAT = 1, 2
VECTORS = {FORMAT: "vectors.f16", REST_FORMAT: "rest.f16"}
SCALES, DESCRIPTION, INDEX = "scales.f32", "entry.json", "sentences.u64"
PARTIAL = ".partial"

# Only what the store itself named is ever listed or removed.
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}-\d+(\.partial)?")


@dataclass(frozen=True)
class Pieces:
    """Rows of several arrays, read as one: row i is `arrays[owners[i]][rows[i]]`."""

    arrays: Sequence[Any]
    owners: np.ndarray
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.arrays[0].shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.arrays[0].dtype)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, wanted: slice | np.ndarray) -> np.ndarray:
        owners, rows = self.owners[wanted], self.rows[wanted]
        found = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for owner in np.unique(owners):
            found[owners == owner] = self.arrays[owner][rows[owners == owner]]
        return found


@dataclass(frozen=True)
class Entry:
    values: np.ndarray | Pieces  # (words, width), float16, memory-mapped and read-only
    scales: np.ndarray  # (words,), float32
    counts: dict[str, int]


def entry_bytes(words: int, width: int) -> int:
    return words * (2 * width + 4)


def read_description(folder: Path) -> dict[str, Any]:
    """Raises OSError or ValueError if it is missing or damaged."""
    description = json.loads((folder / DESCRIPTION).read_bytes())
    if not isinstance(description, dict) or description.pop("digest", "") != digest(description):
        raise ValueError(f"{DESCRIPTION} has changed")
    return description


def open_entry(folder: Path, checksum: Callable[[Path], str] = file_checksum) -> Entry:
    """Raises OSError or ValueError unless every byte is as it was written.

    The vectors go through `checksum`, which may remember a file that has not been touched since.
    """
    description = read_description(folder)
    if (vectors := VECTORS.get(description["format"])) is None:
        raise ValueError(f"format {description['format']} is from a newer release")
    for name, expected in description["checksums"].items():
        if (checksum if name == vectors else file_checksum)(folder / name) != expected:
            raise ValueError(f"{name} has changed")
    shape = (description["words"], description["width"])
    # Read-only: a copy-on-write map counts against memory, and is refused if it is larger.
    values = np.memmap(folder / vectors, dtype="<f2", mode="r", shape=shape)
    return Entry(values, np.fromfile(folder / SCALES, dtype="<f4"), description["counts"])


def write_index(folder: Path, description: Mapping[str, Any], index: np.ndarray) -> None:
    """`index` has a hash and a length for each sentence. It can be added to a finished entry."""
    content = index.astype("<u8").tobytes()
    write_atomically(folder / INDEX, content + _seal(content, description))


def read_index(folder: Path, description: Mapping[str, Any]) -> np.ndarray | None:
    """(sentences, 2), or None if it is missing or damaged."""
    try:
        whole = (folder / INDEX).read_bytes()
    except OSError:
        return None
    if whole[-16:] != _seal(whole[:-16], description):
        return None
    return np.frombuffer(whole[:-16], dtype="<u8").reshape(-1, 2)


def _seal(content: bytes, description: Mapping[str, Any]) -> bytes:
    return xxhash.xxh3_128_digest(content + digest(description["checksums"]).encode())


class EntryWriter:
    """Fills a partial folder, which becomes the entry in one rename. The caller holds the lock."""

    def __init__(self, folder: Path, lengths: np.ndarray, kept: np.ndarray) -> None:
        """`lengths` and `kept` have one item for each sentence of the split."""
        self.folder, self.partial = folder, folder.with_name(folder.name + PARTIAL)
        self.lengths, self.kept = lengths, kept
        self.starts = np.cumsum(lengths * kept) - lengths
        self.format = FORMAT if kept.all() else REST_FORMAT
        shutil.rmtree(self.partial, ignore_errors=True)
        self.partial.mkdir(parents=True)
        # Plain writes, not a memory map: on a full disk that would be a crash, not an error.
        self.file = (self.partial / VECTORS[self.format]).open("wb")
        self.scales = np.zeros(lengths[kept].sum(), dtype="<f4")
        self.width = 0

    def write(self, sentences: np.ndarray, values: np.ndarray, scales: np.ndarray) -> None:
        """Place the consecutive rows of these sentences, each at its own first row."""
        self.width, row = values.shape[1], 0
        for sentence in sentences:
            start, length = int(self.starts[sentence]), int(self.lengths[sentence])
            if self.kept[sentence]:
                self.file.seek(2 * self.width * start)
                self.file.write(values[row : row + length].data)
                self.scales[start : start + length] = scales[row : row + length]
            row += length

    def finish(self, about: Mapping[str, Any], index: np.ndarray | None = None) -> None:
        if not self.scales.all():
            raise RuntimeError(f"The encoder gave no vector for {(self.scales == 0).sum()} words.")
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        write_atomically(self.partial / SCALES, self.scales.tobytes())
        files = (VECTORS[self.format], SCALES)
        description = {
            "format": self.format,
            "words": len(self.scales),
            "width": self.width,
            **about,
            "checksums": {name: file_checksum(self.partial / name) for name in files},
        }
        if index is not None:
            write_index(self.partial, description, index[self.kept])
        sealed = description | {"digest": digest(description)}
        write_atomically(self.partial / DESCRIPTION, to_json(sealed))
        shutil.rmtree(self.folder, ignore_errors=True)  # a damaged entry, if any
        self.partial.rename(self.folder)

    def discard(self) -> None:
        """Remove what is unfinished; harmless after `finish`."""
        shutil.rmtree(self.partial, ignore_errors=True)
        try:
            self.file.close()
        except OSError:  # buffered rows for a full disk
            return


@dataclass(frozen=True)
class Stored:
    folder: Path
    size: int
    description: dict[str, Any]  # empty if the entry is unfinished or damaged


def store_folder(cache_dir: Path) -> Path:
    return cache_dir / "activations"


def entry_folders(cache_dir: Path, layer: int) -> list[Path]:
    folders = sorted(store_folder(cache_dir).glob(f"*-{layer}"))
    return [folder for folder in folders if _ENTRY_NAME.fullmatch(folder.name)]


def lock_path(entry: Path) -> Path:
    """All layers of one input share a lock, as they share a forward pass."""
    return entry.parent / "locks" / f"{entry.name.partition('-')[0]}.lock"


def list_entries(cache_dir: Path) -> list[Stored]:
    found = []
    for folder in sorted(store_folder(cache_dir).glob("*")):
        if folder.is_dir() and _ENTRY_NAME.fullmatch(folder.name):
            try:
                description = read_description(folder)
            except (OSError, ValueError):
                description = {}
            found.append(
                Stored(folder, sum(f.stat().st_size for f in folder.iterdir()), description)
            )
    return found


def remove_entry(folder: Path) -> bool:
    """Remove an entry, unless a process is extracting its input; say whether it is gone."""
    try:
        with FileLock(lock_path(folder), timeout=0):
            if folder.exists():
                shutil.rmtree(folder)
    except Timeout:
        return False
    return True
