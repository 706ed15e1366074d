"""Gold against predicted dependency trees, distance heat maps, and the directions of edges."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from probes.data.examples import Examples
from probes.data.sentence import Sentence
from probes.data.targets.dependency import tree_metric
from probes.figures.style import COLOURS, MUTED, RIGHT, WRONG, new_figure, shorten
from probes.losses import gold_edges
from probes.methods.base import Probe
from probes.methods.offset import OffsetProbe

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SHOWN_WORDS = 40
SHOWN_TYPES = 10
EDGES_PER_TYPE = 150


@dataclass(frozen=True)
class Example:
    gold: Sentence
    predicted: Sentence
    keep: np.ndarray
    distances: np.ndarray | None
    depths: np.ndarray | None


def choose_examples(sentences: Sequence[Sentence], count: int = 3) -> list[int]:
    """The first sentences of about twelve words, whatever their scores."""
    readable = [i for i, sentence in enumerate(sentences) if 2 <= len(sentence) <= SHOWN_WORDS]
    return sorted(readable, key=lambda i: abs(len(sentences[i]) - 12))[:count]


def example_figures(examples: list[Example]) -> dict[str, Callable[[], "Figure"]]:
    drawings: dict[str, Callable[[], Figure]] = {}
    if examples and examples[0].distances is not None:
        drawings = {"trees": partial(trees, examples), "distances": partial(heat_maps, examples[0])}
    if examples and examples[0].depths is not None:
        drawings["depths"] = partial(depths, examples)
    return drawings


def trees(examples: list[Example]) -> "Figure":
    widest = max(_word_centres(example.gold)[-1] for example in examples)
    figure = new_figure(max(7, 0.085 * widest + 0.8), 2.5 * len(examples))
    figure.suptitle(
        "Gold tree above, predicted below (blue: right edge, orange: wrong, grey: not scored)",
        fontsize=10,
    )
    for axes, example in zip(
        figure.subplots(len(examples), squeeze=False)[:, 0], examples, strict=True
    ):
        centres, gold = _word_centres(example.gold), example.gold
        for centre, form in zip(centres, gold.words, strict=True):
            axes.text(centre, 0, shorten(form), ha="center", va="center")
        labelled = bool(set(example.predicted.relations) - {"dep", "root"})
        directed = labelled or example.depths is not None
        for word, head in enumerate(np.array(gold.heads) - 1):
            if head >= 0:
                colour = "#333333" if example.keep[word] else MUTED
                _arc(axes, centres, (head, word), 1, colour, gold.types[word], True)
        for word, head in enumerate(np.array(example.predicted.heads) - 1):
            if head >= 0:
                label = example.predicted.relations[word] if labelled else ""
                same = gold.heads[word] == head + 1 and label in ("", gold.types[word])
                right = same or (not directed and gold.heads[head] == word + 1)
                colour = MUTED if not example.keep[word] else RIGHT if right else WRONG
                _arc(axes, centres, (head, word), -1, colour, label, directed)
        reach = _arc_height(len(gold)) + 0.2
        axes.set(xlim=(0, widest + 4), ylim=(-reach, reach))
        axes.axis("off")
    return figure


def _word_centres(sentence: Sentence) -> np.ndarray:
    widths = np.array([max(len(shorten(word)), 4) + 2.5 for word in sentence.words])
    return np.asarray(widths.cumsum() - widths / 2)


def _arc_height(span: int) -> float:
    return float(0.1 + 0.55 * span**0.55)


def _arc(
    axes: "Axes",
    centres: np.ndarray,
    ends: tuple[int, int],
    side: int,
    colour: str,
    label: str,
    arrow: bool,
) -> None:
    start, end = centres[list(ends)]
    height, angles = _arc_height(abs(ends[0] - ends[1])), np.linspace(0, np.pi, 40)
    start += 0.5 * np.sign(end - start)
    x = (start + end) / 2 + (start - end) / 2 * np.cos(angles)
    axes.plot(x, side * (0.25 + (height - 0.25) * np.sin(angles)), color=colour, linewidth=1)
    if arrow:
        axes.plot(end, side * 0.27, "v" if side > 0 else "^", color=colour, markersize=3.5)
    if label:
        box = {"facecolor": "white", "edgecolor": "none", "pad": 0.4}
        place = ((start + end) / 2, side * height)
        axes.text(*place, shorten(label), ha="center", va="center", size=7, color=colour, bbox=box)


def heat_maps(example: Example) -> "Figure":
    assert example.distances is not None
    gold, _ = tree_metric([head - 1 for head in example.gold.heads])
    words = [shorten(word) for word in example.gold.words]
    figure = new_figure(9, 4.4)
    panels = figure.subplots(1, 2)
    top = max(gold.max(), example.distances.max())
    for axes, matrix, title in zip(
        panels, (gold, example.distances), ("Gold", "Predicted"), strict=True
    ):
        image = axes.imshow(matrix, cmap="viridis_r", vmin=0, vmax=top)
        _label_matrix(axes, words, title)
    figure.colorbar(image, ax=panels, label="tree distance", shrink=0.8)
    return figure


def depths(examples: list[Example]) -> "Figure":
    figure = new_figure(7, 2.2 * len(examples))
    for axes, example in zip(
        figure.subplots(len(examples), squeeze=False)[:, 0], examples, strict=True
    ):
        _, gold = tree_metric([head - 1 for head in example.gold.heads])
        axes.plot(gold, "o-", color="#333333", label="gold")
        axes.plot(example.depths, "s--", color=RIGHT, label="predicted")
        words = [shorten(word) for word in example.gold.words]
        axes.set_xticks(range(len(gold)), words, rotation=35, ha="right")
        axes.set_ylabel("depth")
        axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def edge_pca(probe: Probe, examples: Examples) -> "Figure":
    names, _, projected = _edges_by_type(probe, examples)
    figure = new_figure(6.5, 5)
    axes = figure.subplots()
    axes.set(title="Gold edges after the probe", xlabel="component 1", ylabel="component 2")
    if not names:
        return figure
    everything = np.concatenate(projected)
    centre = everything.mean(0)
    components = np.linalg.eigh((everything - centre).T @ (everything - centre))[1][:, :-3:-1]
    for name, edges, colour in zip(names, projected, COLOURS, strict=False):
        plane = np.pad((edges - centre) @ components, ((0, 0), (0, 2 - components.shape[1])))
        axes.scatter(
            plane[:, 0],
            plane[:, 1],
            s=7,
            color=colour,
            alpha=0.6,
            linewidths=0,
            label=shorten(name),
        )
    figure.legend(loc="outside right center", markerscale=2.5)
    return figure


def type_cosines(probe: Probe, examples: Examples) -> "Figure":
    names, *spaces = _edges_by_type(probe, examples)
    figure = new_figure(9, 4.4)
    if not names:
        return figure
    panels = figure.subplots(1, 2)
    for axes, groups, title in zip(panels, spaces, ("Before the probe", "After"), strict=True):
        units = [g / np.maximum(np.linalg.norm(g, axis=1, keepdims=True), 1e-30) for g in groups]
        sums, sizes = np.array([g.sum(0) for g in units]), np.array([len(g) for g in units])
        # An edge's cosine with itself is left out.
        pairs = np.outer(sizes, sizes) - np.diag(sizes)
        cosines = (sums @ sums.T - np.diag(sizes)) / np.where(pairs > 0, pairs, np.nan)
        image = axes.imshow(cosines, cmap="RdBu_r", vmin=-1, vmax=1)
        _label_matrix(axes, [shorten(name) for name in names], title)
    figure.colorbar(image, ax=panels, label="mean cosine between edges", shrink=0.8)
    return figure


def _label_matrix(axes: "Axes", labels: list[str], title: str) -> None:
    axes.set_xticks(range(len(labels)), labels, rotation=90)
    axes.set_yticks(range(len(labels)), labels)
    axes.set_title(title)


@torch.no_grad()
def _edges_by_type(
    probe: Probe, examples: Examples
) -> tuple[list[str], list[np.ndarray], list[np.ndarray]]:
    """The commonest types, with a sample of each one's edges before and after the projection."""
    chosen = np.random.default_rng(0).permutation(len(examples.split.sentences))[:400]
    batches = [examples.batch(chosen[i : i + 1]) for i in range(len(chosen))]
    edges, types = map(
        torch.cat, zip(*(gold_edges(b.vectors, b.gold) for b in batches), strict=True)
    )
    known = probe.blueprint.labels["relations"]
    common = [
        t
        for t in types.bincount().argsort(descending=True, stable=True).tolist()
        if known[t] != "punct"
    ]
    common = [t for t in common if (types == t).any()][:SHOWN_TYPES]
    groups = [edges[types == t][:EDGES_PER_TYPE] for t in common]
    if isinstance(probe, OffsetProbe):
        dependents = torch.cat([b.vectors[b.gold["types"] > 0] for b in batches])
        starts = (dependents[types == t][:EDGES_PER_TYPE] for t in common)
        after = [probe.edges(s + group, s) for s, group in zip(starts, groups, strict=True)]
    else:
        after = [probe.predict(group[:, None])["points"][:, 0] for group in groups]
    return [known[t] for t in common], [g.numpy() for g in groups], [g.numpy() for g in after]
