"""Intervals and paired tests, by resampling a statistic's units or their documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from probes.metrics.statistic import CONFIDENCE, Statistic

Interval = tuple[float, float]

FEWEST_DOCUMENTS = 3
_BLOCK_CELLS = 4_000_000


@dataclass(frozen=True)
class Comparison:
    difference: float  # first minus second
    interval: Interval
    p_value: float  # two-sided


def number_documents(names: Sequence[str]) -> np.ndarray | None:
    """Each unit's document from 0, or None if there are too few. An unmarked unit stands alone."""
    numbers: dict[str | int, int] = {}
    found = [numbers.setdefault(name or unit, len(numbers)) for unit, name in enumerate(names)]
    return np.array(found) if any(names) and len(numbers) >= FEWEST_DOCUMENTS else None


def interval(*statistics: Statistic, seed: int = 0) -> Interval | None:
    """The 95% percentile interval of their mean; None if there is too little data for one."""
    documents = _documents(statistics)
    values = _resampled(statistics, documents, seed)
    bounds = _percentiles(_widened(values, _mean(statistics), documents))
    if bounds is None or statistics[0].units < 2:
        return None
    lows, highs = zip(*(statistic.limits() for statistic in statistics), strict=True)
    return max(bounds[0], min(lows)), min(bounds[1], max(highs))


def compare(
    first: Sequence[Statistic], second: Sequence[Statistic], seed: int = 0
) -> Comparison | None:
    """A paired bootstrap: both sides are scored on the same resamples of the same units."""
    documents, difference = _documents([*first, *second]), _mean(first) - _mean(second)
    drawn = _resampled(first, documents, seed) - _resampled(second, documents, seed)
    widened = _widened(drawn, difference, documents)
    bounds = _percentiles(widened)
    if bounds is None or first[0].units < 2:
        return None
    rarer_side = min((widened <= 0).sum(), (widened >= 0).sum())
    p_value = min(1.0, 2 * (rarer_side + 1) / (np.isfinite(drawn).sum() + 1))
    if documents is not None and (spread := np.nanstd(drawn)):
        # A few documents have too few distinct resamples to show how small p is.
        freedom = documents.max()
        error = spread * (1 + 1 / freedom) ** 0.5
        p_value = max(p_value, 2 * stdtr(freedom, -abs(difference) / error))
    return Comparison(difference, bounds, float(p_value))


def _documents(statistics: Sequence[Statistic]) -> np.ndarray | None:
    """Those of any of them: a run may have been stored without its documents."""
    if any(statistic.units != statistics[0].units for statistic in statistics):
        raise ValueError("Statistics that are resampled together must cover the same units.")
    return next((s.documents for s in statistics if s.documents is not None), None)


def _mean(statistics: Sequence[Statistic]) -> float:
    return float(np.mean([s.values(np.ones((1, s.units))) for s in statistics]))


def _resampled(
    statistics: Sequence[Statistic], documents: np.ndarray | None, seed: int
) -> np.ndarray:
    """The mean of `statistics` (several seeds, say) on each resample."""
    count = min(statistic.resamples for statistic in statistics)
    blocks = _weights(statistics[0].units, documents, count, seed)
    return np.concatenate([np.mean([s.values(w) for s in statistics], axis=0) for w in blocks])


def _widened(values: np.ndarray, centre: float, documents: np.ndarray | None) -> np.ndarray:
    """Resamples of G documents, spread out by sqrt(G / (G - 1)) t(G - 1) / z.

    Without it, intervals from a dozen documents would cover about 90%.
    """
    if documents is None:
        return values
    freedom, level = documents.max(), (1 + CONFIDENCE) / 2
    factor = (1 + 1 / freedom) ** 0.5 * stdtrit(freedom, level) / ndtri(level)
    return np.asarray(centre + factor * (values - centre))


def _percentiles(values: np.ndarray) -> Interval | None:
    defined = values[np.isfinite(values)]
    if 2 * len(defined) <= len(values):
        return None
    low, high = np.quantile(defined, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def _weights(
    units: int, documents: np.ndarray | None, count: int, seed: int
) -> Iterator[np.ndarray]:
    step, drawn = max(1, _BLOCK_CELLS // units), units if documents is None else documents.max() + 1
    for start in range(0, count, step):
        block = _block(int(drawn), min(step, count - start), seed, start)
        yield block if documents is None else block.T[documents].T


@lru_cache(maxsize=2)
def _block(units: int, count: int, seed: int, start: int) -> np.ndarray:
    """How often each unit is drawn, (count, units). Every metric of a split shares these."""
    draws = np.random.default_rng([seed, start]).integers(units, size=(count, units))
    cells = (draws + units * np.arange(count)[:, None]).ravel()
    counts = np.bincount(cells, minlength=count * units).reshape(count, units)
    return np.asfortranarray(counts, dtype=float)  # the order that sparse products read fastest
