"""Gold against predicted constituency trees."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from probes.data.sentence import Sentence
from probes.data.spans import Span, borders, branching_spans
from probes.decoders.constituency import chains
from probes.figures.style import MUTED, RIGHT, WRONG, new_figure, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Example = tuple[Sentence, Sentence, Sequence[bool]]  # gold, predicted, and the words that count


def trees(examples: Sequence[Example], labelled: bool) -> "Figure":
    """The gold tree stands on its words, and the predicted one hangs from them."""
    widths = [
        np.array([max(len(shorten(word)), 3) + 2.0 for word in gold.words]) for gold, *_ in examples
    ]
    reaches = [[max(_heights(tree).values()) + 1 for tree in each[:2]] for each in examples]
    heights, widest = [sum(reach) for reach in reaches], max(each.sum() for each in widths)
    figure = new_figure(max(7, 0.085 * widest + 0.8), 0.21 * sum(heights) + 1)
    figure.suptitle(
        "Gold tree above, predicted below (blue: span in both, orange: in one, grey: not scored)",
        fontsize=10,
    )
    panels = figure.subplots(len(examples), squeeze=False, height_ratios=heights)[:, 0]
    for axes, example, width, (above, below) in zip(panels, examples, widths, reaches, strict=True):
        (gold, predicted, keep), centres = example, width.cumsum() - width / 2
        for centre, word in zip(centres, gold.words, strict=True):
            axes.text(centre, 0, shorten(word), ha="center", va="center")
        _draw(axes, centres, gold, _colours(gold, predicted, keep), 1, True)
        _draw(axes, centres, predicted, _colours(predicted, gold, keep), -1, labelled)
        axes.set(xlim=(0, widest), ylim=(-below, above))
        axes.axis("off")
    return figure


def _heights(tree: Sentence) -> dict[Span, int]:
    heights = {(word, word + 1): 0 for word in range(len(tree))}
    for span, cuts in reversed(borders(branching_spans(tree)).items()):
        heights[span] = 1 + max(heights[child] for child in pairwise(cuts))
    return heights


def _colours(tree: Sentence, other: Sentence, keep: Sequence[bool]) -> dict[Span, str]:
    before = [0, *accumulate(map(int, keep))]
    theirs = {(before[start], before[end]) for start, end in branching_spans(other)}
    colours = {}
    for start, end in branching_spans(tree):
        colour = RIGHT if (before[start], before[end]) in theirs else WRONG
        colours[start, end] = colour if before[end] - before[start] > 1 else MUTED
    return colours


def _draw(
    axes: "Axes",
    centres: np.ndarray,
    tree: Sentence,
    colours: dict[Span, str],
    side: int,
    labelled: bool,
) -> None:
    heights, labels = _heights(tree), chains(tree)
    across = {(word, word + 1): centre for word, centre in enumerate(centres)}
    for span, cuts in reversed(borders(branching_spans(tree)).items()):
        children, level, colour = list(pairwise(cuts)), side * (heights[span] + 0.2), colours[span]
        places = [across[child] for child in children]
        feet = [side * (heights[child] + 0.2 if heights[child] else 0.5) for child in children]
        across[span] = (places[0] + places[-1]) / 2
        axes.vlines(places, feet, level, color=colour, linewidth=1)
        axes.hlines(level, places[0], places[-1], color=colour, linewidth=1)
        if labelled and labels[span]:
            box = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
            text, place = shorten("+".join(labels[span])), (across[span], level)
            axes.text(*place, text, ha="center", va="center", size=7, color=colour, bbox=box)
