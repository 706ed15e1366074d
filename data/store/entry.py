"""Read and write a store entry: the vectors of one split at one layer.

Format 1 is a folder of these files:

    vectors.f16   (words, width) little-endian float16, in corpus order
    scales.f32    (words,) little-endian float32; a word's vector is its row times its scale
    entry.json    the format, the shape, what the key stands for, counts and checksums
    sentences.u64 optional: a hash and the length of each sentence, and then a 16-byte seal,
                  which is a hash of those and of the entry's checksums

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

FORMAT = 1
REST_FORMAT = 2
VECTORS = {FORMAT: "vectors.f16", REST_FORMAT: "rest.f16"}
SCALES = "scales.f32"
DESCRIPTION = "entry.json"
INDEX = "sentences.u64"
PARTIAL = ".partial"  # the suffix of a folder that is still being written

_SEAL_BYTES = 16
# Only folders with such names are listed or removed, so a user's other files are safe.
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}-\d+(\.partial)?")


@dataclass(frozen=True)
class Pieces:
    """Rows of several arrays, read as one: row i is `arrays[owners[i]][rows[i]]`."""

    arrays: Sequence[Any]
    owners: np.ndarray
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the joined array."""
        return (len(self), *self.arrays[0].shape[1:])

    @property
    def dtype(self) -> np.dtype:
        """The type that all the arrays have."""
        return np.dtype(self.arrays[0].dtype)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, wanted: slice | np.ndarray) -> np.ndarray:
        owners = self.owners[wanted]
        rows = self.rows[wanted]
        gathered = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for owner in np.unique(owners):
            from_owner = owners == owner
            gathered[from_owner] = self.arrays[owner][rows[from_owner]]
        return gathered


@dataclass(frozen=True)
class Entry:
    """The vectors of a split at one layer. Word i's vector is `values[i] * scales[i]`."""

    values: np.ndarray | Pieces  # (words, width), float16, memory-mapped and read-only
    scales: np.ndarray  # (words,), float32
    counts: dict[str, int]  # what the encoder counted, such as unknown tokens


def entry_bytes(words: int, width: int) -> int:
    """Return an entry's size on disk: 2 bytes for each value, and 4 for each word's scale."""
    return words * (2 * width + 4)


def read_description(folder: Path) -> dict[str, Any]:
    """Read and verify `entry.json`. Raise OSError or ValueError if it is missing or damaged."""
    description = json.loads((folder / DESCRIPTION).read_bytes())
    if not isinstance(description, dict) or description.pop("digest", "") != digest(description):
        raise ValueError(f"{DESCRIPTION} has changed")
    return description


def open_entry(folder: Path, checksum: Callable[[Path], str] = file_checksum) -> Entry:
    """Verify an entry and map its vectors. Raise OSError or ValueError if it is damaged.

    `checksum` is used for the large file of vectors, so that the caller can cache its result.
    """
    description = read_description(folder)
    vectors_file = VECTORS.get(description["format"])
    if vectors_file is None:
        raise ValueError(f"format {description['format']} is from a newer release")
    for name, expected in description["checksums"].items():
        actual = checksum(folder / name) if name == vectors_file else file_checksum(folder / name)
        if actual != expected:
            raise ValueError(f"{name} has changed")
    shape = (description["words"], description["width"])
    # Read-only, because the system refuses a copy-on-write map that is larger than memory.
    values = np.memmap(folder / vectors_file, dtype="<f2", mode="r", shape=shape)
    scales = np.fromfile(folder / SCALES, dtype="<f4")
    return Entry(values, scales, description["counts"])


def write_index(folder: Path, description: Mapping[str, Any], index: np.ndarray) -> None:
    """Write each sentence's hash and length, (sentences, 2). The entry may be a finished one."""
    content = index.astype("<u8").tobytes()
    write_atomically(folder / INDEX, content + _seal(content, description))


