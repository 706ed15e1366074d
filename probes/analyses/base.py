"""An analysis asks a saved probe a further question, and shows the answers in the report."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from probes.core.parts import Part
from probes.pipeline.evaluate import Evaluation
from probes.pipeline.outcome import Outcome
from probes.report.blocks import Section
from probes.report.claims import Verdict
from probes.report.contrasts import scores_section
from probes.report.runs import Run
from probes.report.table import RunTable


class Analysis(Part):
    group = "analysis"
    caption: ClassVar[str] = ""  # of its table
    columns: ClassVar[Mapping[str, str]] = {}  # each metric's heading; if empty, all are shown

    def check(self, evaluation: Evaluation) -> None:
        """Refuse a probe or a dataset that does not suit, before any long work."""

    @abstractmethod
    def run(self, evaluation: Evaluation) -> Outcome: ...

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
