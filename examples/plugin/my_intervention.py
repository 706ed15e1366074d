"""An intervention of your own: minimal pairs with some attention heads silenced. Needs no probe."""

import numpy as np
import torch

from probes.analyses.suite import SuiteAnalysis
from probes.core.parts import Natural, Positive
from probes.metrics.combined import contrasts
from probes.models.edits import Edit
from probes.models.sites import Site
from probes.pipeline.context import Context
from probes.pipeline.outcome import Outcome
from probes.scoring.base import Scored

COLUMNS = {
    "pair_margin": "Intact",
    "silenced_pair_margin": "Heads silenced",
    "random_pair_margin": "Random heads silenced",
    "pair_margin_vs_random": "Chosen less random",
}


class Silence(SuiteAnalysis):
    """Sets the output of the chosen heads to zero, and as a control that of as many random ones."""

    caption = "The margin of the good sentence, in bits."
    columns = COLUMNS
    needs_probe = False

    heads: tuple[tuple[Positive, Natural], ...]  # each is a layer and a head
    draws: Positive = 8

    def run(self, context: Context) -> Outcome:
        """Score the suite intact, without the chosen heads, and without each draw of others."""
        layers = self.language_model.network.layers
        every_head = [
            (layer, head)
            for layer in range(1, layers.last + 1)
            for head in range(layers.heads(layer))
        ]
        random = np.random.default_rng(0)
        draws = [
            random.choice(every_head, len(self.heads), replace=False).tolist()
            for _ in range(self.draws)
        ]
        conditions = [
            [Edit(Site(layer, "heads", head), torch.zeros_like) for layer, head in heads]
            for heads in ([], self.heads, *draws)
        ]
        margins = self.margins(conditions)  # (conditions, items)

        silenced = self.metric(margins[1])
        control = self.metric(margins[2:])
        scored = Scored(margins.shape[1], unit="item")
        scored.metrics["pair_margin"] = self.metric(margins[0])
        scored.metrics["silenced_pair_margin"] = silenced
        scored.metrics["random_pair_margin"] = control
        scored.metrics |= contrasts("pair_margin", silenced, {"random": control})
        return self.outcome(context.split_name, scored, {})
