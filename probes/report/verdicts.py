"""For each model and probe, the claims that its runs support, from the weakest to the strongest."""

from collections.abc import Iterator, Sequence

from probes.core.errors import ProbesError
from probes.core.kinds import find, refuse_enclosed_code
from probes.report.blocks import Cell, Section, Table
from probes.report.claims import (
    ALIGNED,
    DECODABLE,
    LOW_RANK,
    USED,
    Verdict,
    evaluate_command,
    train_command,
)
from probes.report.comparison import Series, shown
from probes.report.decodable import Decodability, at_cell, requiring
from probes.report.groups import Group
from probes.report.runs import SEEDS, Run, experiments, group_by, same_except
from probes.report.table import RunTable, same_probe

ABOUT = (
    '"Yes" needs a 95% interval that clears every control; the figure is that of the closest one. '
    "Intervals cover the documents or paradigms, the random draws, and the seeds if there are "
    'several. "No evidence" is not evidence of absence. Of several layers or ranks, the one whose '
    "probe is best on dev is tested, and not the one with the largest effect. To test a claim that "
    'is "not tested", run its command with the other settings of that fit, and with a '
    "hydra.run.dir inside this folder."
)
_WORDS = {True: "yes", False: "no evidence", None: "not tested"}
_ANALYSIS_OF = {USED: "erase", ALIGNED: "basis"}  # to suggest where there is none
_MOST_UNFOLDED = 4


def verdicts_sections(table: RunTable) -> list[Section]:
    """The table of verdicts, with a block of rows for each model and probe."""
    analysed = [run for runs in table.analyses.values() for run in runs]
    with_claims = [run for run in analysed if _ask_analysis([run], table)]
    waiting = group_by(with_claims, same_probe)
    blocks: list[tuple[str, list[Verdict]]] = []
    for group in table.groups:
        for series, has_rivals in _judged_series(group, set(waiting)):
            fits = Decodability(series, table, has_rivals)
            analyses = waiting.pop(same_probe(series.runs[0]), [])
            verdicts = _from_fits(fits) + _from_analyses(analyses, fits, table)
            blocks.append((_title(series, group, table), verdicts + _untested(series, verdicts)))
    for analyses in waiting.values():  # whose fits lie elsewhere
        run = analyses[0]
        title = shown(run["model"]) + (f", {run['probe']}" if run.results.has_probe else "")
        blocks.append((title, _from_analyses(analyses, None, table)))
    if not blocks:
        return []

    rows: list[list[str | Cell]] = []
    starts = []
    for title, verdicts in blocks:
        starts.append(len(rows))
        for index, verdict in enumerate(_in_order(verdicts)):
            words = [verdict.claim, _WORDS[verdict.holds], verdict.test]
            rows.append([title if index == 0 else "", *words, verdict.figure])
    header = ["Model and probe", "Claim", "Verdict", "Test", "Figure"]
    verdict_table = Table("ladder", "The verdicts, with 95% intervals.", header, rows, 4, starts)
    warnings = [
        f"{run.folder.name} analysed a probe that has since been replaced. Run it again."
        for run in table.outdated
    ]
    folded = len(blocks) > _MOST_UNFOLDED and not with_claims
    return [Section("What the evidence supports", [ABOUT, verdict_table], warnings, folded)]


def _judged_series(group: Group, analysed: set[object]) -> Iterator[tuple[Series, bool]]:
    """For each model, its analysed series, or else its best on dev; and whether dev chose it."""
    real = [series for series in group.series if not series.is_baseline]
    for model in dict.fromkeys(series.runs[0]["model"] for series in real):
        of_model = [series for series in real if series.runs[0]["model"] == model]
        with_analyses = [series for series in of_model if same_probe(series.runs[0]) in analysed]
        for series in with_analyses:
            yield series, False
        if not with_analyses:
            alike = [series for series in of_model if series.primary == of_model[0].primary]
            yield max(alike, key=lambda series: series.dev_score(series.best())), len(alike) > 1


def _title(series: Series, group: Group, table: RunTable) -> str:
    run = series.runs[0]
    parts = [shown(run["model"]), run["probe"], *series.parts]
    if len(table.groups) > 1 or group.footnote:
        parts.append(group.title)
    return ", ".join(dict.fromkeys(parts))


def _in_order(verdicts: Sequence[Verdict]) -> list[Verdict]:
    claims = [DECODABLE, LOW_RANK, USED, ALIGNED, *(verdict.claim for verdict in verdicts)]
    return sorted(verdicts, key=lambda verdict: claims.index(verdict.claim))


def _from_fits(fits: Decodability) -> list[Verdict]:
    try:
        return [fits.decodable(), fits.low_rank()]
    except ProbesError as error:  # a file of scores is lost
        return [Verdict(claim, None, str(error)) for claim in (DECODABLE, LOW_RANK)]


def _untested(series: Series, verdicts: Sequence[Verdict]) -> list[Verdict]:
    """A row for each claim that no analysis has spoken on."""
    judged = {verdict.claim for verdict in verdicts}
    return [
        Verdict(claim, None, evaluate_command(series.best()[0], analysis))
        for claim, analysis in _ANALYSIS_OF.items()
        if claim not in judged
    ]


def _from_analyses(
    runs: Sequence[Run], fits: Decodability | None, table: RunTable
) -> list[Verdict]:
    """Each test at the layer and rank whose probe is best on dev; without fits, at every one."""

    def same_test(run: Run) -> str:
        return same_except(run, *SEEDS, among=["analysis", "model.start_token", "dataset"])

    verdicts = []
    for alike in group_by(runs, same_test).values():
        current = [run for run in alike if run not in table.outdated]
        cells = experiments(current or alike, *SEEDS)
        if fits:
            cells = [max(cells, key=lambda seeds: _preference(seeds[0], fits))]
        for seeds in cells:
            for verdict in _ask_analysis(seeds, table):
                verdicts.append(at_cell(_checked(verdict, seeds[0], fits, table), seeds))
    return verdicts


def _preference(run: Run, fits: Decodability) -> tuple[bool, float]:
    """A layer and rank that has its baselines comes first, and then the best on dev."""
    seeds = fits.cells.get((run["layer"], run["rank"]))
    if not seeds:
        return False, float("-inf")
    return not fits.lacking(seeds), fits.series.dev_score(seeds)


def _checked(verdict: Verdict, run: Run, fits: Decodability | None, table: RunTable) -> Verdict:
    """An analysis's verdict, held to what it needs of the probe."""
    if run in table.outdated:
        command = evaluate_command(run, run["analysis"])
        return Verdict(verdict.claim, None, f"Its probe has since been replaced: {command}")
    needs_decodable = verdict.needs_decodable or verdict.claim in (USED, ALIGNED)
    if not needs_decodable or not run.results.has_probe:
        return verdict
    seeds = fits.cells.get((run["layer"], run["rank"])) if fits else None
    if not fits or not seeds:
        command = train_command(run, control="none,linear,random_init")
        return requiring(verdict, Verdict(DECODABLE, None, f"Needs its fit here too: {command}"))
    try:
        return requiring(verdict, fits.at(seeds))
    except ProbesError as error:  # a file of scores is lost
        return Verdict(verdict.claim, None, str(error))


def _ask_analysis(seeds: Sequence[Run], table: RunTable) -> list[Verdict]:
    kind = (seeds[0].results.analysis or {})["kind"]
    try:
        refuse_enclosed_code(kind, seeds[0].folder)
        return list(find("analysis", kind).verdicts(seeds, table))
    except ProbesError:  # the analysis's own section says why
        return []
