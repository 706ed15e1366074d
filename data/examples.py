"""Vectors and gold structure, joined into batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from probes.data.sentence import Split
from probes.data.store.vectors import Vectors

Gold = dict[str, np.ndarray]
Shelf = dict[str, Vectors]  # by split: scaled and placed by one fit, and kept for the next

_SCORING_WORDS = 4096
_BATCHES_A_COPY = 256


@dataclass(frozen=True)
class Batch:
    vectors: Tensor  # (batch, n, width); padding repeats a real row, so it is always finite
    mask: Tensor  # (batch, n); 1.0 for a word and 0.0 for padding
    gold: dict[str, Tensor]  # each (batch, ...), padded with zeros
    members: np.ndarray  # which items of the split these are
    typed: Tensor | None = None  # where gold["types"], flattened, is not 0; found on the host


@dataclass(frozen=True)
class Batching:
    """Either about `words` words of like-length sentences, or `sentences` shuffled sentences."""

    words: int
    sentences: int | None = None


class Examples(ABC):
    """What a DataModule serves. A group is an array of item numbers that make one batch."""

    split: Split
    vectors: Vectors

    @abstractmethod
    def groups(self, batching: Batching, random: np.random.Generator) -> list[np.ndarray]:
        """One epoch's groups in the order to train on. Their number must not vary."""

    @abstractmethod
    def batch(self, group: np.ndarray) -> Batch: ...

    def batches(self, groups: Sequence[np.ndarray]) -> Iterator[Batch]:
        return map(self.batch, groups)

    @abstractmethod
    def scoring_batches(self) -> Iterator[Batch]:
        """Every item once, in batches that do not depend on any seed."""

    @abstractmethod
    def with_vectors(self, vectors: Vectors) -> "Examples":
        """The same items, read from another view of the same entries."""

    def loss_units(self, groups: Sequence[np.ndarray]) -> int:
        """How many rows (sentences) these groups' batches hold in all."""
        return sum(map(len, groups))

    def scaling_sample(self) -> Tensor:
        """Vectors from which the input scaling is estimated, (rows, width)."""
        return self.vectors.sample()


