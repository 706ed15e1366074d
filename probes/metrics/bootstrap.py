"""Resampling a statistic's units, or their documents, with replacement."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from probes.metrics.combined import Combined
from probes.metrics.statistic import Statistic

FEWEST_DOCUMENTS = 3
_BLOCK_CELLS = 4_000_000

# A score meets many others in a report, so its resampled values are kept for as long as it lives.
_resampled: WeakKeyDictionary[Statistic, dict[tuple[object, ...], np.ndarray]] = WeakKeyDictionary()


def number_documents(names: Sequence[str]) -> np.ndarray | None:
    """Each unit's document from 0, or None if there are too few. An unmarked unit stands alone."""
    numbers: dict[str | int, int] = {}
    found = [numbers.setdefault(name or unit, len(numbers)) for unit, name in enumerate(names)]
    return np.array(found) if any(names) and len(numbers) >= FEWEST_DOCUMENTS else None


def resample(score: Statistic, documents: np.ndarray | None, count: int) -> np.ndarray:
    """The score on `count` resamples of the documents, or else of its units, (count,).

    The resamples depend only on the number of units and on `documents`, so scores are paired.
    """
    if isinstance(score, Combined):
        return score.combine(np.array([resample(part, documents, count) for part in score.parts]))
    known = _resampled.setdefault(score, {})
    # The value is in the key because a tally can still be added to.
    key = (None if documents is None else documents.tobytes(), count, score.value())
    if key not in known:
        blocks = _weights(score.units, documents, count)
        known[key] = np.concatenate([score.values(weights) for weights in blocks])
    return known[key]


def _weights(units: int, documents: np.ndarray | None, count: int) -> Iterator[np.ndarray]:
    """How often each unit is drawn, in blocks of (some resamples, units)."""
    step = max(1, _BLOCK_CELLS // units)
    drawn = units if documents is None else int(documents.max()) + 1
    for start in range(0, count, step):
        block = _counts(drawn, min(step, count - start), start)
        yield block if documents is None else block.T[documents].T


@lru_cache(maxsize=2)
def _counts(size: int, count: int, start: int) -> np.ndarray:
    """How often each of `size` things is drawn in `size` draws, (count, size)."""
    draws = np.random.default_rng([0, start]).integers(size, size=(count, size))
    cells = (draws + size * np.arange(count)[:, None]).ravel()
    counts = np.bincount(cells, minlength=count * size).reshape(count, size)
    return np.asfortranarray(counts, dtype=float)  # the order that sparse products read fastest
