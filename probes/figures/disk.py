"""A sentence in the Poincaré disk, with its gold tree drawn as geodesics."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from probes.data.examples import Examples
from probes.data.sentence import Sentence
from probes.data.spans import borders, branching_spans
from probes.decoders.constituency import chains
from probes.figures.style import (
    COLUMN,
    DARK,
    MUTED,
    PAGE,
    RIGHT,
    WRONG,
    add_line_legend,
    new_figure,
    shorten,
)
from probes.figures.theme import NORMAL, SMALL
from probes.geometry import hyperbolic
from probes.geometry.ball import Ball
from probes.methods.base import Probe
from probes.methods.distance import DistanceProbe
from probes.methods.phrases import phrase_positions

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Edge = tuple[int, int]
View = tuple[complex, float]  # the centre, and half the width

_WHOLE: View = (0, 1)
# A sentence that spans less than this share of the disk gets an enlarged view beside it.
_ENLARGE_WITHIN = 0.6
_WORD_LOOK: dict[str, Any] = {"color": RIGHT, "marker": "o", "markersize": 3, "linestyle": ""}
_PHRASE_LOOK: dict[str, Any] = _WORD_LOOK | {"color": WRONG, "marker": "s"}


def disk_figures(
    probe: Probe, examples: Examples, member: int
) -> dict[str, Callable[[], "Figure"]]:
    """The figure of one sentence, if the probe is hyperbolic."""
    if isinstance(probe, DistanceProbe) and isinstance(probe.geometry, Ball):
        return {"disk": partial(disk, probe, examples, member)}
    return {}


@torch.no_grad()
def disk(probe: DistanceProbe, examples: Examples, member: int) -> "Figure":
    """One sentence's words and phrases where the probe places them, with the root at the centre."""
    sentence = examples.split.sentences[member]
    curvature = probe.facts()["curvature"]
    words = probe.positions(examples.batch(np.array([member])).vectors[0])
    if "brackets" in probe.blueprint.target.offers:
        positions, phrases, edges, root = _phrase_tree(probe, sentence, words)
    else:
        positions, phrases, root = words, [], sentence.heads.index(0)
        edges = [(head - 1, word) for word, head in enumerate(sentence.heads) if head]
    points = flatten(positions.double() * curvature**0.5, root)

    views = _views(points)
    figure = new_figure(PAGE if len(views) > 1 else 1.3 * COLUMN, 1.15 * COLUMN)
    panels = figure.subplots(1, len(views), squeeze=False)[0]
    for axes, view in zip(panels, views, strict=True):
        _draw(axes, points, edges, len(sentence), view)
    _label(panels[-1], points, sentence.words, phrases)

    rank = words.shape[1]
    projected = f"; angles projected from rank {rank}" if rank > 2 else ""
    panels[0].set_xlabel(f"curvature −{curvature:.3g}{projected}", fontsize=SMALL)
    if len(views) > 1:
        panels[1].set_xlabel(f"enlarged {1 / views[1][1]:.1f} times", fontsize=SMALL)
    legend = {"gold tree": {"color": MUTED}, "word": _WORD_LOOK}
    add_line_legend(figure, legend | ({"phrase": _PHRASE_LOOK} if phrases else {}))
    return figure


def _views(points: np.ndarray) -> list[View]:
    """The whole disk, and an enlarged part if the points fill little of it."""
    low = complex(points.real.min(), points.imag.min())
    high = complex(points.real.max(), points.imag.max())
    reach = 0.55 * max((high - low).real, (high - low).imag)
    if 0 < reach < _ENLARGE_WITHIN:
        return [_WHOLE, ((low + high) / 2, reach)]
    return [_WHOLE]


