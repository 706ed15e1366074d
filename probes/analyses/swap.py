"""Does the probe's subspace carry a cue forward to where the model needs it?"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from probes.analyses import charts
from probes.analyses.charts import LABELS, cell, key_of, ordered
from probes.analyses.editing import CONTROLS, EditingAnalysis, members, regrouped
from probes.core.errors import ProbesError
from probes.data.stimuli.items import Item
from probes.data.stimuli.suites import Suite
from probes.metrics.combined import contrasts
from probes.models.rows import Donor
from probes.models.subspace import Subspace, moved
from probes.models.surprisal import Condition, Interchange
from probes.models.tokens import Tokens
from probes.pipeline.evaluate import Evaluation
from probes.pipeline.outcome import Outcome
from probes.report import plot
from probes.report.blocks import Chart, Section
from probes.report.claims import USED, Verdict, beats_controls
from probes.report.comparison import shown
from probes.report.contrasts import probe_table
from probes.report.runs import Estimate, Run, estimate
from probes.report.table import RunTable
from probes.scoring.base import Scored

SHIFTS = {name: f"{name}_shift" for name in ("full", "swapped", *CONTROLS)}
ABOUT = (
    "Two sentences differ in one cue, such as a comma, that makes a later region easier. At the "
    "words that they share before that region, the hard sentence takes the easy one's vectors "
    "within a subspace. The shift is the change in the region's surprisal, so a subspace that "
    "carries the cue gives a negative one. Swapping the whole vector shows how much there is to "
    "carry."
)


class Swap(EditingAnalysis):
    """Gives a sentence its minimal twin's vectors within a subspace, and scores a later region."""

    takes_classifiers = True

    suite: str = "syntaxgym"

    def select(self, suite: Suite) -> Suite:
        """The items that have twin conditions. The rest are counted in a note."""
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
        """Score each item's critical region: intact, and with each subspace swapped."""
        conditions: dict[str, list[Condition]] = {"intact": [()], "full": [self._swapping(None)]}
        for name, group in self.subspaces("swapped").items():
            conditions[name] = [self._swapping(subspace) for subspace in group]
        margins = regrouped(self._twin_margins(members(conditions)), conditions)

        scored = Scored(len(self._suite.items), unit="item")
        scores = {}
        for name, metric in SHIFTS.items():
            shifts = margins[name] - margins["intact"]
            values = shifts if name == "random" else shifts[0]
            scores[name] = scored.metrics[metric] = self.metric(values)
            scored.breakdowns[f"{metric}_by_paradigm"] = self.breakdown(values, "paradigm")
        controls = {name: scores[name] for name in CONTROLS}
        scored.metrics |= contrasts("shift", scores["swapped"], controls)
        return self.outcome(evaluation.split_name, scored, self._files(evaluation, scored, margins))

    def scored_texts(self, item: Item) -> list[str]:
        """The base and the source."""
        assert item.twins is not None
        return [item.twins.base, item.twins.source]

    def _swapping(self, subspace: Subspace | None) -> Condition:
        """h + dose G B (h_source - h). With no subspace, the whole vector is swapped."""
        return [Interchange(self._trained.site, partial(moved, subspace=subspace, dose=self.dose))]

    def _twin_margins(self, conditions: Sequence[Condition]) -> np.ndarray:
        """By how many bits the base's critical region is harder, (conditions, items)."""
        found = []
        for items in self.chunks():
            bases, donors = zip(*map(self._twins, items), strict=True)
            edited = self._model.bits(bases, conditions, donors)
            sources = self._model.bits([donor.tokens for donor in donors])
            found += [base.sum(1) - easy.sum() for base, easy in zip(edited, sources, strict=True)]
        return np.array(found).T

    def _files(
        self, evaluation: Evaluation, scored: Scored, margins: dict[str, np.ndarray]
    ) -> dict[str, str | bytes]:
        """The table of items. The chart of shifts is added to `scored`."""
        rows = []
        for name, of_condition in margins.items():
            for draw, of_draw in enumerate(of_condition):
                shifts = (of_draw - margins["intact"][0]).tolist()
                rows.append((name, of_draw, {"shift": shifts, "draw": [draw] * len(shifts)}))
        shifts_found = {name: charts.point(scored.metrics[m]) for name, m in SHIFTS.items()}
        line = _line("", shifts_found, plot.solid(0, 0))
        scored.figures["swap"] = _chart(f"{evaluation.split_name}/shift", [line]).draw
        return {"scores/items.csv": self.items_csv(rows)}

    def _twins(self, item: Item) -> tuple[Tokens, Donor]:
        """The base, and the source with the tokens that they share before the critical region."""
        assert item.twins is not None
        critical = item.twins.critical
        names = (item.twins.base, item.twins.source)
        texts = [item.conditions[name] for name in names]
        base, source = (self.tokenize(item, name, [critical]) for name in names)

        def matched(region: int) -> list[tuple[int, int]]:
            """Its tokens in both texts, if they are the same: a first word may lack its space."""
            in_base = [index for index, home in enumerate(base.regions) if home == region]
            in_source = [index for index, home in enumerate(source.regions) if home == region]
            same = [base.ids[i] for i in in_base] == [source.ids[i] for i in in_source]
            return list(zip(in_base, in_source, strict=True)) if same else []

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
        """Whether the probe's subspace carries more of the cue than each control's."""
        test = f"Shift in bits on {shown(seeds[0]['analysis.suite'])} from a swap, less"
        tests = {
            key_of(seeds[0], f"shift_vs_{name}"): f"{test} the {LABELS[name].lower()} control's"
            for name in CONTROLS
        }
        return beats_controls(seeds, USED, tests, sign=-1)

    @classmethod
    def sections(cls, runs: Sequence[Run]) -> list[Section]:
        """The table of shifts, its charts, and the detail by paradigm."""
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
            Section("Swaps", [ABOUT, table, *(list(curves) or [_lone_runs_chart(runs)])]),
            Section("Swaps by paradigm", [detail, *tests], folded=True),
        ]


def _lone_runs_chart(runs: Sequence[Run]) -> Chart:
    """For runs that make no curve."""
    lines = []
    for index, (title, seeds) in enumerate(charts.titled(ordered(runs)).items()):
        shifts = {name: estimate(seeds, key_of(seeds[0], m)) for name, m in SHIFTS.items()}
        lines.append(_line(title, shifts, plot.look_of(seeds[0], index)))
    return _chart(key_of(runs[0], "shift"), lines)


def _line(title: str, shifts: Mapping[str, Estimate | None], look: plot.Look) -> plot.Line:
    return plot.Line(title, {LABELS[name]: found for name, found in shifts.items() if found}, look)


def _chart(key: str, lines: Sequence[plot.Line]) -> Chart:
    """A row for each subspace."""
    rows = dict.fromkeys((LABELS[name] for name in SHIFTS), 0)
    axis = plot.Axis("swapped", counts=rows, ordered=False)
    panel = plot.Panel(key, lines, extra=lambda axes: axes.axvline(0, color=plot.GREY, lw=0.6))
    return plot.chart("swap", "Shifts, with 95% intervals.", axis, [panel], "")