def read_index(folder: Path, description: Mapping[str, Any]) -> np.ndarray | None:
    """Read each sentence's hash and length, (sentences, 2); None if missing or damaged."""
    try:
        data = (folder / INDEX).read_bytes()
    except OSError:
        return None
    content, seal = data[:-_SEAL_BYTES], data[-_SEAL_BYTES:]
    if seal != _seal(content, description):
        return None
    return np.frombuffer(content, dtype="<u8").reshape(-1, 2)


def _seal(content: bytes, description: Mapping[str, Any]) -> bytes:
    """Hash an index together with its entry's checksums, so that it fits no other entry."""
    return xxhash.xxh3_128_digest(content + digest(description["checksums"]).encode())


class EntryWriter:
    """Writes an entry into a temporary folder, then renames it. The caller holds the lock."""

    def __init__(self, folder: Path, lengths: np.ndarray, kept: np.ndarray) -> None:
        """`lengths` gives each sentence's words, and `kept` whether to store it; (sentences,)."""
        self.folder = folder
        self.partial = folder.with_name(folder.name + PARTIAL)
        self.lengths = lengths
        self.kept = kept
        self.starts = np.cumsum(lengths * kept) - lengths  # each kept sentence's first row
        self.format = FORMAT if kept.all() else REST_FORMAT
        shutil.rmtree(self.partial, ignore_errors=True)
        self.partial.mkdir(parents=True)
        # Use plain writes: on a full disk they raise an error, whereas a memory map crashes.
        self.file = (self.partial / VECTORS[self.format]).open("wb")
        self.scales = np.zeros(lengths[kept].sum(), dtype="<f4")
        self.width = 0

    def write(self, sentences: np.ndarray, values: np.ndarray, scales: np.ndarray) -> None:
        """Store some sentences, in any order. `values` (words, width) has their rows end to end."""
        self.width = values.shape[1]
        row = 0
        for sentence in sentences:
            start, length = int(self.starts[sentence]), int(self.lengths[sentence])
            if self.kept[sentence]:
                self.file.seek(2 * self.width * start)
                self.file.write(values[row : row + length].data)
                self.scales[start : start + length] = scales[row : row + length]
            row += length

    def finish(self, about: Mapping[str, Any], index: np.ndarray | None = None) -> None:
        """Write the scales, the index and the description, which includes `about`; then rename."""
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
        """Remove the temporary folder. This does nothing after `finish`."""
        shutil.rmtree(self.partial, ignore_errors=True)
        try:
            self.file.close()
        except OSError:  # closing flushes the buffer, which fails on a full disk
            return


@dataclass(frozen=True)
class Stored:
    """An entry as `probes cache list` shows it. `size` is in bytes."""

    folder: Path
    size: int
    description: dict[str, Any]  # empty if the entry is unfinished or damaged


def store_folder(cache_dir: Path) -> Path:
    """Return the folder that holds all entries."""
    return cache_dir / "activations"


def entry_folders(cache_dir: Path, layer: int) -> list[Path]:
    """List the finished entries of one layer, for all models and splits."""
    folders = sorted(store_folder(cache_dir).glob(f"*-{layer}"))
    return [folder for folder in folders if _ENTRY_NAME.fullmatch(folder.name)]


def lock_path(entry: Path) -> Path:
    """Return an entry's lock file. All layers of a split share it, as they share a model pass."""
    return entry.parent / "locks" / f"{entry.name.partition('-')[0]}.lock"


def list_entries(cache_dir: Path) -> list[Stored]:
    """List every entry, including unfinished and damaged ones."""
    entries = []
    for folder in sorted(store_folder(cache_dir).glob("*")):
        if folder.is_dir() and _ENTRY_NAME.fullmatch(folder.name):
            try:
                description = read_description(folder)
            except (OSError, ValueError):
                description = {}
            size = sum(file.stat().st_size for file in folder.iterdir())
            entries.append(Stored(folder, size, description))
    return entries


def remove_entry(folder: Path) -> bool:
    """Remove an entry unless another process is extracting its split. Return whether it is gone."""
    try:
        with FileLock(lock_path(folder), timeout=0):
            if folder.exists():
                shutil.rmtree(folder)
    except Timeout:
        return False
    return True
