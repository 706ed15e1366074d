"""Does the model prefer the grammatical sentence, and more so where the probe finds the edge?"""

from collections.abc import Sequence

import numpy as np

from probes.analyses.charts import (
    breakdown_table,
    cell,
    intervals_note,
    key_of,
    ordered,
    suites_of,
    titled,
)
from probes.analyses.suite import SuiteAnalysis
from probes.core.parts import Positive
from probes.data.sentence import Split
from probes.metrics.items import number_paradigms
from probes.metrics.statistic import Statistic
from probes.models.surprisal import INTACT
from probes.pipeline.context import Context
from probes.pipeline.evaluate import Evaluation
from probes.pipeline.outcome import Outcome
from probes.report import plot
from probes.report.blocks import Chart, Section
from probes.report.comparison import shown
from probes.report.contrasts import probe_table
from probes.report.runs import Estimate, Run, group_by, same_except
from probes.scoring.base import Scored
from probes.scoring.dependency import DependencyScorer

ABOUT = (
    "A pair is right if the good sentence has the lower surprisal, and a SyntaxGym item if all its "
    "predictions hold. Masked models give pseudo-log-likelihoods, so their losses cannot be set "
    "beside a causal model's. None of this depends on the probe."
)
LINK = (
    "Accuracy on the items whose subject-verb edge the probe finds and misses. The gain compares "
    "the two among items with as many attractors, since attractors make both tasks harder."
)
_COLUMNS = {"pair_acc": "Accuracy", "pair_margin": "Margin (bits)", "nll": "Loss (nats a token)"}
_LINK_COLUMNS = {
    "edge_acc": "Edges found",
    "pair_acc_if_found": "Accuracy if found",
    "pair_acc_if_missed": "Accuracy if missed",
    "pair_acc_gain": "Gain",
}
_KEY, _BY, _MOST_STRATA = "pair_acc_by_phenomenon", "Accuracy by phenomenon.", 40

Strata = dict[str, dict[str, float]]


