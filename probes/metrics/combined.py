"""Scores made of other scores on the same units: means and differences."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from probes.metrics.statistic import CONFIDENCE, Statistic, Variance


class Combined(Statistic):
    """A function of several scores. All are taken on the same resamples, so they are paired."""

    def __init__(self, *parts: Statistic) -> None:
        if len({(part.units, part.own_unit) for part in parts}) != 1:
            raise ValueError("Statistics that are resampled together must cover the same units.")
        self.parts = parts
        self.units = parts[0].units
        self.own_unit = parts[0].own_unit
        self.resamples = min(part.resamples for part in parts)
        # A run may have been stored without its documents.
        known = (part.documents for part in parts if part.documents is not None)
        self.documents = next(known, None)

    @abstractmethod
    def combine(self, scores: np.ndarray) -> np.ndarray:
        """From the parts' scores on k resamples to its own, (parts, k) -> (k,)."""

    def values(self, weights: np.ndarray) -> np.ndarray:
        """Score every part on the same resamples, and combine them, (k, units) -> (k,)."""
        return self.combine(np.array([part.values(weights) for part in self.parts]))

    def sample_size(self, documents: np.ndarray | None) -> int:
        """The smallest of any part."""
        return min(part.sample_size(documents) for part in self.parts)

    def trials(self) -> float | None:
        """The least count of any part, if all of them are proportions."""
        counts = [count for count in (part.trials() for part in self.parts) if count]
        return min(counts) if len(counts) == len(self.parts) else None


class Mean(Combined):
    """The mean of a fixed set of scores, such as those at several sizes."""

    def combine(self, scores: np.ndarray) -> np.ndarray:
        """The mean over the parts."""
        return np.asarray(scores.mean(0))

    def limits(self) -> tuple[float, float]:
        """The widest limits of any part."""
        lows, highs = zip(*(part.limits() for part in self.parts), strict=True)
        return min(lows), max(highs)

    def variances(self) -> list[Variance]:
        """The parts may share their draws, so averaging them is not taken to lessen those."""
        found = []
        for alike in zip(*(part.variances() for part in self.parts), strict=False):
            value = float(np.mean([variance.value for variance in alike]))
            freedom = min(variance.freedom for variance in alike)
            found.append(Variance(alike[0].source, value, freedom))
        return found

    def variance_of_parts(self) -> float:
        """The sample variance s² of the parts' scores, or 0 if there is only one."""
        scores = np.array([part.value() for part in self.parts], float)
        return float(scores.var(ddof=1)) if len(scores) > 1 else 0.0


class Seeds(Mean):
    """The mean of n runs that differ in their seed, which add a variance of s² / n."""

    def variances(self) -> list[Variance]:
        """The parts' own variances, and that between seeds if there are several."""
        count = len(self.parts)
        if count == 1:
            return super().variances()
        between = Variance("seeds", self.variance_of_parts() / count, count - 1)
        return [*super().variances(), between]


class Draws(Mean):
    """The mean of n random controls, such as random subspaces, which add a variance of s² / n."""

    def variances(self) -> list[Variance]:
        """The variance of the mean of the draws."""
        count = len(self.parts)
        return [Variance("draws", self.variance_of_parts() / count, count - 1)]

    def random_spread(self) -> float | None:
        """How far to one side of their mean one more draw would fall, 19 times in 20.

        That is t(n - 1) s sqrt(1 + 1 / n).
        """
        count = len(self.parts)
        if count < 2:
            return None
        deviation = (self.variance_of_parts() * (1 + 1 / count)) ** 0.5
        return float(stdtrit(count - 1, CONFIDENCE) * deviation)


class Weighted(Combined):
    """A weighted sum of scores whose seeds and draws are independent."""

    def __init__(self, parts: Sequence[Statistic], weights: Sequence[float]) -> None:
        super().__init__(*parts)
        self.weights = np.array(weights)

    def combine(self, scores: np.ndarray) -> np.ndarray:
        """The weighted sum over the parts."""
        return np.asarray(self.weights @ scores)

    def variances(self) -> list[Variance]:
        """Each part's variances, times the square of its weight."""
        return [
            replace(variance, value=variance.value * weight**2)
            for part, weight in zip(self.parts, self.weights, strict=True)
            for variance in part.variances()
        ]


class Difference(Combined):
    """The first score less the second.

    Where only one side is a mean of n random draws, the null is that the other side is one more
    draw. The draws then add s² (1 + 1 / n), and not s² / n.
    """

    def __init__(self, first: Statistic, second: Statistic) -> None:
        super().__init__(first, second)

    def combine(self, scores: np.ndarray) -> np.ndarray:
        """The first part minus the second."""
        return np.asarray(scores[0] - scores[1])

    def limits(self) -> tuple[float, float]:
        """The lowest and highest difference that the parts' limits allow."""
        (first_low, first_high), (second_low, second_high) = (p.limits() for p in self.parts)
        return first_low - second_high, first_high - second_low

    def variances(self) -> list[Variance]:
        """The variances of both parts, with s² (1 + 1 / n) for draws on one side only."""
        found = [variance for part in self.parts for variance in part.variances()]
        if sum(map(_is_mean_of_draws, self.parts)) != 1:
            return found
        # s² / n times n + 1, where n is one more than the degrees of freedom.
        return [
            replace(v, value=v.value * (v.freedom + 2)) if v.source == "draws" else v for v in found
        ]


def _is_mean_of_draws(score: Statistic) -> bool:
    if isinstance(score, Seeds):
        return _is_mean_of_draws(score.parts[0])
    return isinstance(score, Draws)


def contrasts(
    metric: str, score: Statistic, controls: Mapping[str, Statistic]
) -> dict[str, Statistic | float | None]:
    """The metrics `METRIC_vs_CONTROL`: the score less each control's.

    Several random draws also give `METRIC_vs_CONTROL_luck`, their spread.
    """
    found: dict[str, Statistic | float | None] = {}
    for name, control in controls.items():
        found[f"{metric}_vs_{name}"] = Difference(score, control)
        if isinstance(control, Draws) and len(control.parts) > 1:
            found[f"{metric}_vs_{name}_luck"] = control.random_spread()
    return found
