"""When a score rises during training: the midpoint of a logistic curve in log steps."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, fdtri

from probes.metrics.statistic import CONFIDENCE

# The curve has four parameters, and two more points are the fewest that can show its noise.
FEWEST_CHECKPOINTS = 6
# A rise must beat a constant at this level. It is strict, because a false rise gets a date.
FLAT_LEVEL = 0.01
# A swing of this many standard errors is not noise, even if no logistic curve describes it.
IRREGULAR_ERRORS = 6

_MIDPOINTS = 801
_WIDTHS = 32
_NARROWEST_DECADES = 0.02
_BEYOND_DECADES = 1.0  # how far outside the checkpoints a midpoint is looked for

Shape = Literal["rises", "flat", "falls", "irregular", "too few"]


@dataclass(frozen=True)
class Emergence:
    """score = floor + rise / (1 + exp(-(log10 x - log10 midpoint) / width)).

    An end of the interval is None if the checkpoints do not bound it. Only a curve whose shape
    is "rises" has parameters.
    """

    shape: Shape
    midpoint: float = np.nan
    earliest: float | None = None
    latest: float | None = None
    floor: float = np.nan
    rise: float = np.nan
    width: float = np.nan

    @property
    def is_bounded(self) -> bool:
        """Whether its interval has both ends."""
        return self.earliest is not None and self.latest is not None

    def curve(self, amounts: np.ndarray) -> np.ndarray:
        """The fitted score after each amount of training."""
        progress = expit((_log(amounts) - np.log10(self.midpoint)) / self.width)
        return np.asarray(self.floor + self.rise * progress)

    def precedes(self, other: "Emergence") -> bool:
        """Whether its whole interval lies before the other's."""
        if self.latest is None or other.earliest is None:
            return False
        return self.latest < other.earliest


def fit_emergence(amounts: np.ndarray, scores: np.ndarray, standard_error: float = 0) -> Emergence:
    """Least squares on a grid of midpoints and widths, with a profile-likelihood interval.

    `amounts` increase; an amount of 0, the untrained model, lies on the floor. The noise is
    the scatter about the curve or the scores' own `standard_error`, whichever is larger.
    """
    count = len(scores)
    if count < FEWEST_CHECKPOINTS:
        return Emergence("too few")
    logs = _log(amounts)
    first, last = logs[np.isfinite(logs)].min(), logs.max()
    midpoints = np.linspace(first - _BEYOND_DECADES, last + _BEYOND_DECADES, _MIDPOINTS)
    widths = np.geomspace(_NARROWEST_DECADES, max((last - first) / 2, 0.1), _WIDTHS)
    errors, rises = _fit_grid(logs, scores, widths, midpoints)
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    width, midpoint = widths[row], midpoints[column]
    rise, error = rises[row, column], errors[row, column]
    progress = expit((logs - midpoint) / width)

    # An F test of the curve against a constant.
    freedom = count - 4
    explained = count * scores.var() - error
    beats_constant = explained / 3 > fdtri(3, freedom, 1 - FLAT_LEVEL) * error / freedom
    is_visible = abs(rise) * np.ptp(progress) > max(2 * standard_error, 1e-9)
    noise = IRREGULAR_ERRORS * standard_error or np.inf
    if not (beats_constant and is_visible):
        return Emergence("irregular" if np.ptp(scores) > noise else "flat")
    if rise < 0:
        recovery = (scores - np.minimum.accumulate(scores)).max()
        return Emergence("irregular" if recovery > noise else "falls")

    # The interval holds every midpoint that fits nearly as well as the best.
    allowed = max(
        fdtri(1, freedom, CONFIDENCE) * error / freedom,
        fdtri(1, 1e9, CONFIDENCE) * standard_error**2,
    )
    plausible = midpoints[errors.min(0) <= error + allowed]
    spacing = midpoints[1] - midpoints[0]
    low = plausible[0] - spacing
    high = plausible[-1] + spacing
    return Emergence(
        "rises",
        midpoint=float(10**midpoint),
        earliest=float(10 ** min(low, last)) if low > first else None,
        latest=float(10 ** max(high, first)) if high < last else None,
        floor=float(scores.mean() - rise * progress.mean()),
        rise=float(rise),
        width=float(width),
    )


def _fit_grid(
    logs: np.ndarray, scores: np.ndarray, widths: np.ndarray, midpoints: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The squared error and the rise of the best curve at each (width, midpoint).

    Floor and rise are linear, so they have a closed form.
    """
    centred = scores - scores.mean()
    errors, rises = np.empty((2, len(widths), len(midpoints)))
    for row, width in enumerate(widths):
        progress = expit((logs - midpoints[:, None]) / width)
        progress -= progress.mean(1, keepdims=True)
        rises[row] = progress @ centred / np.maximum((progress * progress).sum(1), 1e-12)
        errors[row] = np.square(centred - rises[row, :, None] * progress).sum(1)
    return errors, rises


def _log(amounts: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log10(amounts, dtype=float))