def flatten(positions: Tensor, centre: int) -> np.ndarray:
    """Complex points of the unit disk, (n, rank) -> (n,). It is an isometry up to rank 2.

    Distances from `centre` are kept, and angles are those in the best-fitting plane through it.
    """
    moved = hyperbolic.direction(positions[centre].expand_as(positions), positions)
    ball = hyperbolic.to_ball(moved).numpy()
    padded = np.pad(ball, ((0, 0), (0, 1)))  # so that rank 1 has a plane too
    _, _, directions = np.linalg.svd(padded, full_matrices=False)
    x, y = directions[:2] @ padded.T
    return np.asarray(np.linalg.norm(ball, axis=1) * np.exp(1j * np.arctan2(y, x)))


def geodesic(start: complex, end: complex, steps: int = 60) -> np.ndarray:
    """Points along the geodesic: a straight line from the centre, moved to `start`."""
    line = np.linspace(0, 1, steps) * (end - start) / (1 - np.conj(start) * end)
    return np.asarray((line + start) / (1 + np.conj(start) * line))


def _phrase_tree(
    probe: DistanceProbe, sentence: Sentence, words: Tensor
) -> tuple[Tensor, list[str], list[Edge], int]:
    """The positions of the words and then the phrases, the phrases' labels, the edges, the root."""
    spans, labels = branching_spans(sentence), chains(sentence)
    nodes = [*((word, word + 1) for word in range(len(sentence))), *spans]
    edges = [
        (nodes.index(span), nodes.index(child))
        for span, cuts in borders(spans).items()
        for child in pairwise(cuts)
    ]
    positions, rows = phrase_positions(probe.geometry, words[None], [sentence])
    names = ["+".join(labels[span]) for span in spans]
    return positions[0, [rows[0][node] for node in nodes]], names, edges, len(sentence)


def _draw(axes: "Axes", points: np.ndarray, edges: list[Edge], words: int, view: View) -> None:
    rim = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
    if view == _WHOLE:
        axes.fill(rim.real, rim.imag, facecolor="#F5F5F5", edgecolor=DARK, linewidth=0.8)
    for start, end in edges:
        path = geodesic(points[start], points[end])
        axes.plot(path.real, path.imag, color=MUTED, linewidth=1)
    axes.plot(points[:words].real, points[:words].imag, **_WORD_LOOK)
    axes.plot(points[words:].real, points[words:].imag, **_PHRASE_LOOK)
    centre, reach = view
    limits = centre + 1.15 * reach * np.array([-1 - 1j, 1 + 1j])
    axes.set(xlim=limits.real, ylim=limits.imag, aspect="equal", xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _label(axes: "Axes", points: np.ndarray, words: tuple[str, ...], phrases: list[str]) -> None:
    """Each label takes the first place around its point that is clear of the earlier ones."""
    unit = np.ptp(axes.get_xlim()) / 220  # about one typographic point
    taken = [(point, 2 * unit) for point in points]  # centres and half widths
    for index, (point, name) in enumerate(zip(points, (*words, *phrases), strict=True)):
        size, colour = (NORMAL, "black") if index < len(words) else (SMALL, WRONG)
        half_width = 0.32 * size * len(shorten(name)) * unit
        # Eight directions, starting away from the disk's centre, on three rings.
        angles = np.angle(point) + np.array([0, 1, -1, 2, -2, 3, -3, 4]) * np.pi / 4
        ring = (half_width + 5 * unit) * np.cos(angles) + 10j * unit * np.sin(angles)
        places = point + np.concatenate([ring, 1.8 * ring, 2.6 * ring])
        clashes = np.zeros(len(places))
        for other, other_half_width in taken:
            gaps = places - other
            clashes += (abs(gaps.real) < half_width + other_half_width) & (
                abs(gaps.imag) < 9 * unit
            )
        place = places[np.argmin(clashes)]
        taken.append((place, half_width))
        leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.3, "shrinkA": 0}
        ends = (point.real, point.imag), (place.real, place.imag)
        style: dict[str, Any] = {"ha": "center", "va": "center", "size": size, "color": colour}
        axes.annotate(shorten(name), *ends, arrowprops=leader, **style)
