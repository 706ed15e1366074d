"""Which rows of a table are tested against which, and which is significantly the best."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

from probes.core.errors import ProbesError
from probes.metrics.compare import ALPHA
from probes.metrics.names import display_name
from probes.report.blocks import Cell, Section, Table
from probes.report.comparison import Series, applies, merit, shown
from probes.report.contrasts import names, naming_keys
from probes.report.groups import Group
from probes.report.paired import METHOD, TEST_COLUMNS, Corrected, corrected
from probes.report.runs import (
    Run,
    compare_seeds,
    estimate,
    group_by,
    mean_score,
    same_except,
    same_gold,
    same_items,
    seed_statistics,
)
from probes.report.table import RunTable

MOST_ALL_PAIRS = 8  # with more probes than this, only the leader meets each of the others

Pair = tuple[int, int]  # rows of the table

_HOLM = (
    f"Holm p is corrected for all the rows of its metric, and a difference is bold if that is "
    f"under {ALPHA}; intervals are not corrected."
)
_READING = ("model", "analysis.precision")  # what a score on test items depends on
_ITEM_METRICS = ("pair_acc", "pair_margin")


class Column:
    """The rows of a group on one metric, each at its best layer and rank."""

    def __init__(self, group: Group, split: str, metric: str) -> None:
        self.group = group
        self.split = split
        self.metric = metric
        self.key = f"{split}/{metric}"
        self.warnings: list[str] = []
        best = enumerate(series.best() for series in group.series)
        self.seeds = {row: seeds for row, seeds in best if self.key in seeds[0].results.metrics}
        self._testable = {row for row in self.seeds if self._check(row)}
        self.scores = {row: estimate(seeds, self.key) for row, seeds in self.seeds.items()}
        merits = {row: merit(metric, score.mean) for row, score in self.scores.items() if score}
        self.leader = max(merits, key=merits.__getitem__, default=None)

    def usual_pairs(self) -> list[Pair]:
        """Probes against each other and their strongest baselines, and the leader against all."""
        probes = [row for row in self.seeds if not self.group.series[row].is_baseline]
        pairs = list(combinations(probes, 2)) if len(probes) <= MOST_ALL_PAIRS else []
        for row in probes:
            baselines = [other for other in self.seeds if self._is_baseline_of(other, row)]
            if baselines:
                pairs.append((row, max(baselines, key=self._dev_merit)))
        return pairs + [p for p in self.leader_pairs() if p not in pairs and p[::-1] not in pairs]

    def leader_pairs(self) -> list[Pair]:
        """The row with the best score against each of the others."""
        if self.leader is None:
            return []
        return [(self.leader, row) for row in self.seeds if row != self.leader]

    def test(self, pairs: Sequence[Pair]) -> dict[Pair, Corrected]:
        """One family of tests. A pair that cannot be tested is left out of it."""
        family = {}
        for first, second in pairs:
            if {first, second} <= self._testable and self._same_gold(first, second):
                family[first, second] = compare_seeds(
                    self.seeds[first], self.key, self.seeds[second]
                )
        return corrected(family)

    def winner(self, tests: Mapping[Pair, Corrected]) -> int | None:
        """The leader, if it is significantly better than every other row."""

        def wins(leader: int, row: int) -> bool:
            if not self._same_gold(leader, row):  # it cannot be paired, so the intervals must part
                ours, theirs = (s and s.interval for s in (self.scores[leader], self.scores[row]))
                return bool(ours and theirs and (ours[0] > theirs[1] or ours[1] < theirs[0]))
            test = tests.get((leader, row)) or tests.get((row, leader))
            return test is not None and test.p_holm < ALPHA

        pairs = self.leader_pairs()
        return self.leader if pairs and all(wins(*pair) for pair in pairs) else None

    def _same_gold(self, first: int, second: int) -> bool:
        return same_gold(self.seeds[first][0], self.seeds[second][0], self.split)

    def _dev_merit(self, row: int) -> float:
        return merit(self.metric, mean_score(self.seeds[row], f"dev/{self.metric}"))

    def _is_baseline_of(self, other: int, row: int) -> bool:
        baseline, run = self.seeds[other][0], self.seeds[row][0]
        same_model = not applies(baseline, "model") or baseline["model"] == run["model"]
        return baseline.is_baseline and same_model and self._same_gold(other, row)

    def _check(self, row: int) -> bool:
        """Whether a row can be tested. If not, and there is another to test, a warning says why."""
        if len(self.seeds) < 2:
            return False
        seeds = self.seeds[row]
        undefined = [run.folder.name for run in seeds if run.metric(self.key) is None]
        reason = "cannot be resampled."
        try:
            if undefined:
                reason = f"is undefined for {', '.join(undefined)}."
            elif seed_statistics(seeds, self.key):
                return True
        except ProbesError as error:
            reason = f"cannot be read: {error}"
        name = self.group.series[row].name
        self.warnings.append(f"{name} is not tested, because {self.key} {reason}")
        return False


def tags(series: Series) -> set[str]:
    """What `compare` may call a row: its name, its control, or else its model, probe or setting."""
    run = series.runs[0]
    parts = [run["control"]] if series.is_baseline else [run["model"], run["probe"], *series.parts]
    return {series.name, *map(shown, parts)}


def named_pairs(group: Group, first: str, second: str) -> Iterator[Pair]:
    """Two rows; or if a name fits several, each two that differ in nothing but those names."""
    rows = group.series
    sides = [[i for i, row in enumerate(rows) if name in tags(row)] for name in (first, second)]
    is_only_pair = len(sides[0]) == len(sides[1]) == 1
    for one, other in product(*sides):
        ours = set(rows[one].parts) - {first}
        theirs = set(rows[other].parts) - {second}
        are_alike = ours == theirs
        if rows[one].is_baseline or rows[other].is_baseline:
            # A baseline's name leaves out what does not bear on it.
            are_alike = ours <= theirs or theirs <= ours
        if one != other and (is_only_pair or are_alike):
            yield one, other


def tests_table(families: Sequence[tuple[Column, Mapping[Pair, Corrected]]]) -> Table | None:
    """The tests of one group, with a block of rows for each metric."""
    rows: list[list[str | Cell]] = []
    starts = []
    for column, tests in families:
        starts.append(len(rows))
        for pair, test in tests.items():
            row_names = [column.group.series[row].name for row in pair]
            seeds = " and ".join(str(len(column.seeds[row])) for row in pair)
            rows.append(
                [*row_names, display_name(column.metric), seeds, *test.cells(column.metric)]
            )
    if not rows:
        return None
    group, split = families[0][0].group, families[0][0].split
    caption = (
        f"{group.title}: paired tests on {split}, at the layers and ranks that are best on dev. "
        f"{METHOD} {_HOLM}"
    )
    if split.startswith("dev"):
        caption += " Dev also picked the layers, which favours a row that had more to pick from."
    header = ["First", "Second", "Metric", "Seeds", *TEST_COLUMNS]
    return Table(f"paired_tests{group.key}", caption, header, rows, 3, starts)


def models_by_suite(table: RunTable) -> list[list[Run]]:
    """For each set of test items that several models were scored on, one run of each model."""
    scored = [run for run in table if run["analysis.items"] and _item_keys(run)]
    suites = []
    for alike in group_by(scored, lambda run: run["analysis.items"]).values():
        # A model's intact scores are the same whichever probe or analysis led to them.
        fullest_first = sorted(alike, key=lambda run: -len(_item_keys(run)))
        models = group_by(fullest_first, lambda run: same_except(run, among=_READING))
        if len(models) > 1:
            suites.append([runs[0] for runs in models.values()])
    return suites


def item_tests_sections(table: RunTable) -> Iterator[Section]:
    """Paired tests between models on each suite of test items."""
    suites = models_by_suite(table)
    for number, models in enumerate(suites, 1):
        suite = shown(models[0]["analysis.suite"])
        rows, starts, warnings = _item_tests(models)
        caption = f"{suite}: paired tests between models on the same items. {METHOD} {_HOLM}"
        name = "paired_tests_items" + (f"_{number}" if len(suites) > 1 else "")
        tests = Table(name, caption, ["First", "Second", "Metric", *TEST_COLUMNS], rows, 3, starts)
        yield Section(f"Paired tests: {suite}", [tests] if rows else [], warnings)


def _item_keys(run: Run) -> dict[str, str]:
    """The key of each metric that a model has on its items, whichever split holds it."""
    keys = {key.rpartition("/")[2]: key for key in run.results.metrics}
    return {metric: keys[metric] for metric in _ITEM_METRICS if metric in keys}


def _item_tests(models: Sequence[Run]) -> tuple[list[list[str | Cell]], list[int], list[str]]:
    """The rows of one suite's table, where each metric starts, and any warnings."""
    about_probe = ("probe", "layer", "rank", "dataset", "target", "recipe", "decoder", "control")
    keys = naming_keys(models, about_probe)
    labels = {run: ", ".join(filter(None, names(run, keys))) for run in models}
    pairs = _model_pairs(models)
    rows: list[list[str | Cell]] = []
    starts = []
    warnings = []
    for metric in _ITEM_METRICS:
        family = {}
        for first, second in pairs:
            key, second_key = (_item_keys(run).get(metric, "") for run in (first, second))
            if not key or not second_key:
                continue
            if same_items(first, key, second, second_key):
                family[first, second] = compare_seeds([first], key, [second], second_key)
            else:
                warnings.append(
                    f"{labels[first]} and {labels[second]} are not compared on their items, whose "
                    "scores an earlier version did not store. Run those analyses again."
                )
        if family:
            starts.append(len(rows))
        for (first, second), test in corrected(family).items():
            rows.append([labels[first], labels[second], display_name(metric), *test.cells(metric)])
    return rows, starts, warnings


def _model_pairs(models: Sequence[Run]) -> list[tuple[Run, Run]]:
    """Those that the user named; or all pairs; or if they are many, the leader against the rest."""
    named = models[0].options.compare
    if named:
        every = product(models, models)
        return [(a, b) for a, b in every if (shown(a["model"]), shown(b["model"])) in named]
    if len(models) <= MOST_ALL_PAIRS:
        return list(combinations(models, 2))
    leader = max(models, key=lambda run: run.metric(next(iter(_item_keys(run).values()))) or 0)
    return [(leader, run) for run in models if run is not leader]
