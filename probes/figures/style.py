"""One look for all figures, in which a user's words are only ever text."""

import io
import logging
import textwrap
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from probes.core.errors import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


log = logging.getLogger(__name__)

# Okabe and Ito's colours, which readers with colour blindness can tell apart, and two more.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255"),
    *("#999933", "#7F7F7F"),
)
RIGHT, WRONG, MUTED = COLOURS[0], COLOURS[1], "#A0A0A0"
MARKERS = "os^DvPX<>ph*"
COLUMN = 3.3  # inches: one column of a two-column paper
_CAPTION_POINTS = 7.5
_FALLBACK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei")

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


@cache
def _style() -> dict[Any, Any]:
    from cycler import cycler
    from matplotlib.font_manager import fontManager

    installed = set(fontManager.get_font_names())
    return {
        "text.parse_math": False,
        "text.usetex": False,
        "font.family": ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)],
        "font.size": 9,
        "axes.titlesize": 10,
        "axes.axisbelow": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": cycler(color=COLOURS),
        "legend.frameon": False,
        "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
        "svg.fonttype": "none",
        "savefig.dpi": 300,
    }


def styled() -> AbstractContextManager[None]:
    import matplotlib

    return matplotlib.rc_context(_style())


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
            fast: Any = {"pil_kwargs": {"compress_level": 3}} if suffix == "png" else {}
            figure.savefig(buffer, format=suffix, dpi=dpi, **fast)
            images[suffix] = buffer.getvalue()
    if any("missing from font" in str(warning.message) for warning in caught):
        from matplotlib import get_cachedir

        log.warning(
            "Some characters are boxes in a figure. Install a font such as Noto Sans CJK, and "
            "delete matplotlib's list of fonts in %s.",
            get_cachedir(),
        )
    return images


def text_width(text: str, points: float) -> float:
    """In inches, of the longest line."""
    from matplotlib.backends.backend_agg import RendererAgg
    from matplotlib.font_manager import FontProperties

    font, dpi = FontProperties(family=_style()["font.family"], size=points), 300
    measure = RendererAgg(1, 1, dpi).get_text_width_height_descent
    return float(max(measure(line, font, False)[0] for line in text.split("\n"))) / dpi


def text_height(text: str, points: float) -> float:
    return (text.count("\n") + 1) * 1.25 * points / 72


def wrap(text: str, inches: float, points: float) -> str:
    """All of the text, in lines that fit. Matplotlib's own wrapping reads $...$ as maths."""
    lines = text = printable(text)
    most = len(text)
    while most > 1 and (width := text_width(lines, points)) > inches:
        most = max(1, min(most - 1, int(most * inches / width) + 2))
        lines = textwrap.fill(text, most)
    return lines


def shorten(word: str, most: int = 24) -> str:
    """A label that fits, with an ellipsis where it was cut and no control characters."""
    word = printable(word)
    return word if len(word) <= most else word[: most - 1] + "…"


def latex_text(text: str) -> str:
    return printable(text).translate(_ESCAPES).replace("--", "-{}-").replace("--", "-{}-")


def plain_log_ticks(axes: Any, low: float, high: float) -> None:
    """Matplotlib's own labels for a log axis are mathtext, which these figures turn off."""
    decades = np.log10(high / low)
    factors = (1,) if decades > 3 else (1, 2, 5) if decades > 0.8 else (1, 2, 3, 5, 7)
    powers = range(int(np.floor(np.log10(low))), int(np.log10(high)) + 1)
    ticks = [tick for p in powers for f in factors if low <= (tick := f * 10.0**p) <= high]
    axes.set_xticks(ticks, list(map(format_amount, ticks)))
    axes.set_xticks([], minor=True)


def format_amount(amount: float) -> str:
    """Three significant figures, as 450, 12.3k or 2.1B."""
    amount = float(f"{amount:.3g}")
    for size, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if amount >= size:
            return f"{amount / size:.3g}{suffix}"
    return f"{amount:.3g}"
