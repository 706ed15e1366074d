"""Join vectors and gold structure into batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from probes.data.sentence import Split
from probes.data.store.vectors import Vectors

Gold = dict[str, np.ndarray]  # one sentence's gold arrays, such as "distances" and "depths"
# Each split's vectors, scaled and placed on the device by one fit, and reused by the next.
DeviceCache = dict[str, Vectors]

_SCORING_WORDS = 4096
_BATCHES_PER_COPY = 256


@dataclass(frozen=True)
class Batch:
    """What a probe's loss receives: sentences padded to n words, on the training device."""

    vectors: Tensor  # (batch, n, width); padding repeats a real row, so it is always finite
    mask: Tensor  # (batch, n); 1.0 for a word and 0.0 for padding
    gold: dict[str, Tensor]  # each (batch, ...), padded with zeros
    members: np.ndarray  # which items of the split these are
    typed: Tensor | None = None  # the flat indices at which gold["types"] is not 0


@dataclass(frozen=True)
class Batching:
    """A batch's size: `sentences` shuffled sentences, or else about `words` words.

    Batches by `words` hold sentences of similar length, and so little padding.
    """

    words: int
    sentences: int | None = None


class Examples(ABC):
    """The items of one split, ready to batch. A group is the array of item numbers in a batch."""

    split: Split
    vectors: Vectors

    @abstractmethod
    def groups(self, batching: Batching, random: np.random.Generator) -> list[np.ndarray]:
        """Return one epoch's groups in training order. Every epoch must have as many."""

    @abstractmethod
    def batch(self, group: np.ndarray) -> Batch:
        """Build the batch for one group."""

    def batches(self, groups: Sequence[np.ndarray]) -> Iterator[Batch]:
        """Build a batch for each group, lazily."""
        return map(self.batch, groups)

    @abstractmethod
    def scoring_batches(self) -> Iterator[Batch]:
        """Yield every item once, in batches that do not depend on any seed."""

    @abstractmethod
    def with_vectors(self, vectors: Vectors) -> "Examples":
        """Return the same items, read from another view of the same store entries."""

    def loss_units(self, groups: Sequence[np.ndarray]) -> int:
        """Count the rows (sentences) of these groups' batches."""
        return sum(map(len, groups))

    def scaling_sample(self) -> Tensor:
        """Return vectors from which to estimate the input scaling, (rows, width)."""
        return self.vectors.sample()


