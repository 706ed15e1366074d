"""For each model, the claims that its runs support, from the weakest to the strongest."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from probes.core.errors import ProbesError
from probes.core.kinds import find, refuse_enclosed_code
from probes.metrics.bootstrap import compare, interval
from probes.metrics.combined import Mean
from probes.metrics.names import display_name
from probes.report.blocks import Cell, Section, Table, score_with_interval
from probes.report.comparison import Group, Series, applies, groups, shown
from probes.report.contrasts import headline_split, seed_groups
from probes.report.runs import Run, estimate, group_by, mean_score, seed_statistics

DECODABLE, LOW_RANK = "Decodable above the baselines", "Linear at low rank"
USED, ALIGNED = "Used by the model", "Aligned with its axes"
HIGHEST_LOW_RANK, KEPT_SHARE = 64, 0.9
ABOUT = (
    'Each claim has its own test. "Yes" needs a 95% interval that clears every control; the '
    'figure is that of the closest one. "No evidence" is not evidence of absence. Where several '
    "layers or ranks were tested, the ladder takes the one whose probe is best on dev, and not "
    "the one with the largest effect."
)


@dataclass(frozen=True)
class Rung:
    claim: str
    holds: bool
    test: str  # what the figure is
    figure: Cell


def beats_controls(
    seeds: Sequence[Run], claim: str, tests: dict[str, str], sign: float = 1
) -> list[Rung]:
    """A rung that holds if each paired difference in `tests`, times `sign`, is above 0.

    Where a run has `KEY_luck`, the difference must also be larger than that.
    """
    rungs = []
    for key, test in tests.items():
        if not (found := estimate(seeds, key)) or not found.interval:
            return []
        luck = mean_score(seeds, f"{key}_luck") or 0
        worst = min(sign * end for end in found.interval)
        if worst > 0 and sign * found.mean <= luck:
            test += ", within the spread of the random draws"
        holds = worst > 0 and sign * found.mean > luck
        rungs.append((holds, worst, Rung(claim, holds, test, found.cell(key.rpartition("/")[2]))))
    return [min(rungs, key=lambda entry: entry[:2])[2]]


def ladder_sections(runs: Sequence[Run]) -> list[Section]:
    analysed = group_by((run for run in runs if _rungs_of(run)([run])), _probe_key)
    has_analyses, found = bool(analysed), groups(runs)
    ladders: list[tuple[str, list[Rung]]] = []
    for group in found:
        real = [series for series in group.series if not series.is_baseline]
        for model in dict.fromkeys(series.runs[0]["model"] for series in real):
            own = [series for series in real if series.runs[0]["model"] == model]
            alike = [series for series in own if series.primary == own[0].primary]
            best = max(alike, key=lambda series: series.dev_score(series.best()))
            for series in [s for s in own if _probe_key(s.runs[0]) in analysed] or [best]:
                try:
                    rungs = _from_fits(group, series)
                except ProbesError:  # a score file is lost, which the paired tests say
                    rungs = []
                rungs += _from_analyses(analysed.pop(_probe_key(series.runs[0]), []), series)
                details = [shown(model), series.runs[0]["probe"], *series.name.split(", ")]
                if len(found) > 1 or group.footnote:
                    details.append(group.title)
                ladders.append((", ".join(dict.fromkeys(details)), rungs))
    for others in analysed.values():  # whose fits lie elsewhere
        title = f"{shown(others[0]['model'])}, {others[0]['probe']}"
        ladders.append((title, _from_analyses(others, None)))
    rows: list[list[str | Cell]] = []
    starts = []
    for title, rungs in ladders:
        starts.append(len(rows))
        rows += [[title if not i else "", *row] for i, row in enumerate(_rows(rungs))]
    header = ["Model and probe", "Claim", "Verdict", "Test", "Figure"]
    table = Table("ladder", "The ladder of claims, with 95% intervals.", header, rows, 4, starts)
    folded = len(ladders) > 4 and not has_analyses
    return [Section("What the evidence supports", [ABOUT, table], folded=folded)] if rows else []


def _rows(rungs: list[Rung]) -> Iterator[list[str | Cell]]:
    for claim in dict.fromkeys([DECODABLE, LOW_RANK, USED, ALIGNED, *(r.claim for r in rungs)]):
        own = [rung for rung in rungs if rung.claim == claim]
        for rung in own:
            yield [claim, "yes" if rung.holds else "no evidence", rung.test, rung.figure]
        if not own:
            yield [claim, "not tested", "", ""]


def _rungs_of(run: Run) -> Callable[[Sequence[Run]], list[Rung]]:
    try:
        kind = (run.results.analysis or {})["kind"]
        refuse_enclosed_code(kind, run.folder)
        return find("analysis", kind).rungs
    except (KeyError, ProbesError):  # the analysis's own section says why
        return lambda seeds: []


def _probe_key(run: Run) -> str:
    """The same for a series of fits and for their analyses."""
    own = ("model", "probe", "target", "recipe")
    free = ("model.revision", "model.start_token", "model.batch_tokens")
    kept = {k: v for k, v in run.settings.items() if k.split(".")[0] in own and k not in free}
    return json.dumps([kept, run.results.origin.digests.get("train")], sort_keys=True)


def _from_analyses(runs: Sequence[Run], series: Series | None) -> list[Rung]:
    """One layer and rank for each test. With no fits to choose by, all are shown."""

    def test(run: Run) -> str:
        analysis = {k: v for k, v in (run.results.analysis or {}).items() if k != "seed"}
        return json.dumps([analysis, run["model.start_token"], run["dataset"]])

    rungs = []
    for alike in group_by(runs, test).values():
        chosen = seed_groups(alike)
        if series:
            scores = {cell: series.dev_score(seeds) for cell, seeds in series.cells().items()}
            chosen = [max(chosen, key=lambda s: scores.get((s[0]["layer"], s[0]["rank"]), -np.inf))]
        for seeds in chosen:
            for rung in _rungs_of(seeds[0])(seeds):
                rungs.append(Rung(rung.claim, rung.holds, _at(seeds, rung.test), rung.figure))
    return rungs


def _at(seeds: Sequence[Run], test: str) -> str:
    return f"{test}; layer {seeds[0]['layer']}, rank {seeds[0]['rank']}"


def _from_fits(group: Group, series: Series) -> list[Rung]:
    metric, best = series.primary, series.best()
    key, rungs = f"{headline_split(best[0])}/{metric}", []
    if metric == "loss":
        return []
    own, gains = seed_statistics(best, key), []
    for rival in (s for s in group.series if s.is_baseline and _is_rival(s, series)):
        theirs = seed_statistics(rival.best(), key)
        if own and theirs and (gain := compare(own, theirs)):
            gains.append((gain, rival.runs[0]["control"]))
    if gains:
        gain, control = min(gains, key=lambda pair: pair[0].interval[0])
        test = _at(best, f"{display_name(metric)} less that of control={control}")
        figure = score_with_interval(metric, gain.difference, gain.interval)
        rungs.append(Rung(DECODABLE, gain.interval[0] > 0, test, figure))
    return rungs + _low_rank(series, key, all(rung.holds for rung in rungs))


def _is_rival(baseline: Series, series: Series) -> bool:
    theirs, own = baseline.runs[0], series.runs[0]
    same_model = theirs["model"] == own["model"] or not applies(theirs, "model")
    same_gold = theirs.results.data.digests == own.results.data.digests
    return same_model and same_gold and baseline.primary == series.primary


def _low_rank(series: Series, key: str, decodable: bool) -> list[Rung]:
    """The highest low rank against the highest of all, which must be at least twice that."""
    cells, pairs = series.cells(), []
    for layer in {layer for layer, _ in cells}:
        ranks = [rank for at, rank in cells if at == layer]
        if low := [rank for rank in ranks if rank <= min(HIGHEST_LOW_RANK, ranks[-1] / 2)]:
            pairs.append((cells[layer, low[-1]], cells[layer, ranks[-1]]))
    if not pairs:
        return []
    small, large = max(pairs, key=lambda pair: series.dev_score(pair[1]))
    top, bottom = seed_statistics(small, key), seed_statistics(large, key)
    if not (top and bottom and (bounds := interval(share := _Share(top, bottom)))):
        return []
    test = f"Share of {display_name(series.primary)} at rank {large[0]['rank']} that is kept"
    holds = decodable and bounds[0] >= KEPT_SHARE and (mean_score(large, key) or 0) > 0
    figure = score_with_interval("share", share.value(), bounds)
    return [Rung(LOW_RANK, holds, _at(small, f"{test} ({KEPT_SHARE} is needed)"), figure)]


class _Share(Mean):
    @property
    def documents(self) -> np.ndarray | None:  # type: ignore[override]
        return self.parts[0].documents

    def values(self, weights: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(Mean(self.parts).values(weights) / Mean(self.less).values(weights))
