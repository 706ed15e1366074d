"""What the analyses of phrases share: where a probe puts words, and a figure of conditions."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from probes.core.errors import ProbesError
from probes.data.sentence import Split
from probes.data.spans import Occurrence
from probes.data.store.vectors import input_scaling
from probes.figures.style import COLOURS, new_figure
from probes.methods.distance import DistanceProbe
from probes.metrics.compare import interval
from probes.metrics.statistic import Tally
from probes.pipeline.evaluate import Evaluation

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_BLOCK_ROWS = 4096


def require_tree_geometry(evaluation: Evaluation, analysis: str) -> None:
    experiment = evaluation.experiment
    suits = isinstance(evaluation.probe, DistanceProbe) and "depths" in experiment.target.offers
    if not suits or experiment.control.own_gold:
        raise ProbesError(
            f"analysis={analysis} needs the points of words in real trees, which this run does not "
            "give. Use a run of probe=euclidean or poincare with target=constituency or dependency."
        )


class Space:
    """The saved probe in float64, and a twin whose B is random."""

    def __init__(self, evaluation: Evaluation, seed: int) -> None:
        probe = copy.deepcopy(evaluation.probe).double()
        assert isinstance(probe, DistanceProbe)
        self.setup, self.probe, self.geometry = evaluation.setup, probe, probe.geometry
        self.bracketed = "brackets" in evaluation.experiment.target.offers
        self.seed = seed

    def positions(self, split: Split, probe: DistanceProbe | None = None) -> Tensor:
        """(words, rank), in the order of the split."""
        (vectors,) = self.setup.vectors([split])
        blocks = torch.arange(split.words).split(_BLOCK_ROWS)
        return torch.cat(
            [(probe or self.probe).positions(vectors.take(b).double()) for b in blocks]
        )

    def untrained(self, split: Split) -> DistanceProbe:
        """A Gaussian B on standardised input, with points as far out as the trained B's.

        The size matters because a curved space is flat near the origin.
        """
        sample = self.setup.vectors([split])[0].sample().double()
        twin, generator = copy.deepcopy(self.probe), torch.Generator().manual_seed(self.seed)
        weight = twin.projection.weight.normal_(generator=generator)
        scaling = input_scaling(sample, "standardise")
        assert scaling is not None
        weight *= scaling
        weight *= self.probe.projection(sample).norm() / twin.projection(sample).norm()
        return twin


def rows(split: Split, phrase: Occurrence) -> np.ndarray:
    """The rows of a phrase's words among the split's."""
    return np.asarray(split.starts[phrase.sentence] + np.arange(phrase.start, phrase.end))


def conditions(
    splits: Mapping[str, Mapping[str, object]], names: Mapping[str, str], label: str
) -> "Figure":
    """A panel for each split and a row for each metric in `names`, with a dot for each phrase."""
    figure = new_figure(4.5 + 2 * len(splits), 1.5 + 0.55 * len(names))
    figure.suptitle(
        f"{label[0].upper()}{label[1:]}\nDots: phrases. Black: mean and 95% interval", size=9
    )
    panels = figure.subplots(1, len(splits), sharex=True, sharey=True, squeeze=False)[0]
    random = np.random.default_rng(0)
    for axes, (split, metrics) in zip(panels, splits.items(), strict=True):
        for row, (metric, colour) in enumerate(zip(names, COLOURS, strict=False)):
            tally = metrics[metric]
            assert isinstance(tally, Tally)
            values = [numerator / denominator for _, _, numerator, denominator in tally.records]
            heights = row + random.uniform(-0.25, 0.25, len(values))
            axes.scatter(values, heights, s=8, color=colour, alpha=0.45, linewidths=0)
            axes.plot(np.mean(values), row, "|", color="black", markersize=14, markeredgewidth=1.5)
            if bounds := interval(tally):
                axes.plot(bounds, (row, row), color="black", linewidth=2)
        axes.set_title(f"{split} ({len(values)} phrases)")
    panels[0].set_yticks(range(len(names)), list(names.values()))
    panels[0].set(xlim=(0, None), ylim=(len(names) - 0.5, -0.5))
    return figure
