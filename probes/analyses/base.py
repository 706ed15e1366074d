"""An analysis asks a question of a model or a saved probe, and shows the answer in the report."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from probes.core.parts import Part
from probes.pipeline.outcome import Outcome
from probes.report.blocks import Section
from probes.report.claims import Verdict
from probes.report.contrasts import scores_section
from probes.report.runs import Run
from probes.report.table import RunTable


class Analysis(Part):
    """The settings of an analysis, how it runs, and its part of the report.

    With `needs_probe`, its methods get an `Evaluation`: a saved probe, its model and its corpus.
    Otherwise they get a `Context`, which is sure to have only a model.
    """

    group = "analysis"
    needs_probe: ClassVar[bool] = True
    caption: ClassVar[str] = ""  # of its table
    columns: ClassVar[Mapping[str, str]] = {}  # each metric's heading; if empty, all are shown

    def check(self, context: Any, /) -> None:
        """Refuse a probe, a model or a dataset that does not suit, before any long work."""

    def prepare(self, context: Any) -> Self:
        """The analysis that will be run: itself once checked, or a copy with what it has loaded."""
        self.check(context)
        return self

    @abstractmethod
    def run(self, context: Any, /) -> Outcome:
        """Its scores for each split, with any files and figures."""

    @classmethod
    def sections(cls, runs: Sequence[Run]) -> list[Section]:
        """Its tables and figures, from all its runs under a report's folder."""
        return [scores_section(runs, cls.caption, cls.columns)]

    @classmethod
    def verdicts(cls, seeds: Sequence[Run], table: RunTable) -> list[Verdict]:
        """Its rows in the table of verdicts, from runs that differ only in a seed.

        `table` holds all the report's runs, for a claim that rests on other runs too.
        """
        return cls.rungs(seeds)

    @classmethod
    def rungs(cls, seeds: Sequence[Run]) -> list[Verdict]:
        """The same as `verdicts`, for a claim that needs no other run."""
        return []