class Behaviour(SuiteAnalysis):
    """Scores a suite with the intact model. A corpus adds its loss, and a probe its edges."""

    nll_limit: Positive | None = 500

    def run(self, context: Context) -> Outcome:
        """Score the suite, and the corpus if there is one."""
        found = self._edges_found(context) if isinstance(context, Evaluation) else None
        split = context.held_out
        scored = Scored(len(self._suite.items), unit="item")
        if split:
            scored = Scored(len(split.sentences))
            (scored.metrics["nll"],) = self.nll(split, self.nll_limit, INTACT, scored)
        margins = self.margins()
        self.add_pair_scores(scored, "", margins[0])
        if found is not None:
            right, paradigms = margins[0] > 0, [item.paradigm for item in self._suite.items]
            scored.metrics |= {
                "edge_acc": self.metric(found),
                "pair_acc_if_found": self.metric(np.where(found, right, np.nan)),
                "pair_acc_if_missed": self.metric(np.where(found, np.nan, right)),
                "pair_acc_gain": Gain(right, found, paradigms),
            }
            scored.breakdowns["edge_acc_by_paradigm"] = self.breakdown(found, "paradigm")
        own = {f"Items of {shown(self.suite)}": scored.breakdowns[_KEY].by_stratum()}
        scored.figures["behaviour"] = _chart(context.split_name, own, [plot.solid(0, 0)]).draw
        more = {} if found is None else {"found": found.tolist()}
        files: dict[str, str | bytes] = {
            "scores/items.csv": self.items_csv([("intact", margins[0], more)])
        }
        return self.outcome(context.split_name, scored, files)

    def _edges_found(self, evaluation: Evaluation) -> np.ndarray | None:
        """For items with gold trees, whether the probe's tree has the critical edge, (items,)."""
        items = self._suite.items
        trees = [item.tree for item in items if item.tree]
        if not trees:
            return None
        found = {}
        is_dependency = evaluation.experiment.target.kind == "dependency"
        if is_dependency and isinstance(evaluation.scorer, DependencyScorer):
            (examples,) = evaluation.examples(Split("items", trees))
            evaluation.setup.encoder.release()
            found = evaluation.setup.scorer(evaluation.probe, "upos").score(examples).edges_found
        if not found:
            note = "This probe gives no dependency edges, so they are not linked to behaviour."
            evaluation.notes.append(note)
            return None
        return np.array([int(found[index][item.critical_word]) for index, item in enumerate(items)])

    @classmethod
    def sections(cls, runs: Sequence[Run]) -> list[Section]:
        """Each model's accuracy, overall and by phenomenon, and the link to each probe's edges."""
        probe = ("probe", "recipe", "layer", "rank", "seed", "decoder")
        alike = group_by(runs, lambda run: same_except(run, *probe)).values()
        # The model behaves the same whichever probe led to it.
        models = [own[0].with_names(probe="any", layer="any") for own in alike]
        rows = [(run, [[cell([run], metric) for metric in _COLUMNS]]) for run in models]
        caption = f"{suites_of(runs)} {intervals_note(runs, 'pair_acc')} The loss is on the corpus."
        strata = {
            title: run.results.breakdowns[key_of(run, _KEY)]
            for title, (run,) in titled([[run] for run in models], probe).items()
        }
        blocks = [
            probe_table("behaviour", caption, list(_COLUMNS.values()), rows, probe),
            breakdown_table(models, "behaviour_by_phenomenon", _BY, "pair_acc", {_KEY: "Accuracy"}),
        ]
        looks = [plot.look_of(run, index) for index, run in enumerate(models[: len(strata)])]
        chart = _chart(runs[0].splits[0], strata, looks)
        if linked := [run for run in runs if key_of(run, "edge_acc") in run.results.metrics]:
            rows = [
                (s[0], [[cell(s, metric) for metric in _LINK_COLUMNS]]) for s in ordered(linked)
            ]
            blocks.append(probe_table("behaviour_link", LINK, list(_LINK_COLUMNS.values()), rows))
        return [Section("Behaviour", [ABOUT, *blocks[:2], chart, *blocks[2:]])]


class Gain(Statistic):
    """Accuracy where the edge is found less where it is missed, within strata (Mantel-Haenszel)."""

    own_unit = "item"

    def __init__(self, right: np.ndarray, found: np.ndarray, strata: Sequence[str]) -> None:
        self.documents = number_paradigms(strata)
        self.units, members = len(right), np.equal.outer(strata, sorted(set(strata)))
        sides = found == 1, found == 0
        self.cells = [members & kept[:, None] for side in sides for kept in (side, side & right)]

    def values(self, weights: np.ndarray) -> np.ndarray:
        found, found_right, missed, missed_right = (weights @ cells for cells in self.cells)
        size = np.maximum(found + missed, 1)
        with np.errstate(invalid="ignore"):
            excess = (found_right * missed - missed_right * found) / size
            return np.asarray(excess.sum(1) / (found * missed / size).sum(1))


def _chart(split: str, strata: dict[str, Strata], looks: Sequence[plot.Look]) -> Chart:
    """Accuracy by run, and then by phenomenon."""
    counts = {name: each["count"] for own in strata.values() for name, each in own.items()}
    kept = dict(list(counts.items())[:_MOST_STRATA])
    lines = [
        plot.Line(
            title, {k: Estimate(own[k]["score"], None, None, 1) for k in kept if k in own}, look
        )
        for (title, own), look in zip(strata.items(), looks, strict=True)
    ]
    cut = f"The first {len(kept)} of {len(counts)} phenomena." if kept != counts else ""
    axis = plot.Axis("phenomenon", counts=kept, ordered=False)
    return plot.chart("behaviour", _BY, axis, [plot.Panel(f"{split}/pair_acc", lines)], cut)
