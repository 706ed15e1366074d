"""Making, captioning and saving figures, and fitting a user's text into them."""

import io
import logging
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from probes.core.errors import printable
from probes.figures.theme import COLOURS, font_families, styled

if TYPE_CHECKING:
    from matplotlib.figure import Figure


log = logging.getLogger(__name__)

RIGHT, WRONG, MUTED = COLOURS[0], COLOURS[1], "#A0A0A0"
WRONG_LABEL, DARK = "#A03C8F", "#333333"
MARKERS = "os^DvPX<>ph*"
COLUMN, PAGE = 3.3, 6.9  # inches: one column of a two-column paper, and both
_CAPTION_POINTS = 7.5
_PRINT_DPI = 300

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # Braces keep these from being read as an optional argument, a star or half a ligature.
        **{character: f"{{{character}}}" for character in "[]*`"},
    }
)


def new_figure(width: float, height: float) -> "Figure":
    """A figure that needs no display. Call it within a function that is passed to `render`."""
    from probes.figures.styled import StyledFigure

    return StyledFigure(figsize=(width, height), layout="constrained")


def drawn(draw: Callable[[], "Figure"], caption: str = "") -> "Figure":
    """The figure in our style, with `caption` under it."""
    with styled():
        figure = draw()
        if caption:
            lines = wrap(caption, figure.get_figwidth() - 0.15, _CAPTION_POINTS)
            figure.supxlabel(lines, fontsize=_CAPTION_POINTS, color="#555555")
            figure.set_figheight(figure.get_figheight() + text_height(lines, _CAPTION_POINTS))
    return figure


def render(
    draw: Callable[[], "Figure"],
    formats: Sequence[str] = ("png",),
    caption: str = "",
    dpi: int = 130,
) -> dict[str, bytes]:
    """The bytes of the figure in each format, with `caption` under it."""
    images = {}
    with styled(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = drawn(draw, caption)
        for suffix in formats:
            buffer = io.BytesIO()
            # Light compression is much faster, and the files are hardly larger.
            options: Any = {"pil_kwargs": {"compress_level": 3}} if suffix == "png" else {}
            figure.savefig(buffer, format=suffix, dpi=dpi, **options)
            images[suffix] = buffer.getvalue()
            figure.set_layout_engine("none")  # laying out is slow, and once serves all formats
    if any("missing from font" in str(warning.message) for warning in caught):
        from matplotlib import get_cachedir

        log.warning(
            "Some characters are boxes in a figure. Install a font such as Noto Sans CJK, and "
            "delete matplotlib's list of fonts in %s.",
            get_cachedir(),
        )
    return images


def figure_files(name: str, draw: Callable[[], "Figure"], caption: str = "") -> dict[str, bytes]:
    """A figure of a run as PNG and PDF, by their paths in the run folder."""
    images = render(draw, ("png", "pdf"), caption, _PRINT_DPI)
    return {f"figures/{name}.{suffix}": image for suffix, image in images.items()}


def add_line_legend(figure: "Figure", looks: Mapping[str, Mapping[str, Any]]) -> None:
    """Add a row of named lines above a figure. Each look holds keywords of `Line2D`."""
    from matplotlib.lines import Line2D

    handles = [Line2D([], [], linewidth=1, **look) for look in looks.values()]
    figure.legend(handles, looks, loc="outside upper left", ncols=len(looks), columnspacing=1.2)


def text_width(text: str, points: float) -> float:
    """The width in inches of the longest line of a text."""
    from matplotlib.backends.backend_agg import RendererAgg
    from matplotlib.font_manager import FontProperties

    font = FontProperties(family=font_families(), size=points)
    measure = RendererAgg(1, 1, _PRINT_DPI).get_text_width_height_descent
    pixels = max(measure(line, font, False)[0] for line in text.split("\n"))
    return float(pixels) / _PRINT_DPI


def text_height(text: str, points: float) -> float:
    """The height in inches of all the lines of a text."""
    return (text.count("\n") + 1) * 1.25 * points / 72


def wrap(text: str, inches: float, points: float) -> str:
    """All of the text, in lines that fit. Matplotlib's own wrapping reads $...$ as maths."""
    text = printable(text)
    wrapped, line_length = text, len(text)
    while line_length > 1:
        width = text_width(wrapped, points)
        if width <= inches:
            break
        estimate = int(line_length * inches / width) + 2
        line_length = max(1, min(line_length - 1, estimate))
        wrapped = textwrap.fill(text, line_length)
    return wrapped


def shorten(word: str, most: int = 24) -> str:
    """A label that fits, with an ellipsis where it was cut and no control characters."""
    word = printable(word)
    return word if len(word) <= most else word[: most - 1] + "…"


def latex_text(text: str) -> str:
    """Text that LaTeX prints as it is. The second pass breaks up runs of three hyphens."""
    return printable(text).translate(_ESCAPES).replace("--", "-{}-").replace("--", "-{}-")


def plain_log_ticks(axes: Any, low: float, high: float) -> None:
    """Label a log x axis in plain text. Matplotlib's labels are maths, which is turned off."""
    decades = np.log10(high / low)
    factors = (1,) if decades > 3 else (1, 2, 5) if decades > 0.8 else (1, 2, 3, 5, 7)
    powers = range(int(np.floor(np.log10(low))), int(np.log10(high)) + 1)
    candidates = [factor * 10.0**power for power in powers for factor in factors]
    ticks = [tick for tick in candidates if low <= tick <= high]
    axes.set_xticks(ticks, list(map(format_amount, ticks)))
    axes.set_xticks([], minor=True)


def format_amount(amount: float) -> str:
    """Three significant figures, as 450, 12.3k or 2.1B."""
    amount = float(f"{amount:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if amount >= size:
            return f"{amount / size:.3g}{suffix}"
    return f"{amount:.3g}"
