"""Examples for targets that pair items across a corpus: phone tokens, or synsets."""

import math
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
    """The items of one split. Each has a category, and gold distances are between categories."""

    names: Sequence[str]  # of the categories: phones in IPA, or synsets
    categories: np.ndarray  # (items,); indexes `names`
    rows: np.ndarray  # (items,); each item's row of the vectors
    units: np.ndarray  # (items,); what is resampled together, numbered from 0
    distances: Callable[[np.ndarray], np.ndarray]  # categories (n,) -> gold distances (n, n)
    groups: Sequence[str]  # a broad class for each category, for figures
    occurrences: np.ndarray  # (categories,); how many tokens each has in the corpus

    def __len__(self) -> int:
        return len(self.rows)


class PairExamples(Examples):
    """Batches of items, in which every item is paired with every other.

    A batch looks like one sentence of n words, with distances (1, n, n). No matrix over all the
    items is ever built.
    """

    def __init__(self, split: Split, vectors: Vectors, items: Items) -> None:
        self.split = split
        self.vectors = vectors
        self.items = items

    def with_vectors(self, vectors: Vectors) -> "PairExamples":
        """Return the same items, read from `vectors`."""
        return PairExamples(self.split, vectors, self.items)

    def groups(self, batching: Batching, random: np.random.Generator) -> list[np.ndarray]:
        """Shuffle the items into groups of about `batching.words`."""
        return self._blocks(random.permutation(len(self.items)), batching.words)

    def scoring_batches(self) -> Iterator[Batch]:
        """Yield every item once, in fixed random blocks with about SCORED_PAIRS pairs in all."""
        count = len(self.items)
        # RandomState gives the same numbers in every NumPy version, so the pairs never change.
        order = np.random.RandomState(0).permutation(count)
        size = max(_SMALLEST_BLOCK, 2 * SCORED_PAIRS // count)
        return map(self.batch, self._blocks(order, size))

    def batch(self, group: np.ndarray) -> Batch:
        """Gather a group's vectors, (1, n, width), and gold distances, (1, n, n)."""
        device = self.vectors.device
        gold = to_device(self.items.distances(self.items.categories[group]), device)
        vectors = take_rows(self.vectors, self.items.rows[group][None])
        mask = torch.ones(1, len(group), device=device)
        return Batch(vectors, mask, {"distances": gold[None]}, group)

    def loss_units(self, groups: Sequence[np.ndarray]) -> int:
        """Count the rows of these groups' batches: one each."""
        return len(groups)

    def scaling_sample(self) -> Tensor:
        """Return the vectors of evenly spaced items, (rows, width)."""
        step = math.ceil(len(self.items) / _SAMPLE_ITEMS)
        return self.vectors.take(self.items.rows[::step].copy())

    def _blocks(self, order: np.ndarray, size: int) -> list[np.ndarray]:
        """Split into blocks of near-equal length, up to `size`."""
        size = max(size, 2 * FEWEST_ITEMS)  # so that no block has under FEWEST_ITEMS
        return np.array_split(order, math.ceil(len(order) / size))


def categorised(split: Split) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the sorted category names, and the category number and row of each marked word."""
    categories = [category for sentence in split.sentences for category in sentence.categories]
    names = sorted(set(categories) - {""})
    number_of = {name: number for number, name in enumerate(names)} | {"": -1}
    numbers = np.array([number_of[category] for category in categories])
    rows = np.flatnonzero(numbers >= 0)
    return names, numbers[rows], rows


def category_means(vectors: Vectors, categories: np.ndarray, rows: np.ndarray) -> Vectors:
    """Average the vectors at `rows` by their `categories`, giving one row for each category."""
    sizes = torch.from_numpy(np.bincount(categories))
    means = torch.zeros(len(sizes), vectors.width)
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        members = torch.from_numpy(categories[block])
        means.index_add_(0, members, vectors.take(rows[block]) / sizes[members, None])
    # Keep them as the store does: float16 rows, each with a scale.
    scales = means.abs().amax(1).clamp_min(1e-30)
    values = means.div_(scales[:, None]).half()
    return Vectors([Entry(values.numpy(), scales.numpy(), counts={})])
