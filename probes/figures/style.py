"""One look for all figures, in which a user's words are only ever text."""

import io
import logging
import textwrap
import warnings
from collections.abc import Callable, Sequence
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
    }


def new_figure(width: float, height: float) -> "Figure":
    """A figure that needs no display. Call it within a function that is passed to `render`."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def render(
    draw: Callable[[], "Figure"], formats: Sequence[str] = ("png",), caption: str = ""
) -> dict[str, bytes]:
    """The bytes of the figure in each format, with `caption` under it."""
    import matplotlib

    images = {}
    with matplotlib.rc_context(_style()), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = draw()
        if caption:
            # Matplotlib's own wrapping reads $...$ as maths, whatever the style says.
            lines = textwrap.fill(printable(caption), int(16 * figure.get_figwidth()))
            figure.supxlabel(lines, fontsize=8, color="#555555")
        for suffix in formats:
            buffer = io.BytesIO()
            fast: Any = {"pil_kwargs": {"compress_level": 3}} if suffix == "png" else {}
            figure.savefig(buffer, format=suffix, dpi=130, **fast)
            images[suffix] = buffer.getvalue()
    if any("missing from font" in str(warning.message) for warning in caught):
        log.warning("Some characters are boxes in a figure. Install a font such as Noto Sans CJK.")
    return images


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
