"""Scores that can be recomputed on a resampled corpus."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

RESAMPLES = 1000
CONFIDENCE = 0.95

Record = tuple[int, Hashable, float, float]  # unit, stratum, numerator, denominator

# A resample re-ranks at most this many pairs. Thinning can only widen the interval.
RESAMPLED_PAIRS = 100_000


class Statistic(ABC):
    """A score over units that can be drawn with replacement: sentences, recordings, synsets."""

    units: int
    resamples: int = RESAMPLES
    # The document of each unit, numbered from 0. If set, whole documents are drawn instead.
    documents: np.ndarray | None = None

    @abstractmethod
    def values(self, weights: np.ndarray) -> np.ndarray:
        """The score if unit u counts `weights[k, u]` times, (k, units) -> (k,); may be NaN."""

    def value(self) -> float | None:
        value = float(self.values(np.ones((1, self.units)))[0])
        return value if np.isfinite(value) else None

    def limits(self) -> tuple[float, float]:
        """What no interval may reach past."""
        return -np.inf, np.inf

    def among(self, kept: np.ndarray) -> "Statistic | float | None":
        """The score of the units that `kept` marks, (units,)."""
        value = float(self.values(kept[None].astype(float))[0]) if kept.any() else np.nan
        return value if np.isfinite(value) else None


class Tally(Statistic):
    """The mean over strata of sum(numerators) / sum(denominators).

    A pooled score has one stratum. DSpr has one for each sentence length, and a balanced accuracy
    one for each class. A stratum with nothing in it is left out.
    """

    def __init__(self, units: int) -> None:
        self.units = units
        self.records: list[Record] = []

    def add(self, unit: int, numerator: float, denominator: float, stratum: Hashable = "") -> None:
        if denominator:
            self.records.append((int(unit), stratum, float(numerator), float(denominator)))
            self.__dict__.pop("_matrices", None)

    def extend(
        self,
        units: np.ndarray,
        numerators: np.ndarray,
        denominators: np.ndarray,
        strata: np.ndarray | str | int = "",
    ) -> None:
        """`add` each entry of arrays that broadcast to the shape of `denominators`."""
        columns = units, strata, numerators.astype(float), denominators.astype(float)
        kept = denominators != 0
        lists = (np.broadcast_to(column, kept.shape)[kept].tolist() for column in columns)
        self.records += zip(*lists, strict=True)
        self.__dict__.pop("_matrices", None)

    def values(self, weights: np.ndarray) -> np.ndarray:
        """With several strata, the score moved by each unit's jackknife influence.

        Recomputing it outright would lose rare strata from many resamples and give a stratum of
        one sentence no variance: for DSpr on EWT, intervals would cover 89% and lie off centre.
        """
        strata, numerators, denominators = self._matrices
        if len(strata) > 1:
            score, influence = self._jackknife()
            return np.asarray(score + (weights - 1) @ influence)
        with np.errstate(invalid="ignore"):
            return np.asarray((weights @ numerators).sum(1) / (weights @ denominators).sum(1))

    def limits(self) -> tuple[float, float]:
        if any(abs(top) > bottom for _, _, top, bottom in self.records):
            return super().limits()
        return -float(any(top < 0 for _, _, top, _ in self.records)), 1

    def among(self, kept: np.ndarray) -> "Tally":
        part = Tally(self.units)
        part.records = [record for record in self.records if kept[record[0]]]
        return part

    def _jackknife(self) -> tuple[float, np.ndarray]:
        """The score, and how much lower it is without each unit, centred; (units,)."""
        strata, numerators, denominators = self._matrices
        cells = denominators.tocoo()
        unit, stratum = cells.coords
        tops, bottoms = numerators.sum(0), denominators.sum(0)
        ratios, rest = tops / bottoms, bottoms[stratum] - cells.data
        score, alone = float(ratios.mean()), rest <= 0
        without = (tops[stratum] - numerators[unit, stratum]) / np.where(alone, 1, rest)
        lost = ratios[stratum] - np.where(alone, score, without)
        remaining = len(strata) - np.bincount(unit, alone, self.units)
        influence = np.bincount(unit, lost, self.units) / np.maximum(remaining, 1)
        return score, influence - influence.mean()

    def by_stratum(self) -> dict[str, dict[str, float]]:
        """Each stratum's own score, and the count that it rests on."""
        strata, numerators, denominators = self._matrices
        totals = zip(strata, numerators.sum(0), denominators.sum(0), strict=True)
        return {str(s): {"score": float(a / b), "count": float(b)} for s, a, b in totals}

    @cached_property
    def _matrices(self) -> tuple[list[Hashable], csr_array, csr_array]:
        units, strata, numerators, denominators = tuple(zip(*self.records, strict=True)) or [()] * 4
        names = sorted(set(strata))
        column = {name: index for index, name in enumerate(names)}
        where = (np.array(units, dtype=int), np.array([column[s] for s in strata], dtype=int))
        shape = (self.units, len(names))
        return names, csr_array((numerators, where), shape), csr_array((denominators, where), shape)


