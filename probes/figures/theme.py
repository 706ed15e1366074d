"""The colours, fonts and matplotlib settings of all figures."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

# Okabe and Ito's colours, which readers with colour blindness can tell apart, and three more.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255"),
    *("#999933", "#7F7F7F"),
)
SMALL, NORMAL = 7, 8  # font sizes in points
_FALLBACK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei")


@cache
def font_families() -> list[str]:
    """Matplotlib's own font, then any installed ones that add Chinese and Japanese."""
    from matplotlib.font_manager import fontManager

    installed = set(fontManager.get_font_names())
    return ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]


def styled() -> AbstractContextManager[None]:
    """A context in which matplotlib uses our settings, and reads no text as maths."""
    import matplotlib
    from cycler import cycler

    settings: dict[Any, Any] = {
        "text.parse_math": False,
        "text.usetex": False,
        "font.family": font_families(),
        "font.size": NORMAL,
        "xtick.labelsize": SMALL,
        "ytick.labelsize": SMALL,
        "axes.titlesize": NORMAL,
        "axes.axisbelow": True,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.prop_cycle": cycler(color=COLOURS),
        "legend.fontsize": SMALL,
        "legend.title_fontsize": SMALL,
        "legend.frameon": False,
        "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
        "svg.fonttype": "none",
        "savefig.dpi": 300,
    }
    return matplotlib.rc_context(settings)
