"""The claims that fits alone can support: decodable, and linear at low rank."""

from collections.abc import Sequence
from dataclasses import replace

from probes.metrics.combined import Difference, Seeds, Weighted
from probes.metrics.compare import compare
from probes.metrics.names import describe, display_name, headline_metrics
from probes.report.claims import DECODABLE, LOW_RANK, Gain, Verdict, closest, train_command
from probes.report.comparison import Series, applies, comparable_fits, merit
from probes.report.groups import same_scoring
from probes.report.runs import (
    Run,
    compare_seeds,
    group_by,
    mean_score,
    same_except,
    same_gold,
    seed_statistics,
)

HIGHEST_LOW_RANK = 64
KEPT_SHARE = 0.9


def tested_split(run: Run) -> str:
    """Test, or one of its treebanks if the user chose that. Without a test split, dev."""
    chosen = run.options.split or ""
    if chosen.startswith("test/") and chosen in run.splits:
        return chosen
    return "test" if "test" in run.splits else "dev"


def needs_word_order(run: Run, metric: str) -> bool:
    """Whether word order alone gives a score on this metric. It gives no tags or relations."""
    return metric in ("uuas", "nspr", "parseval_f1", "edge_f1") or run.kind("target") == "matrix"


def word_order_baseline(run: Run, runs: Sequence[Run], key: str) -> Run | None:
    """A run of control=linear with this metric on the same sentences, scored in the same way."""
    split = key.rpartition("/")[0]
    for other in runs:
        if not other.is_fit or other.kind("control") != "linear":
            continue
        is_alike = same_gold(other, run, split) and other["target"] == run["target"]
        is_alike = is_alike and other.results.conventions == run.results.conventions
        if is_alike and other.metric(key) is not None:
            return other
    return None


def word_order_command(run: Run) -> str:
    """The command that gives a run's word-order baseline."""
    has_edges = any(key.endswith("/uuas") for key in run.results.metrics)
    return train_command(run, probe="distance" if has_edges else run["probe"], control="linear")


