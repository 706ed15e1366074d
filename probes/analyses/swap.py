"""Does the probe's subspace carry a cue forward to where the model needs it?"""

from collections.abc import Iterator, Sequence

import numpy as np

from probes.analyses import charts
from probes.analyses.charts import LABELS, cell, key_of, ordered
from probes.analyses.suite import EditingAnalysis, held_out, split_by
from probes.core.errors import ProbesError
from probes.data.stimuli.items import Item
from probes.data.stimuli.suites import Suite
from probes.metrics.combined import contrasts
from probes.models.edits import Edit
from probes.models.surprisal import Donor, Tokens
from probes.pipeline.evaluate import Evaluation
from probes.pipeline.outcome import Outcome
from probes.report.blocks import Chart, Section
from probes.report.claims import USED, Verdict, beats_controls
from probes.report.comparison import shown
from probes.report.contrasts import probe_table
from probes.report.runs import Run
from probes.report.table import RunTable
from probes.scoring.base import Scored

CONTROLS = ("random", "order")
SHIFTS = {name: f"{name}_shift" for name in ("full", "swapped", *CONTROLS)}
ABOUT = (
    "Two sentences differ in one cue, such as a comma, that makes a later region easier. At the "
    "words that they share before that region, the hard sentence takes the easy one's vectors "
    "within a subspace. The shift is the change in the region's surprisal, so a subspace that "
    "carries the cue gives a negative one. Swapping the whole vector shows how much there is to "
    "carry."
)


class Swap(EditingAnalysis):
    suite: str = "syntaxgym"

    def select(self, suite: Suite) -> Suite:
        kept = [item for item in suite.items if item.twins]
        needs = (
            "two conditions that differ in one region, with shared words before the critical one"
        )
        if not kept:
            raise ProbesError(
                f"analysis=swap needs items with {needs}, and these have none. Use "
                "analysis.suite=syntaxgym or agreement, or your own in SyntaxGym's format."
            )
        left_out = len(suite.items) - len(kept)
        note = f"{left_out:,} of {len(suite.items):,} items are left out: a swap needs {needs}."
        return Suite(kept, suite.notes + [note] * bool(left_out))

    def run(self, evaluation: Evaluation) -> Outcome:
        groups: dict[str, Sequence[Edit | None]] = {"intact": [None]}
        groups |= {"full": [Edit(None, self.dose)], **self.edits("swapped", self.dose)}
        edits, model, found = [edit for own in groups.values() for edit in own], self._model, []
        for items in self.chunks():
            bases, donors = zip(*map(self._twins, items), strict=True)
            scores = model.bits(bases, edits, self._trained.layer, donors)
            sources = model.bits([donor.tokens for donor in donors])
            found += [a.sum(1) - b.sum() for a, b in zip(scores, sources, strict=True)]
        # As in the item's own prediction, the margin is how much harder the base is.
        margins = split_by(np.array(found).T, groups)
        shifts = {name: np.array(margins[name]) - margins["intact"] for name in SHIFTS}
        split = held_out(evaluation)
        scored = Scored(len(self._suite.items), unit="item")
        metrics = {}
        for name, metric in SHIFTS.items():
            values = shifts[name] if name == "random" else shifts[name][0]
            metrics[name] = scored.metrics[metric] = self.metric(values)
            scored.breakdowns[f"{metric}_by_paradigm"] = self.breakdown(values, "paradigm")
        controls = {name: metrics[name] for name in CONTROLS}
        scored.metrics |= contrasts("shift", metrics["swapped"], controls)
        rows = [
            (name, own, {"shift": (own - margins["intact"][0]).tolist(), "draw": [draw] * len(own)})
            for name in groups
            for draw, own in enumerate(margins[name])
        ]
        layer = float(self._trained.layer)
        lines = {name: {layer: charts.point(scored.metrics[m])} for name, m in SHIFTS.items()}
        files = charts.run_figure(evaluation, "swap", lines, "layer", f"{split.name}/shift")
        return self.outcome(split.name, scored, files | {"scores/items.csv": self.items_csv(rows)})

    def _twins(self, item: Item) -> tuple[Tokens, Donor]:
        assert item.twins is not None
        critical = item.twins.critical
        texts = [item.conditions[name] for name in (item.twins.base, item.twins.source)]
        base, source = (self._model.tokenize(regions, [critical]) for regions in texts)

        def matched(region: int) -> list[tuple[int, int]]:
            """Its tokens in both texts, if they are the same: a first word may lack its space."""
            own, theirs = (
                [i for i, r in enumerate(t.regions) if r == region] for t in (base, source)
            )
            same = [base.ids[i] for i in own] == [source.ids[i] for i in theirs]
            return list(zip(own, theirs, strict=True)) if same else []

        shared = (region for region in range(critical) if texts[0][region] == texts[1][region])
        links = [link for region in shared for link in matched(region)]
        if not links or not matched(critical):
            raise ProbesError(
                f"{item.place}: the words that {item.twins.base} and {item.twins.source} share "
                "have other tokens in each. Put a shared word before the cue."
            )
        return base, Donor(source, links)

    @classmethod
    def verdicts(cls, seeds: Sequence[Run], table: RunTable) -> list[Verdict]:
        test = f"Shift in bits on {shown(seeds[0]['analysis.suite'])} from a swap, less"
        tests = {
            key_of(seeds[0], f"shift_vs_{name}"): f"{test} the {LABELS[name].lower()} control's"
            for name in CONTROLS
        }
        return beats_controls(seeds, USED, tests, sign=-1)

    @classmethod
    def sections(cls, runs: Sequence[Run]) -> list[Section]:
        columns = {metric: LABELS[name] for name, metric in SHIFTS.items()}
        by = {f"{metric}_by_paradigm": title for metric, title in columns.items()}
        columns |= {f"shift_vs_{name}": f"Probe less {LABELS[name].lower()}" for name in CONTROLS}
        caption = f"{charts.suites_of(runs)} Shifts in bits. "
        caption += charts.intervals_note(runs, "shift_vs_random")
        probes = [(s[0], [[cell(s, metric) for metric in columns]]) for s in ordered(runs)]
        table = probe_table("swap", caption, list(columns.values()), probes)
        curves = charts.sweep_charts(runs, "swap", "Shift (bits)", "shift", SHIFTS)
        detail = charts.breakdown_table(runs, "swap_by_paradigm", "Shifts in bits.", "shift", by)
        tests = charts.paradigm_table(runs, "swap_tests_by_paradigm", "shift", CONTROLS)
        return [
            Section("Swaps", [ABOUT, table, *(list(curves) or _at_each_layer(runs))]),
            Section("Swaps by paradigm", [detail, *tests], folded=True),
        ]


def _at_each_layer(runs: Sequence[Run]) -> Iterator[Chart]:
    """For runs that make no curve."""
    panels = {
        title: {n: charts.line_of({seeds[0]["layer"]: (seeds, m)}) for n, m in SHIFTS.items()}
        for title, seeds in charts.titled(ordered(runs)).items()
    }
    key = key_of(runs[0], "shift")
    return charts.line_charts("swap", "Shifts, with 95% intervals.", panels, "layer", key)
