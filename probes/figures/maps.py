"""Items as points in a plane: the vowel space and the noun map."""

import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from probes.figures.style import COLOURS, COLUMN, PAGE, new_figure, shorten
from probes.figures.theme import SMALL

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NAMED_NOUNS = 45
# Labels keep this far apart, as shares of the plot's width and height.
_LABEL_ROOM = np.array([0.13, 0.035])


def phone_space(points: np.ndarray, labels: np.ndarray) -> "Figure":
    """Each token as a dot, and each phone's IPA symbol at its mean; (tokens, rank), (tokens,)."""
    figure = new_figure(COLUMN, COLUMN)
    axes = figure.subplots()
    plane = _plane(points, axes)
    for index, label in enumerate(sorted(set(labels))):
        tokens = plane[labels == label]
        colour = COLOURS[index % len(COLOURS)]
        axes.scatter(tokens[:, 0], tokens[:, 1], s=5, color=colour, alpha=0.35, linewidths=0)
        symbol = unicodedata.normalize("NFC", str(label))
        _write(axes, tokens.mean(0), symbol, color=colour, size=12, ha="center", va="center")
    return figure


def noun_map(
    points: np.ndarray, words: Sequence[str], groups: np.ndarray, legend: Sequence[str]
) -> "Figure":
    """Synsets coloured by hypernym. The earliest `words` are written where there is room."""
    figure = new_figure(PAGE, 5)
    axes = figure.subplots()
    plane = _plane(points, axes)
    for group, colour in zip(legend, COLOURS, strict=False):
        if group in groups:
            x, y = plane[groups == group].T
            axes.scatter(x, y, s=16, color=colour, alpha=0.8, linewidths=0, label=group)
    room = _LABEL_ROOM * np.ptp(plane, axis=0).max()
    named: list[int] = []
    for index, place in enumerate(plane):
        is_clear = (abs(plane[named] - place) > room).any(1).all()
        if is_clear and len(named) < _NAMED_NOUNS:
            named.append(index)
            _write(axes, place, shorten(words[index], 14), size=SMALL, ha="center", va="bottom")
    figure.legend(loc="outside right center", title="Hypernym", markerscale=1.6)
    return figure


def _plane(points: np.ndarray, axes: "Axes") -> np.ndarray:
    """The points themselves up to rank 2, else their first two principal components."""
    axes.set_aspect("equal", adjustable="datalim")
    if points.shape[1] <= 2:
        axes.set(xlabel="probe dimension 1", ylabel="probe dimension 2")
        return np.pad(points, ((0, 0), (0, 2 - points.shape[1])))
    centred = points - points.mean(0)
    variances, directions = np.linalg.eigh(centred.T @ centred)
    shares = variances[::-1] / max(variances.sum(), 1e-300)
    axes.set_xlabel(f"principal component 1 of {points.shape[1]} ({shares[0]:.0%} of variance)")
    axes.set_ylabel(f"principal component 2 ({shares[1]:.0%})")
    return np.asarray(centred @ directions[:, :-3:-1])


def _write(axes: "Axes", place: np.ndarray, text: str, **style: Any) -> None:
    """Write a label with a white outline, so that it can be read among the dots."""
    from matplotlib.patheffects import withStroke

    outline = withStroke(linewidth=2.5, foreground="white")
    axes.text(place[0], place[1], text, path_effects=[outline], **style)
