"""One layer of one split on disk.

Format 1 is a folder of three files:

    vectors.f16   (words, width) little-endian float16, in corpus order
    scales.f32    (words,) little-endian float32; a word's vector is its row times its scale
    entry.json    the format, the shape, what the key stands for, counts and checksums

A scale is a power of two, and is 1 unless the row would overflow or underflow float16.
"""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from probes.core.files import digest, file_checksum, to_json, write_atomically

FORMAT = 1
VECTORS, SCALES, DESCRIPTION = "vectors.f16", "scales.f32", "entry.json"
PARTIAL = ".partial"

_PLAIN_RANGE = (2.0**-6, 2.0**15)  # row maxima that float16 holds at full precision

# Only what the store itself named is ever listed or removed.
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}-\d+(\.partial)?")


@dataclass(frozen=True)
class Entry:
    values: np.ndarray  # (words, width), float16, memory-mapped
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


def open_entry(folder: Path) -> Entry:
    """Raises OSError or ValueError unless every byte is as it was written."""
    description = read_description(folder)
    for name, checksum in description["checksums"].items():
        if file_checksum(folder / name) != checksum:
            raise ValueError(f"{name} has changed")
    shape = (description["words"], description["width"])
    # Copy-on-write, because torch refuses to wrap a read-only array; nothing writes to it.
    values = np.memmap(folder / VECTORS, dtype="<f2", mode="c", shape=shape)
    return Entry(values, np.fromfile(folder / SCALES, dtype="<f4"), description["counts"])


class EntryWriter:
    """Fills a partial folder, which becomes the entry in one rename. The caller holds the lock."""

    def __init__(self, folder: Path, words: int) -> None:
        self.folder, self.partial = folder, folder.with_name(folder.name + PARTIAL)
        shutil.rmtree(self.partial, ignore_errors=True)
        self.partial.mkdir(parents=True)
        # Plain writes, not a memory map: on a full disk that would be a crash, not an error.
        self.file = (self.partial / VECTORS).open("wb")
        self.scales = np.zeros(words, dtype="<f4")
        self.width = 0

    def write(self, vectors: Any, starts: Sequence[int], lengths: Sequence[int]) -> None:
        """Place consecutive sentences of a finite fp32 tensor, each at its own first row."""
        largest = vectors.abs().amax(1)
        plain = (largest == 0) | ((largest >= _PLAIN_RANGE[0]) & (largest < _PLAIN_RANGE[1]))
        scales = (largest.log2().floor() - 8).clamp_min(-120).exp2().masked_fill(plain, 1)
        values = (vectors if plain.all() else vectors / scales[:, None]).half().cpu().numpy()
        row_scales, self.width, row = scales.cpu().numpy(), values.shape[1], 0
        for start, length in zip(starts, lengths, strict=True):
            self.file.seek(2 * self.width * start)
            self.file.write(values[row : row + length].tobytes())
            self.scales[start : start + length] = row_scales[row : row + length]
            row += length

    def finish(self, about: Mapping[str, Any]) -> None:
        if not self.scales.all():
            raise RuntimeError(f"The encoder gave no vector for {(self.scales == 0).sum()} words.")
        self.file.flush()
        os.fsync(self.file.fileno())
        self.file.close()
        write_atomically(self.partial / SCALES, self.scales.tobytes())
        description = {
            "format": FORMAT,
            "words": len(self.scales),
            "width": self.width,
            **about,
            "checksums": {name: file_checksum(self.partial / name) for name in (VECTORS, SCALES)},
        }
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