def spearman(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Along the last axis, with ties given their mean rank; NaN where either side is constant."""
    a, b = _centred_ranks(first), _centred_ranks(second)
    with np.errstate(invalid="ignore"):
        return np.asarray((a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1)))


def _centred_ranks(values: np.ndarray) -> np.ndarray:
    """scipy.stats.rankdata less its mean, without the second that scipy.stats takes to import."""
    size = values.shape[-1]
    if not values.size:
        return np.zeros(values.shape)
    rows = values.reshape(-1, size)
    order = (rows.argsort(-1) + np.arange(0, rows.size, size)[:, None]).ravel()
    ordered, new = rows.ravel()[order], np.ones(rows.size, bool)
    new[1:] = ordered[1:] != ordered[:-1]
    new[::size] = True
    starts = np.flatnonzero(new)  # of each run of ties
    counts, ranks = np.diff(starts, append=rows.size), np.empty(rows.shape)
    ranks.ravel()[order] = np.repeat(starts % size + (counts - size) / 2, counts)
    ranks[np.isnan(ordered[size - 1 :: size])] = np.nan  # which sorts last
    return ranks.reshape(values.shape)


class PairSpearman(Statistic):
    """Pairs share items, so they are not independent: a pair weighs the product of its units.

    `predicted` and `gold` are (pairs,), and `ends` holds the unit of each end, (2, pairs).
    If they are a sample of the pairs, `score` is that of all of them.
    """

    resamples = 200

    def __init__(
        self,
        predicted: np.ndarray,
        gold: np.ndarray,
        ends: np.ndarray,
        units: int,
        score: float | None = None,
    ) -> None:
        self.units = units
        kept = np.random.default_rng(0).permutation(len(gold))[:RESAMPLED_PAIRS]
        kept = kept[np.argsort(predicted[kept], kind="stable")]  # so that ranks are read in order
        self._ends = ends[:, kept]
        self._ties = [np.unique(side[kept], return_inverse=True)[1] for side in (predicted, gold)]
        # Resamples of the thinned pairs are centred on the score of all of them.
        score = float(spearman(predicted, gold)) if score is None else score
        self._offset = score - self._weighted(np.ones(units))

    def sample(self) -> dict[str, np.ndarray]:
        """The pairs that are resampled, with each distance as its rank among the distinct ones."""
        return {"predicted": self._ties[0], "gold": self._ties[1], "ends": self._ends}

    def values(self, weights: np.ndarray) -> np.ndarray:
        return np.clip([self._weighted(row) + self._offset for row in weights], -1, 1)

    def limits(self) -> tuple[float, float]:
        return -1, 1

    def _weighted(self, unit_weights: np.ndarray) -> float:
        """The correlation if each pair were repeated as often as its weight."""
        unit_weights = np.ascontiguousarray(unit_weights)
        weights = unit_weights[self._ends[0]] * unit_weights[self._ends[1]]
        ranks, spread = [], 1.0
        for ties in self._ties:
            sizes = np.bincount(ties, weights)
            reached = sizes.cumsum()
            centred = reached - (sizes + reached[-1]) / 2  # the mean rank of each run of ties
            ranks.append(centred[ties])
            spread *= float(sizes @ (centred * centred))
        return float((weights * ranks[0]) @ ranks[1] / spread**0.5) if spread else np.nan
