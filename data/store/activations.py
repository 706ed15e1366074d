"""Finding vectors in the store, and extracting those that are missing."""

import logging
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock, Timeout
from tqdm import tqdm

from probes.core.errors import ProbesError
from probes.core.files import digest, readable_size
from probes.core.messages import is_watched
from probes.data.sentence import Split
from probes.data.store.entry import (
    FORMAT,
    Entry,
    EntryWriter,
    entry_bytes,
    lock_path,
    open_entry,
    store_folder,
)

if TYPE_CHECKING:
    from probes.models.base import Encoder

log = logging.getLogger(__name__)


class ActivationStore:
    def __init__(self, cache_dir: Path) -> None:
        self.folder = store_folder(cache_dir)
        self.extraction_seconds = 0.0

    def fetch(
        self,
        encoder: "Encoder",
        splits: Sequence[Split],
        layers: Sequence[int],
        also: Sequence[int] = (),
    ) -> list[dict[int, Entry]]:
        """For each split, the entry of each layer.

        One pass extracts all the missing layers, and with them any missing layers in `also`.
        """
        keys = [self._key(encoder, split) for split in splits]
        distinct = {digest(key): (key, split) for key, split in zip(keys, splits, strict=True)}
        found = {name: self._open_all(key, layers) for name, (key, _) in distinct.items()}
        wanted = {name: set(layers) - entries.keys() for name, entries in found.items()}
        pending = [(*distinct[name], missing) for name, missing in wanted.items() if missing]
        if pending:
            started = time.perf_counter()
            self._extract_all(encoder, pending, also)
            self.extraction_seconds += time.perf_counter() - started
            for key, _, missing in pending:
                found[digest(key)] |= {k: open_entry(self._place(key, k)) for k in missing}
        return [found[digest(key)] for key in keys]

    def joined(self, entries: Sequence[Entry]) -> Entry:
        """Their rows end to end, in a file that lasts as long as the result."""
        if len(entries) == 1:
            return entries[0]
        with tempfile.TemporaryFile(dir=self.folder) as file:
            for entry in entries:
                entry.values.tofile(file)
            values = np.memmap(file, "<f2", "c").reshape(-1, entries[0].values.shape[1])
        return Entry(values, np.concatenate([entry.scales for entry in entries]), {})

    def _extract_all(
        self,
        encoder: "Encoder",
        pending: list[tuple[dict[str, Any], Split, set[int]]],
        also: Sequence[int],
    ) -> None:
        def absent(key: dict[str, Any]) -> set[int]:
            return {layer for layer in also if not self._place(key, layer).exists()}

        try:
            words = sum(split.words * len(own | absent(key)) for key, split, own in pending)
            self._check_room(encoder, words)
            for key, split, own in pending:
                with self._locked(key):
                    done = self._open_all(key, own, warn=False)  # by another process, meanwhile
                    if missing := own - done.keys():
                        self._extract(encoder, split, key, sorted(missing | absent(key)))
        except OSError as error:
            raise ProbesError(
                f"Could not write to the activation store {self.folder} "
                f"({error.strerror or error}). Free some room, or set cache_dir to a folder "
                "that you can write to."
            ) from None
        finally:
            encoder.release()

    def folders(self, encoder: "Encoder", split: Split, layers: Sequence[int]) -> list[Path]:
        """Where these entries lie, or will."""
        key = self._key(encoder, split)
        return [self._place(key, layer) for layer in layers]

    def _key(self, encoder: "Encoder", split: Split) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "input": encoder.fingerprint(split),
            "weights": encoder.weights(),
            "settings": encoder.settings(),
        }

    def _place(self, key: dict[str, Any], layer: int) -> Path:
        return self.folder / f"{digest(key)}-{layer}"

    def _open_all(
        self, key: dict[str, Any], layers: Iterable[int], warn: bool = True
    ) -> dict[int, Entry]:
        entries = {}
        for layer in layers:
            place = self._place(key, layer)
            try:
                entries[layer] = open_entry(place)
            except (OSError, ValueError) as error:
                if warn and place.exists():
                    log.warning("%s is damaged (%s) and will be extracted again.", place, error)
        return entries

    def _check_room(self, encoder: "Encoder", words: int) -> None:
        size = entry_bytes(words, encoder.shape().width)
        self.folder.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(self.folder).free
        if size > free:
            raise ProbesError(
                f"The vectors need {readable_size(size)} and {self.folder} has "
                f"{readable_size(free)} free. Run `probes cache clear`, or set cache_dir."
            )
        log.info("Extracting %s of vectors from %s", readable_size(size), encoder.name)

    @contextmanager
    def _locked(self, key: dict[str, Any]) -> Iterator[None]:
        lock = FileLock(lock_path(self._place(key, 0)))
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.info("Waiting for another process that is extracting the same vectors.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def _extract(
        self, encoder: "Encoder", split: Split, key: dict[str, Any], layers: list[int]
    ) -> None:
        counts: Counter[str] = Counter()
        with ExitStack() as cleanup:
            writers = {}
            for layer in layers:
                writers[layer] = EntryWriter(self._place(key, layer), split.words)
                cleanup.callback(writers[layer].discard)
            pause = 0.5 if is_watched() else 15  # a log file keeps every line
            bar = tqdm(total=split.words, desc=split.name, unit="word", delay=1, mininterval=pause)
            cleanup.enter_context(bar)
            for chunk in encoder.encode(split, layers, counts):
                members = list(chunk.sentences)
                starts, lengths = split.starts[members].tolist(), split.lengths[members].tolist()
                for layer, vectors in chunk.layers.items():
                    _check_vectors(encoder, split, members, layer, vectors)
                    writers[layer].write(vectors.float(), starts, lengths)
                bar.update(sum(lengths))
            about = {"model": encoder.name, "split": split.name, "key": key, "counts": dict(counts)}
            for layer, writer in writers.items():
                writer.finish(about | {"layer": layer})


def _check_vectors(
    encoder: "Encoder", split: Split, members: list[int], layer: int, vectors: Any
) -> None:
    lengths = split.lengths[members].tolist()
    if len(vectors) != sum(lengths):
        raise RuntimeError(f"{encoder.name} gave {len(vectors)} vectors for {sum(lengths)} words.")
    if vectors.abs().amax().isfinite():
        return
    parts = zip(members, vectors.split(lengths), strict=True)
    culprit = next(member for member, part in parts if not part.isfinite().all())
    raise ProbesError(
        f"{split.sentences[culprit].place}: layer {layer} of {encoder.name} is not finite for this "
        "sentence. Check the model's weights, or use precision=bf16 or precision=fp32."
    )
