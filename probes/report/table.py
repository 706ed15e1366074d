"""The table of runs from which every section of a report is made."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from probes.core.errors import ProbesError
from probes.report.groups import Group, groups
from probes.report.options import Options
from probes.report.runs import Run, group_by, same_except
from probes.runs.results import PROBE

# An analysis may set these otherwise than the fit of its probe did.
_FREE_IN_ANALYSIS = ("model.revision", "model.start_token", "model.batch_tokens")


class RunTable(tuple[Run, ...]):
    """The runs that a report covers, and what several of its sections work out from them."""

    @property
    def options(self) -> Options:
        """What the user chose to show."""
        return self[0].options

    @cached_property
    def groups(self) -> list[Group]:
        """The fits, sorted into tables and rows."""
        return groups(self)

    @cached_property
    def analyses(self) -> dict[str, list[Run]]:
        """The runs of each kind of analysis."""
        analysed = (run for run in self if run.results.analysis)
        return group_by(analysed, lambda run: (run.results.analysis or {})["kind"])

    @cached_property
    def outdated(self) -> list[Run]:
        """The analyses of a probe that has since been trained again, with another outcome."""
        fits = group_by((run for run in self if run.is_fit), _same_fit)
        found = []
        for run in self:
            origin = run.results.origin
            if run.results.analysis and origin.probe:
                folders = [fit.folder for fit in fits.get(_same_fit(run), [])]
                names = _probe_names(folders or [Path(origin.run)])
                if names and origin.probe not in names:
                    found.append(run)
        return found


def same_probe(run: Run) -> tuple[str, str | None]:
    """A key shared by a series of fits and by their analyses, at any layer, rank and seed."""
    parts = ["model", "probe", "target", "recipe", "control"]
    return same_except(run, *_FREE_IN_ANALYSIS, among=parts), run.training_data


def _same_fit(run: Run) -> tuple[object, ...]:
    return same_probe(run), same_except(run, among=["layer", "rank", "seed"])


def _probe_names(folders: Sequence[Path]) -> set[str]:
    """The names of the probes that these folders hold now."""
    from probes.runs.saved_probe import SavedProbe  # needs torch, as the analyses do

    names = set()
    for folder in folders:
        try:
            names.add(SavedProbe.read(folder / PROBE).name)
        except ProbesError:  # it was moved or removed, which shows nothing
            continue
    return names
