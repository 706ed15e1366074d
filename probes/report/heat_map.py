"""A matrix of numbers as a figure."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from probes.figures.style import new_figure, wrap

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DARK = 0.6  # on a darker shade than this, text is white


def heat_map(
    rows: Sequence[str],
    columns: Sequence[str],
    values: np.ndarray,
    digits: int,
    labels: Mapping[str, str],
    framed: Iterable[Sequence[int]] = (),
) -> "Figure":
    """`values` is (rows, columns), with NaN for a pair that was not scored.

    `labels` has the title, xlabel and ylabel, and `framed` the (row, column) of cells to mark.
    """
    from matplotlib.patches import Rectangle

    figure = new_figure(max(3.3, 1.7 + 0.42 * len(columns)), 1.7 + 0.3 * len(rows))
    axes = figure.subplots()
    image = axes.imshow(values, cmap="Blues", aspect="auto")
    shades = np.asarray(image.norm(values))
    for (row, column), value in np.ndenumerate(values):
        text = "" if np.isnan(value) else f"{value:.{digits}f}"
        colour = "white" if shades[row, column] > _DARK else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, size=8)
    for row, column in framed:
        corner = (column - 0.46, row - 0.45)
        axes.add_patch(Rectangle(corner, 0.92, 0.9, fill=False, edgecolor="#E69F00", linewidth=1.2))
    across = [wrap(name, 1.3, 8) for name in columns]
    down = [wrap(name, 1.3, 8) for name in rows]
    axes.set_xticks(range(len(columns)), across, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(rows)), down)
    axes.set(**labels)
    axes.spines[:].set_visible(False)
    return figure
