"""Items whose pairs are drawn across a corpus: phone tokens, or synsets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probes.data.examples import Batch, Batching, Examples, take_rows, to_device
from probes.data.sentence import Split
from probes.data.store.entry import Entry
from probes.data.store.vectors import Vectors

# About this many pairs are scored. Up to 1,414 items that is every pair.
SCORED_PAIRS = 1_000_000
# A split needs this many items for a correlation over pairs to be defined at all.
FEWEST_ITEMS = 3

_SMALLEST_BLOCK = 32
_SAMPLE_ITEMS = 8192
_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Items:
    names: Sequence[str]  # of the categories: phones in IPA, or synsets
    categories: np.ndarray  # (items,); indexes `names`
    rows: np.ndarray  # (items,); each item's row of the vectors
    units: np.ndarray  # (items,); what is resampled together, numbered from 0
    distances: Callable[[np.ndarray], np.ndarray]  # categories (n,) -> gold distances (n, n)
    groups: Sequence[str]  # a broad class for each category, for figures
    occurrences: np.ndarray  # (categories,)

    def __len__(self) -> int:
        return len(self.rows)


class PairExamples(Examples):
    """A batch is one row of n items, so its distances are (1, n, n) and never (items, items)."""

    def __init__(self, split: Split, vectors: Vectors, items: Items) -> None:
        self.split, self.vectors, self.items = split, vectors, items

    def with_vectors(self, vectors: Vectors) -> "PairExamples":
        return PairExamples(self.split, vectors, self.items)

    def groups(self, batching: Batching, random: np.random.Generator) -> list[np.ndarray]:
        return self._blocks(random.permutation(len(self.items)), batching.words)

    def scoring_batches(self) -> Iterator[Batch]:
        """Every item once, paired with all the others in a fixed random block."""
        count = len(self.items)
        order = np.random.RandomState(0).permutation(count)  # a stream NumPy never changes
        size = max(_SMALLEST_BLOCK, 2 * SCORED_PAIRS // count)
        return map(self.batch, self._blocks(order, size))

    def batch(self, group: np.ndarray) -> Batch:
        device = self.vectors.device
        gold = to_device(self.items.distances(self.items.categories[group]), device)
        vectors = take_rows(self.vectors, self.items.rows[group][None])
        mask = torch.ones(1, len(group), device=device)
        return Batch(vectors, mask, {"distances": gold[None]}, group)

    def loss_units(self, groups: Sequence[np.ndarray]) -> int:
        return len(groups)

    def scaling_sample(self) -> Tensor:
        step = -(-len(self.items) // _SAMPLE_ITEMS)
        return self.vectors.take(self.items.rows[::step].copy())

    def _blocks(self, order: np.ndarray, size: int) -> list[np.ndarray]:
        return np.array_split(order, -(-len(order) // max(size, 2 * FEWEST_ITEMS)))


def categorised(split: Split) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The categories' names, and the category and row of each word that has one."""
    found = [category for sentence in split.sentences for category in sentence.categories]
    names = sorted(set(found) - {""})
    number = {name: index for index, name in enumerate(names)} | {"": -1}
    numbers = np.array([number[category] for category in found])
    rows = np.flatnonzero(numbers >= 0)
    return names, numbers[rows], rows


def category_means(vectors: Vectors, categories: np.ndarray, rows: np.ndarray) -> Vectors:
    """One row for each category: the mean of its rows, at the precision of the store."""
    sizes = torch.from_numpy(np.bincount(categories))
    means = torch.zeros(len(sizes), vectors.width)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        members = torch.from_numpy(categories[block])
        means.index_add_(0, members, vectors.take(rows[block]) / sizes[members, None])
    scales = means.abs().amax(1).clamp_min(1e-30)
    return Vectors([Entry(means.div_(scales[:, None]).half().numpy(), scales.numpy(), {})])