class Decodability:
    """One series of fits, beside its baselines among all the runs.

    `has_rivals` is True if the series was itself picked, on dev, from several.
    """

    def __init__(self, series: Series, runs: Sequence[Run], has_rivals: bool = False) -> None:
        self.series = series
        self.metric = series.primary
        self.cells = series.cells()
        self.split = tested_split(series.runs[0])
        self.key = f"{self.split}/{self.metric}"
        self._was_chosen = has_rivals or len(self.cells) > 1
        scoring = same_scoring(series.runs[0])
        self._fits = [run for run in comparable_fits(runs) if same_scoring(run) == scoring]

    def decodable(self) -> Verdict:
        """At the layer and rank that are best on dev, of those that have their baselines."""
        candidates = list(self.cells.values())
        testable = [seeds for seeds in candidates if not self.lacking(seeds)]
        seeds = max(testable or candidates, key=self.series.dev_score)
        return at_cell(self.at(seeds), seeds)

    def at(self, seeds: Sequence[Run]) -> Verdict:
        """Whether one layer and rank beats every baseline of the same probe and rank."""
        if lacking := self.lacking(seeds):
            return Verdict(DECODABLE, None, lacking)
        gains = []
        for name, (baseline, metric) in self._baselines(seeds).items():
            found = compare_seeds(seeds, f"{self.split}/{metric}", baseline)
            if found is None:
                return Verdict(DECODABLE, None, f"Its scores cannot be paired with those of {name}")
            gains.append(Gain(f"{display_name(metric)} less that of {name}", metric, found))
        verdict = closest(DECODABLE, gains)
        if seeds[0]["layer"] == 0 and verdict.holds:
            test = f"Layer 0 is the model's input, and so itself a baseline. {verdict.test}"
            return replace(verdict, holds=False, test=test)
        return verdict

    def low_rank(self) -> Verdict:
        """Whether a low rank keeps most of a high rank's gain over the strongest baseline."""
        pairs = self._rank_pairs()
        if not pairs:
            best = self.series.best()[0]
            command = train_command(best, rank=f"{HIGHEST_LOW_RANK},{4 * HIGHEST_LOW_RANK}")
            needs = f"Needs a rank of {HIGHEST_LOW_RANK} or less, and one twice as high"
            return Verdict(LOW_RANK, None, f"{needs}: {command}")
        testable = [pair for pair in pairs if not all(map(self.lacking, pair))]
        low, high = max(testable or pairs, key=lambda pair: self.series.dev_score(pair[1]))
        ready = [seeds for seeds in (low, high) if not self.lacking(seeds)]
        if not ready:
            return Verdict(LOW_RANK, None, self.lacking(low))
        return at_cell(requiring(self._kept_gain(low, high, ready), self.at(ready[0])), low)

    def _kept_gain(self, low: list[Run], high: list[Run], ready: list[list[Run]]) -> Verdict:
        """Tests low - baseline > 0.9 (high - baseline), as low against a blend of the other two."""
        baselines = [
            (name, baseline)
            for seeds in ready
            for name, (baseline, metric) in self._baselines(seeds).items()
            if metric == self.metric
        ]
        name, baseline = max(
            baselines, key=lambda b: merit(self.metric, mean_score(b[1], self.key))
        )
        scores = [seed_statistics(seeds, self.key) for seeds in (low, high, baseline)]
        found = None
        if all(scores):
            ours, best, worst = (Seeds(*seeds) for seeds in scores)
            found = compare(ours, Weighted([best, worst], [KEPT_SHARE, 1 - KEPT_SHARE]))
        if found is None:
            return Verdict(LOW_RANK, None, f"Its scores cannot be paired with those of {name}")
        test = (
            f"{display_name(self.metric)} less what {KEPT_SHARE:.0%} of rank {high[0]['rank']}'s "
            f"gain over {name} would give"
        )
        whole_gain = Difference(best, worst).value() or 0
        if describe(self.metric).direction * whole_gain > 0:
            test += f" (it keeps {(Difference(ours, worst).value() or 0) / whole_gain:.0%})"
        return closest(LOW_RANK, [Gain(test, self.metric, found)])

    def _rank_pairs(self) -> list[tuple[list[Run], list[Run]]]:
        """At each layer, the highest low rank and the highest of all, if that is twice as high."""
        pairs = []
        for layer in dict.fromkeys(layer for layer, _ in self.cells):
            ranks = [rank for at, rank in self.cells if at == layer]
            low = [rank for rank in ranks if rank <= min(HIGHEST_LOW_RANK, ranks[-1] / 2)]
            if low:
                pairs.append((self.cells[layer, low[-1]], self.cells[layer, ranks[-1]]))
        return pairs

    def _baselines(self, seeds: Sequence[Run]) -> dict[str, tuple[list[Run], str]]:
        """By name: the seeds of each baseline at its best layer, and the metric to compare on."""
        run = seeds[0]
        found = {}
        metric = self._word_order_metric(run)
        linear = word_order_baseline(run, self._fits, f"{self.split}/{metric}") if metric else None
        if linear and metric:
            found["control=linear"] = [linear], metric
        alike = [other for other in self._fits if self._is_baseline_of(other, run)]
        for control, fits in group_by(alike, lambda other: other["control"]).items():
            # One that reads no model is repeated for each model of a sweep.
            once = {(fit["layer"], fit["seed"]): fit for fit in fits}
            name = "layer 0" if control == "none" else f"control={control}"
            found[name] = Series(list(once.values())).best(), self.metric
        return found

    def _is_baseline_of(self, other: Run, run: Run) -> bool:
        """A control with the same probe, rank and recipe; or the same model's own layer 0."""
        is_input = other["layer"] == 0 and run["layer"] != 0
        if not (other.is_baseline or is_input) or other.kind("control") == "linear":
            return False
        free = ["control", "layer", "seed", "precision", "model.batch_tokens"]
        if not applies(other, "model"):
            free.append("model")
        has_score = other.metric(self.key) is not None
        return has_score and same_except(other, *free) == same_except(run, *free)

    def _word_order_metric(self, run: Run) -> str | None:
        """The metric on which to compare it with word order, or None if that does not apply."""
        held = [m for m in headline_metrics() if run.metric(f"{self.split}/{m}") is not None]
        usual = [metric for metric in held if needs_word_order(run, metric)]
        if not usual:
            return None
        return self.metric if word_order_baseline(run, self._fits, self.key) else usual[0]

    def lacking(self, seeds: Sequence[Run]) -> str:
        """What a test of this layer and rank lacks, with the command that gives it."""
        run = seeds[0]
        if self.metric == "loss" or mean_score(seeds, self.key) is None:
            return "This probe has no score to compare with a baseline's"
        digests = run.results.data.digests
        if self._was_chosen and digests.get(self.split) == digests.get("dev"):
            command = train_command(run, **{"dataset.test": "FILE"})
            return f"Needs a test split, since dev chose among layers, ranks or probes: {command}"
        if run.kind("model") == "hdf5":
            return "Needs control=random_init, which stored vectors cannot give. Probe the model"
        baselines = self._baselines(seeds).values()
        present = {baseline[0].kind("control") for baseline, _ in baselines}
        commands = {}
        if "linear" not in present and self._word_order_metric(run):
            commands["linear"] = word_order_command(run)
        if "random_init" not in present:
            commands["random_init"] = train_command(run, control="random_init")
        if not commands:
            return ""
        return f"Needs {' and '.join(commands)}: {'; '.join(commands.values())}"


def requiring(verdict: Verdict, decodable: Verdict) -> Verdict:
    """The verdict on a claim that can hold only where the structure is decodable."""
    if verdict.holds is None or decodable.holds:
        return verdict
    if decodable.holds is None:
        test = f"{verdict.test}. Not shown to be decodable. {decodable.test}"
        return replace(verdict, holds=None, test=test)
    return replace(verdict, holds=False, test=f"Not decodable here. {verdict.test}")


def at_cell(verdict: Verdict, seeds: Sequence[Run]) -> Verdict:
    """The verdict, saying which layer and rank it is about, and how many seeds."""
    run = seeds[0]
    if run["layer"] is None:
        return verdict
    count = "1 seed" if len(seeds) == 1 else f"{len(seeds)} seeds"
    return replace(
        verdict, test=f"Layer {run['layer']}, rank {run['rank']}, {count}. {verdict.test}"
    )
