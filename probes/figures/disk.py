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
from probes.figures.style import MUTED, RIGHT, WRONG, new_figure, shorten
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


def disk_figures(
    probe: Probe, examples: Examples, member: int
) -> dict[str, Callable[[], "Figure"]]:
    """The figure of one sentence, if the probe is hyperbolic."""
    if isinstance(probe, DistanceProbe) and isinstance(probe.geometry, Ball):
        return {"disk": partial(disk, probe, examples, member)}
    return {}


@torch.no_grad()
def disk(probe: DistanceProbe, examples: Examples, member: int) -> "Figure":
    sentence, curvature = examples.split.sentences[member], probe.facts()["curvature"]
    words = probe.positions(examples.batch(np.array([member])).vectors[0])
    if "brackets" in probe.blueprint.target.offers:
        positions, phrases, edges, root = _phrase_tree(probe, sentence, words)
    else:
        positions, phrases, root = words, [], sentence.heads.index(0)
        edges = [(head - 1, word) for word, head in enumerate(sentence.heads) if head]
    points = flatten(positions.double() * curvature**0.5, root)
    low, high = (complex(end(points.real), end(points.imag)) for end in (min, max))
    reach = 0.55 * max((high - low).real, (high - low).imag)
    views = [_WHOLE, ((low + high) / 2, reach)] if 0 < reach < _ENLARGE_WITHIN else [_WHOLE]
    figure = new_figure(1 + 5 * len(views), 6)
    how = "" if words.shape[1] <= 2 else f"; angles are projected from rank {words.shape[1]}"
    figure.suptitle(f"Gold tree, root at the centre (curvature -{curvature:.3g}{how})", fontsize=10)
    for axes, view in zip(figure.subplots(1, len(views), squeeze=False)[0], views, strict=True):
        _draw(axes, points, edges, len(sentence), view)
        if view == views[-1]:
            _label(axes, points, sentence.words, phrases)
        if view != _WHOLE:
            axes.set_title(f"Enlarged {1 / reach:.1f} times")
    return figure


def flatten(positions: Tensor, centre: int) -> np.ndarray:
    """Complex points of the unit disk, (n, rank) -> (n,). It is an isometry up to rank 2.

    Distances from `centre` are kept, and angles are those in the best-fitting plane through it.
    """
    moved = hyperbolic.direction(positions[centre].expand_as(positions), positions)
    ball = hyperbolic.to_ball(moved).numpy()
    padded = np.pad(ball, ((0, 0), (0, 1)))  # so that rank 1 has a plane too
    x, y = np.linalg.svd(padded, full_matrices=False)[2][:2] @ padded.T
    return np.asarray(np.linalg.norm(ball, axis=1) * np.exp(1j * np.arctan2(y, x)))


def geodesic(start: complex, end: complex, steps: int = 60) -> np.ndarray:
    """Points along the geodesic: a straight line from the centre, moved to `start`."""
    line = np.linspace(0, 1, steps) * (end - start) / (1 - np.conj(start) * end)
    return np.asarray((line + start) / (1 + np.conj(start) * line))


def _phrase_tree(
    probe: DistanceProbe, sentence: Sentence, words: Tensor
) -> tuple[Tensor, list[str], list[Edge], int]:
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
        axes.fill(rim.real, rim.imag, facecolor="#F5F5F5", edgecolor="#333333", linewidth=1)
    for start, end in edges:
        path = geodesic(points[start], points[end])
        axes.plot(path.real, path.imag, color=MUTED, linewidth=1)
    for nodes, colour, marker in ((points[:words], RIGHT, "o"), (points[words:], WRONG, "s")):
        axes.plot(nodes.real, nodes.imag, marker, color=colour, markersize=4)
    limits = view[0] + 1.15 * view[1] * np.array([-1 - 1j, 1 + 1j])
    axes.set(xlim=limits.real, ylim=limits.imag, aspect="equal")
    axes.axis("off")


def _label(axes: "Axes", points: np.ndarray, words: tuple[str, ...], phrases: list[str]) -> None:
    """Each label takes the first place around its point that is clear of the earlier ones."""
    unit = np.ptp(axes.get_xlim()) / 360  # about one typographic point
    taken = [(point, 2 * unit) for point in points]
    for index, (point, name) in enumerate(zip(points, (*words, *phrases), strict=True)):
        size, colour = (9, "black") if index < len(words) else (7, WRONG)
        half = 0.32 * size * len(shorten(name)) * unit
        turns = np.exp(1j * (np.angle(point) + np.array([0, 1, -1, 2, -2, 3, -3, 4]) * np.pi / 4))
        ring = (half + 5 * unit) * turns.real + 10j * unit * turns.imag
        places = point + np.concatenate([ring, 1.8 * ring, 2.6 * ring])
        clashes = sum(
            (abs((places - other).real) < half + width) & (abs((places - other).imag) < 9 * unit)
            for other, width in taken
        )
        place = places[np.argmin(clashes)]
        taken.append((place, half))
        leader = {"arrowstyle": "-", "color": colour, "linewidth": 0.3, "shrinkA": 0}
        where = (point.real, point.imag), (place.real, place.imag)
        style: dict[str, Any] = {"ha": "center", "va": "center", "size": size, "color": colour}
        axes.annotate(shorten(name), *where, arrowprops=leader, **style)
