"""Means and differences of scores, taken on the same resamples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from probes.metrics.statistic import CONFIDENCE, Statistic


class Mean(Statistic):
    """The mean of some scores, less that of any others. Its interval is a paired one."""

    def __init__(self, parts: Sequence[Statistic], less: Sequence[Statistic] = ()) -> None:
        self.parts, self.less = parts, less
        self.units, self.resamples = parts[0].units, parts[0].resamples

    def values(self, weights: np.ndarray) -> np.ndarray:
        first, second = (
            np.mean([each.values(weights) for each in side] or 0.0, axis=0 if side else None)
            for side in (self.parts, self.less)
        )
        return np.asarray(first - second)

    def limits(self) -> tuple[float, float]:
        return super().limits() if self.less else self.parts[0].limits()


class Apart(Mean):
    """A score over units of its own, such as test items, among the scores of a corpus's split."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "documents":  # the split's documents do not hold these units
            super().__setattr__(name, value)

    def among(self, kept: np.ndarray) -> None:
        return None


def luck(draws: Sequence[Statistic]) -> float | None:
    """How far to one side of their mean one more random draw would fall, 19 times in 20.

    Resampling the data says nothing of this: t(n - 1) s sqrt(1 + 1 / n).
    """
    values, count = np.array([draw.value() for draw in draws], float), len(draws)
    if count < 2:
        return None
    return float(stdtrit(count - 1, CONFIDENCE) * values.std(ddof=1) * (1 + 1 / count) ** 0.5)