class SentenceExamples(Examples):
    """One row of a batch for each sentence."""

    def __init__(self, split: Split, vectors: Vectors, gold: Sequence[Gold]) -> None:
        self.split, self.vectors, self.gold = split, vectors, gold

    def with_vectors(self, vectors: Vectors) -> "SentenceExamples":
        return SentenceExamples(self.split, vectors, self.gold)

    def groups(self, batching: Batching, random: np.random.Generator) -> list[np.ndarray]:
        if len(self.split.parts) > 1:
            return self._balanced_groups(batching, random)
        if batching.sentences:
            order = random.permutation(len(self.gold))
            return np.split(order, range(batching.sentences, len(order), batching.sentences))
        # Shuffled within each length, so that a batch is not one document.
        order = np.lexsort((random.random(len(self.gold)), self.split.lengths))
        groups = np.split(order, _cuts(self._sorted_lengths, batching.words))
        return [groups[i] for i in random.permutation(len(groups))]

    def _balanced_groups(self, batching: Batching, random: np.random.Generator) -> list[np.ndarray]:
        """As many sentences from each treebank: a small one repeats, and a large one is sampled."""
        parts, lengths = self.split.parts, self.split.lengths
        sizes, each = [len(part.sentences) for part in parts], len(lengths) // len(parts)
        members = np.split(np.arange(len(lengths)), np.cumsum(sizes)[:-1])
        order = np.concatenate([np.resize(random.permutation(own), each) for own in members])
        order = random.permutation(order)
        if batching.sentences:
            return np.split(order, range(batching.sentences, len(order), batching.sentences))
        # Cut as one fixed draw would be, so that every epoch has as many groups.
        usual = np.concatenate([np.resize(lengths[own], each) for own in members])
        order = order[np.argsort(lengths[order], kind="stable")]
        groups = np.split(order, _cuts(sorted(usual.tolist()), batching.words))
        return [groups[i] for i in random.permutation(len(groups))]

    def scoring_batches(self) -> Iterator[Batch]:
        """Each batch holds sentences of one length, and so no padding."""
        lengths, groups = self.split.lengths, []
        for length in np.unique(lengths):
            members, size = np.flatnonzero(lengths == length), max(1, _SCORING_WORDS // length)
            groups += np.split(members, range(size, len(members), size))
        return self.batches(groups)

    def batch(self, group: np.ndarray) -> Batch:
        return next(self._gather([group]))

    def batches(self, groups: Sequence[np.ndarray]) -> Iterator[Batch]:
        """The indices of many batches go to the device in one copy, so a step makes none."""
        if type(self).batch is not SentenceExamples.batch:  # a subclass builds its own
            yield from super().batches(groups)
            return
        for start in range(0, len(groups), _BATCHES_A_COPY):
            yield from self._gather(groups[start : start + _BATCHES_A_COPY])

    def _gather(self, groups: Sequence[np.ndarray]) -> Iterator[Batch]:
        plans, tables = [], self._tables
        for group in groups:
            lengths = self.split.lengths[group, None]
            positions = np.arange(lengths.max())
            rows = self.split.starts[group, None] + np.minimum(positions, lengths - 1)
            plans.append([rows, positions < lengths, *(t.locate(group) for t in tables.values())])
            if "types" in tables:
                plans[-1].append(tables["types"].nonzero(group))
        placed = _copy_together([array for plan in plans for array in plan], self.vectors.device)
        for group, (host_rows, *_) in zip(groups, plans, strict=True):
            rows, mask = next(placed), next(placed)
            gold = {name: table.take(group, next(placed)) for name, table in tables.items()}
            vectors = self.vectors.take(rows if _is_resident(self.vectors) else host_rows)
            typed = next(placed) if "types" in tables else None
            yield Batch(vectors, mask.float(), gold, group, typed)

    @cached_property
    def _tables(self) -> dict[str, "Ragged"]:
        device = self.vectors.device
        return {name: Ragged([each[name] for each in self.gold], device) for name in self.gold[0]}

    @cached_property
    def _sorted_lengths(self) -> list[int]:
        return sorted(self.split.lengths.tolist())


class Ragged:
    """Arrays of one rank and any sizes, placed on the device once, end to end."""

    def __init__(self, arrays: Sequence[np.ndarray], device: torch.device | str = "cpu") -> None:
        self.scalars = not arrays[0].ndim
        self.shapes = np.array([array.shape or (1,) for array in arrays])
        sizes, spare = self.shapes.prod(1), np.zeros(self.shapes[:, -1].max(), arrays[0].dtype)
        self.starts = sizes.cumsum() - sizes
        self.on_host = np.concatenate([*arrays, spare], None)
        self.flat = torch.from_numpy(self.on_host).to(device)
        self.steps = torch.arange(len(spare), device=device)

    def locate(self, items: np.ndarray) -> np.ndarray:
        """Where each row of the padded arrays starts, and its length; (2, items, ...)."""
        *outer, _ = self.shapes[items].max(0).tolist()
        *sizes, lengths = self.shapes[items].T.reshape(len(outer) + 1, -1, *[1] * len(outer))
        row, inside = np.zeros_like(lengths), np.ones(lengths.shape, bool)
        for axis, (size, most) in enumerate(zip(sizes, outer, strict=True)):
            along = np.arange(most).reshape(most, *[1] * (len(outer) - axis - 1))
            row, inside = row * size + along, inside & (along < size)
        starts = self.starts[items].reshape(lengths.shape)
        return np.stack([(starts + row * lengths) * inside, lengths * inside])

    def nonzero(self, items: np.ndarray) -> np.ndarray:
        """Where `take(items)`, flattened, is not zero, found without the device."""
        (first, lengths), steps = (
            self.locate(items)[..., None],
            np.arange(self.shapes[items, -1].max()),
        )
        return np.flatnonzero((self.on_host[first + steps] != 0) & (steps < lengths))

    def take(self, items: np.ndarray, located: Tensor | None = None) -> Tensor:
        """Those arrays, each padded with zeros to the largest on every axis, (items, ...)."""
        if located is None:
            located = torch.from_numpy(self.locate(items)).to(self.flat.device)
        (first, lengths), width = located, int(self.shapes[items, -1].max())
        # Whole rows are copied from a sliding window, and what runs past a row's end is zeroed.
        rows = self.flat.unfold(0, width, 1).index_select(0, first.flatten())
        rows = rows.view(*first.shape, width)
        rows.masked_fill_(self.steps[:width] >= lengths[..., None], 0)
        return rows[:, 0] if self.scalars else rows


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """A copy from ordinary memory would wait for all the work that a GPU has been given."""
    values = torch.from_numpy(array)
    if device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


def take_rows(vectors: Vectors, rows: np.ndarray) -> Tensor:
    """`Vectors.take`, without waiting for the device if the vectors are there already."""
    return vectors.take(to_device(rows, vectors.device) if _is_resident(vectors) else rows)


def _is_resident(vectors: Vectors) -> bool:
    return vectors._table is not None


def _copy_together(arrays: Sequence[np.ndarray], device: torch.device) -> Iterator[Tensor]:
    """Arrays of integers on the device, by one copy."""
    flat = to_device(np.concatenate(arrays, None, dtype=np.int64), device)
    parts = flat.split([array.size for array in arrays])
    return (part.view(array.shape) for part, array in zip(parts, arrays, strict=True))


def _cuts(sorted_lengths: list[int], words: int) -> list[int]:
    """Where to cut so that each piece, padded to its longest sentence, holds at most `words`."""
    cuts, start = [], 0
    for index, length in enumerate(sorted_lengths):
        if index > start and (index - start + 1) * length > words:
            cuts.append(start := index)
    return cuts
