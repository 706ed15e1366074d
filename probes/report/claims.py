"""The claims that a report judges, and what an analysis needs to give its verdict on one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import PurePath

from probes.metrics.compare import Comparison
from probes.metrics.names import describe
from probes.report.blocks import Cell, score_with_interval
from probes.report.runs import Run, estimate, mean_score

DECODABLE = "Decodable above the baselines"
LOW_RANK = "Linear at low rank"
USED = "Used by the model"
ALIGNED = "Aligned with its axes"

FEWEST_DRAWS = 3
FEWEST_ITEMS = 10

_NO_FIGURE = Cell("")


@dataclass(frozen=True)
class Verdict:
    """One row in the table of verdicts."""

    claim: str
    holds: bool | None  # "yes", "no evidence", or with None "not tested"
    test: str  # what the figure is; or if not tested, what is lacking and how to get it
    figure: Cell = _NO_FIGURE
    # If True, the report gives "yes" only where the probe's structure is decodable too.
    needs_decodable: bool = False


@dataclass(frozen=True)
class Gain:
    """A paired difference that a claim needs to be for the better."""

    test: str  # what was subtracted from what
    metric: str
    found: Comparison

    @property
    def margin(self) -> float:
        """How far the whole interval lies on the better side of 0."""
        return min(describe(self.metric).direction * end for end in self.found.interval)


def beats_controls(
    seeds: Sequence[Run], claim: str, tests: Mapping[str, str], sign: float = 1, note: str = ""
) -> list[Verdict]:
    """A verdict that holds if every difference in `tests`, times `sign`, is clearly above 0.

    `tests` maps a metric such as "test/shift_vs_random" to the words for it. The figure is that
    of the closest control, and `note` follows its words. The claim also needs a decodable
    structure, and is not tested on too few draws or items.
    """
    lacking = _lacking(seeds, tests)
    if lacking:
        return [Verdict(claim, None, lacking, needs_decodable=True)]
    judged = []
    for key, test in tests.items():
        found = estimate(seeds, key)
        if not found or not found.interval:
            reason = f"{key.rpartition('/')[2]} has no interval. Score it on more data"
            return [Verdict(claim, None, reason, needs_decodable=True)]
        margin = min(sign * end for end in found.interval)
        # A plugin may record the spread of its draws beside an interval that leaves them out.
        holds = margin > 0 and sign * found.mean > (mean_score(seeds, f"{key}_luck") or 0)
        words = f"{test} ({note})" if note else test
        verdict = Verdict(claim, holds, words, found.cell(key.rpartition("/")[2]), True)
        judged.append((holds, margin, verdict))
    return [min(judged, key=lambda entry: entry[:2])[2]]


def closest(claim: str, gains: Sequence[Gain]) -> Verdict:
    """A verdict that holds if every gain is clearly one. The figure is that of the closest."""
    gain = min(gains, key=lambda gain: gain.margin)
    figure = score_with_interval(gain.metric, gain.found.difference, gain.found.interval)
    return Verdict(claim, gain.margin > 0, gain.test, figure)


def train_command(run: Run, **changes: object) -> str:
    """The command for a fit like that of this run's probe, with `changes`."""
    names = run.results.run
    settings = {key: names[key] for key in ("model", "dataset", "probe", "layer", "rank")}
    settings["dataset"] = run.results.origin.dataset
    has_preset = resources.files("probes.conf").joinpath("model", f"{names['model']}.yaml")
    if run["model.name"] and not has_preset.is_file():
        settings = {"model.name": run["model.name"], **settings}
        del settings["model"]
    if limit := run.results.origin.settings.get("limit"):
        settings["dataset.limit"] = limit
    settings |= changes
    swept = " -m" if any("," in str(value) for value in changes.values()) else ""
    return f"python train.py{swept} " + " ".join(f"{k}={v}" for k, v in settings.items())


def evaluate_command(run: Run, analysis: str, *overrides: str) -> str:
    """The command that runs an analysis on this fit, or on the fit of this analysis."""
    if run.results.has_probe:
        fit = run.folder if run.is_fit else PurePath(run.results.origin.run)
        subject = f"run={fit.name}"
    else:
        subject = f"model={run.results.run['model']}"
    return " ".join(["python evaluate.py", subject, f"analysis={analysis}", *overrides])


def _lacking(seeds: Sequence[Run], tests: Mapping[str, str]) -> str:
    """What these runs lack for a verdict, and the command that would give it. Empty if nothing."""
    run = seeds[0]
    suite = [f"analysis.suite={run['analysis.suite']}"] if run["analysis.suite"] else []
    again = evaluate_command(run, run["analysis"], *suite)
    draws = run["analysis.draws"]
    if draws is not None and draws < FEWEST_DRAWS:
        return f"Needs {FEWEST_DRAWS} random draws or more, not {draws}: {again} analysis.draws=8"
    split = next(iter(tests)).rpartition("/")[0]
    items = run.results.counts.get(f"{split}/items")
    if items is not None and items < FEWEST_ITEMS:
        return f"Needs {FEWEST_ITEMS} items or more, not {items}: {again}"
    if draws is not None and any("sampled" not in r.results.model_fields_set for r in seeds):
        return f"An earlier version left draws and paradigms out of these intervals: {again}"
    return ""