class SentenceExamples(Examples):
    """Examples in which an item is a sentence, and takes one row of a batch."""

    def __init__(self, split: Split, vectors: Vectors, gold: Sequence[Gold]) -> None:
        self.split = split
        self.vectors = vectors
        self.gold = gold

    def with_vectors(self, vectors: Vectors) -> "SentenceExamples":
        """Return the same sentences, read from `vectors`."""
        return SentenceExamples(self.split, vectors, self.gold)

    def groups(self, batching: Batching, random: np.random.Generator) -> list[np.ndarray]:
        """Shuffle the sentences into one epoch's groups."""
        if len(self.split.parts) > 1:
            return self._balanced_groups(batching, random)
        if batching.sentences:
            return _chunks(random.permutation(len(self.gold)), batching.sentences)
        # Sort by length and break ties at random, so that a batch is not one document.
        order = np.lexsort((random.random(len(self.gold)), self.split.lengths))
        groups = np.split(order, _cuts(self._sorted_lengths, batching.words))
        return [groups[i] for i in random.permutation(len(groups))]

    def _balanced_groups(self, batching: Batching, random: np.random.Generator) -> list[np.ndarray]:
        """Draw as many sentences from each treebank: a small one repeats, a large is sampled."""
        lengths = self.split.lengths
        sizes = [len(part.sentences) for part in self.split.parts]
        quota = len(lengths) // len(sizes)
        treebanks = np.split(np.arange(len(lengths)), np.cumsum(sizes)[:-1])
        draws = [np.resize(random.permutation(members), quota) for members in treebanks]
        order = random.permutation(np.concatenate(draws))
        if batching.sentences:
            return _chunks(order, batching.sentences)
        # Take the cuts from one fixed draw, so that every epoch has as many groups.
        fixed_lengths = np.concatenate(
            [np.resize(lengths[members], quota) for members in treebanks]
        )
        cuts = _cuts(sorted(fixed_lengths.tolist()), batching.words)
        order = order[np.argsort(lengths[order], kind="stable")]
        groups = np.split(order, cuts)
        return [groups[i] for i in random.permutation(len(groups))]

    def scoring_batches(self) -> Iterator[Batch]:
        """Yield every sentence once. A batch has sentences of one length, and so no padding."""
        lengths = self.split.lengths
        groups = []
        for length in np.unique(lengths):
            members = np.flatnonzero(lengths == length)
            groups += _chunks(members, max(1, _SCORING_WORDS // length))
        return self.batches(groups)

    def batch(self, group: np.ndarray) -> Batch:
        """Build the batch for one group of sentences."""
        return next(self._gather([group]))

    def batches(self, groups: Sequence[np.ndarray]) -> Iterator[Batch]:
        """Yield a batch for each group. The indices of many go to the device in one copy."""
        if type(self).batch is not SentenceExamples.batch:  # a subclass builds its own
            yield from super().batches(groups)
            return
        for start in range(0, len(groups), _BATCHES_PER_COPY):
            yield from self._gather(groups[start : start + _BATCHES_PER_COPY])

    def _gather(self, groups: Sequence[np.ndarray]) -> Iterator[Batch]:
        """Compute all the groups' indices on the host, copy them at once, and yield batches."""
        tables = self._tables
        host_rows = []
        indices = []  # for each group: rows, mask, each table's locations, and any typed entries
        for group in groups:
            lengths = self.split.lengths[group, None]
            positions = np.arange(lengths.max())
            rows = self.split.starts[group, None] + np.minimum(positions, lengths - 1)
            host_rows.append(rows)
            indices += [rows, positions < lengths]
            indices += [table.locate(group) for table in tables.values()]
            if "types" in tables:
                indices.append(tables["types"].nonzero(group))

        on_device = _copy_together(indices, self.vectors.device)  # consumed in the same order
        for group, rows in zip(groups, host_rows, strict=True):
            device_rows = next(on_device)
            mask = next(on_device)
            gold = {name: table.take(group, next(on_device)) for name, table in tables.items()}
            typed = next(on_device) if "types" in tables else None
            vectors = self.vectors.take(device_rows if self.vectors.is_resident else rows)
            yield Batch(vectors, mask.float(), gold, group, typed)

    @cached_property
    def _tables(self) -> dict[str, "Ragged"]:
        device = self.vectors.device
        return {name: Ragged([gold[name] for gold in self.gold], device) for name in self.gold[0]}

    @cached_property
    def _sorted_lengths(self) -> list[int]:
        return sorted(self.split.lengths.tolist())


class Ragged:
    """Arrays of any sizes with the same number of axes, stored end to end on the device.

    `take` gathers some of them into one zero-padded tensor. A row is a run along the last axis.
    """

    def __init__(self, arrays: Sequence[np.ndarray], device: torch.device | str = "cpu") -> None:
        self.scalars = not arrays[0].ndim
        self.shapes = np.array([array.shape or (1,) for array in arrays])  # (arrays, axes)
        sizes = self.shapes.prod(1)
        self.starts = sizes.cumsum() - sizes
        # Spare zeros at the end let a window of the longest row's length start at any row.
        longest_row = self.shapes[:, -1].max()
        spare = np.zeros(longest_row, arrays[0].dtype)
        self.on_host = np.concatenate([*arrays, spare], axis=None)
        self.flat = torch.from_numpy(self.on_host).to(device)
        self.steps = torch.arange(len(spare), device=device)

    def locate(self, items: np.ndarray) -> np.ndarray:
        """Return the start in `flat` and the length of each padded row, (2, items, ...).

        The last axes are those of the padded arrays, without their own last. Padding has length 0.
        """
        shapes = self.shapes[items]
        padded_sizes = shapes.max(0).tolist()[:-1]
        outer_axes = len(padded_sizes)
        # One array for each axis, of shape (items, 1, ...) so that it broadcasts over the rows.
        *sizes, lengths = shapes.T.reshape(outer_axes + 1, -1, *[1] * outer_axes)
        row = np.zeros_like(lengths)  # each row's number within its own array
        is_real = np.ones(lengths.shape, bool)
        for axis, (size, padded_size) in enumerate(zip(sizes, padded_sizes, strict=True)):
            later_axes = outer_axes - axis - 1
            position = np.arange(padded_size).reshape(padded_size, *[1] * later_axes)
            row = row * size + position
            is_real = is_real & (position < size)
        starts = self.starts[items].reshape(lengths.shape) + row * lengths
        return np.stack([starts * is_real, lengths * is_real])

    def nonzero(self, items: np.ndarray) -> np.ndarray:
        """Return the flat indices at which `take(items)` is not zero, computed on the host."""
        starts, lengths = self.locate(items)[..., None]
        steps = np.arange(self.shapes[items, -1].max())
        return np.flatnonzero((self.on_host[starts + steps] != 0) & (steps < lengths))

    def take(self, items: np.ndarray, located: Tensor | None = None) -> Tensor:
        """Stack these arrays, padded with zeros to the largest on every axis, (items, ...).

        `located` is `locate(items)`, if that is on the device already.
        """
        if located is None:
            located = torch.from_numpy(self.locate(items)).to(self.flat.device)
        starts, lengths = located
        width = int(self.shapes[items, -1].max())
        # Copy a window of `width` from each row's start, and zero what runs past the row's end.
        windows = self.flat.unfold(0, width, 1)
        rows = windows.index_select(0, starts.flatten()).view(*starts.shape, width)
        rows.masked_fill_(self.steps[:width] >= lengths[..., None], 0)
        return rows[:, 0] if self.scalars else rows


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy an array to the device. For CUDA it is pinned first, so that the host need not wait."""
    values = torch.from_numpy(array)
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def take_rows(vectors: Vectors, rows: np.ndarray) -> Tensor:
    """Gather rows as `Vectors.take` does, without making the host wait for a resident table."""
    return vectors.take(to_device(rows, vectors.device) if vectors.is_resident else rows)


def _chunks(items: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(items, range(size, len(items), size))


def _copy_together(arrays: Sequence[np.ndarray], device: torch.device) -> Iterator[Tensor]:
    """Move several integer arrays to the device in one copy."""
    flat = to_device(np.concatenate(arrays, None, dtype=np.int64), device)
    parts = flat.split([array.size for array in arrays])
    return (part.view(array.shape) for part, array in zip(parts, arrays, strict=True))


def _cuts(sorted_lengths: list[int], words: int) -> list[int]:
    """Find where to cut so that each piece, padded to its longest sentence, has at most `words`."""
    cuts = []
    start = 0
    for index, length in enumerate(sorted_lengths):
        if index > start and (index - start + 1) * length > words:
            cuts.append(index)
            start = index
    return cuts
