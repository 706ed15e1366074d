"""Spearman's correlation over pairs of items, resampled by the units that the items come from."""

import numpy as np

from probes.metrics.spearman import spearman
from probes.metrics.statistic import Statistic

# A resample re-ranks at most this many pairs. Thinning can only widen the interval.
RESAMPLED_PAIRS = 100_000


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
