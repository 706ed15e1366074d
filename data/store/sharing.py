"""Finding a split's vectors in its own entry, or among those of other splits of the same model."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from probes.core.files import digest
from probes.core.workspace import Workspace
from probes.data.sentence import Split
from probes.data.store.entry import (
    FORMAT,
    Entry,
    Pieces,
    entry_folders,
    open_entry,
    read_description,
    read_index,
    store_folder,
    write_index,
)

if TYPE_CHECKING:
    from probes.models.base import Encoder

log = logging.getLogger(__name__)

Wholes = Callable[[], Iterable[Split]]


@dataclass(frozen=True)
class _Source:
    folder: Path
    rows: np.ndarray  # there, of each wanted sentence's first word; -1 for one that it lacks
    sentences: int  # in all


class Lookup:
    """One split of one encoder. `wholes` gives longer splits from which it may have been cut."""

    def __init__(
        self, workspace: Workspace, encoder: "Encoder", split: Split, wholes: Wholes = tuple
    ) -> None:
        self.workspace, self.encoder, self.split, self.wholes = workspace, encoder, split, wholes
        self.key: dict[str, Any] = {
            "format": FORMAT,
            "input": encoder.fingerprint(split),
            "weights": encoder.weights(),
            "settings": encoder.settings(),
        }
        self.name, self.model = digest(self.key), _model_of(self.key)
        self._damaged: set[Path] = set()
        self._recognised: dict[str, np.ndarray | None] = {}

    def place(self, layer: int) -> Path:
        return store_folder(self.workspace.cache_dir) / f"{self.name}-{layer}"

    @cached_property
    def index(self) -> np.ndarray:
        return self._index_of(self.split)

    def find(self, layer: int) -> Entry | np.ndarray:
        """The layer's entry, or else which sentences have to be extracted, (sentences,) bool."""
        place = self.place(layer)
        own = self._open(place)
        if own and len(own.scales) == self.split.words:
            return own
        if not self.encoder.separable:
            return np.ones(len(self.split.sentences), dtype=bool)
        unindexed: list[tuple[Path, dict[str, Any]]] = []
        sources = list(self._indexed(layer, unindexed))
        used, missing = self._cover(sources)
        if missing.any() and (more := list(self._adopted(unindexed))):
            used, missing = self._cover(sources := sources + more)
        if missing.any():  # what is extracted will replace its own entry
            return self._cover([s for s in sources if s.folder != place], worthwhile=True)[1]
        return self._gathered(used)

    def _open(self, folder: Path) -> Entry | None:
        try:
            return open_entry(folder, self.workspace.checksum)
        except (OSError, ValueError) as error:
            if folder.exists() and folder not in self._damaged:
                log.warning("%s is damaged (%s) and will be extracted again.", folder, error)
                self._damaged.add(folder)
            return None

    def _index_of(self, split: Split) -> np.ndarray:
        """A hash and the length of each sentence, (sentences, 2)."""
        names = (self.encoder.fingerprint(Split(split.name, [each])) for each in split.sentences)
        hashes = [xxhash.xxh3_64_intdigest(name.encode()) for name in names]
        return np.stack([np.array(hashes, dtype="<u8"), split.lengths.astype("<u8")], 1)

    def _indexed(
        self, layer: int, unindexed: list[tuple[Path, dict[str, Any]]]
    ) -> Iterator[_Source]:
        for folder in entry_folders(self.workspace.cache_dir, layer):
            with contextlib.suppress(OSError, ValueError):
                description = read_description(folder)
                if _model_of(description["key"]) != self.model:
                    continue
                if (index := read_index(folder, description)) is None:
                    unindexed.append((folder, description))
                else:
                    yield self._source(folder, index)

    def _adopted(self, unindexed: list[tuple[Path, dict[str, Any]]]) -> Iterator[_Source]:
        """Early entries have no index. One is known by its key, if it opens a split at hand."""
        for folder, description in unindexed:
            name = description["key"]["input"]
            if name not in self._recognised:
                self._recognised[name] = self._recognise(name, description["words"])
            if (index := self._recognised[name]) is not None:
                with contextlib.suppress(OSError):
                    write_index(folder, description, index)
                yield self._source(folder, index)

    def _recognise(self, name: str, words: int) -> np.ndarray | None:
        for whole in chain([self.split], self.wholes()):
            count = int(np.searchsorted(whole.starts, words))
            opening = Split(whole.name, whole.sentences[:count])
            if opening.words == words and self.encoder.fingerprint(opening) == name:
                return self._index_of(opening)
        return None

    def _source(self, folder: Path, index: np.ndarray) -> _Source:
        if np.array_equal(index[: len(self.index)], self.index):  # repeats keep their own rows
            return _Source(folder, self.split.starts, len(index))
        lengths = index[:, 1].astype(np.int64)
        starts = dict(zip(index[:, 0].tolist(), np.cumsum(lengths) - lengths, strict=True))
        rows = np.array([starts.get(name, -1) for name in self.index[:, 0].tolist()])
        return _Source(folder, rows, len(index))

    def _cover(
        self, sources: list[_Source], worthwhile: bool = False
    ) -> tuple[list[tuple[Entry, np.ndarray]], np.ndarray]:
        """Sound entries with the rows to take from each, and the sentences that none of them has.

        With `worthwhile`, splits that share a few sentences by chance stay independent.
        """
        used, missing = [], np.ones(len(self.split.sentences), dtype=bool)
        for source in sorted(sources, key=lambda source: -int((source.rows >= 0).sum())):
            taken = missing & (source.rows >= 0)
            least = min(source.sentences, int(missing.sum())) / 2 if worthwhile else 0
            if taken.any() and taken.sum() >= least and (entry := self._open(source.folder)):
                used.append((entry, np.where(taken, source.rows, -1)))
                missing &= ~taken
        return used, missing

    def _gathered(self, used: list[tuple[Entry, np.ndarray]]) -> Entry:
        split, first = self.split, used[0][0]
        counts: dict[str, int] = {}
        if any(entry.counts for entry, _ in used):  # an entry has only the totals of its split
            key = ["counts", self.key]
            counts = self.workspace.remember(key, lambda: dict(self.encoder.count(split)))
        if np.array_equal(used[0][1], split.starts):
            rows = slice(split.words)
            return replace(
                first, values=first.values[rows], scales=first.scales[rows], counts=counts
            )
        starts = np.stack([starts for _, starts in used])
        owners = starts.argmax(0).repeat(split.lengths)
        places = (starts.max(0) - split.starts).repeat(split.lengths) + np.arange(split.words)
        scales = Pieces([entry.scales for entry, _ in used], owners, places)[:]
        return Entry(Pieces([entry.values for entry, _ in used], owners, places), scales, counts)


def _model_of(key: dict[str, Any]) -> str:
    return digest({**key, "input": None})
