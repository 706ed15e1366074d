"""Which rows of a table are tested against which, and which score has earned its bold."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

from probes.core.errors import ProbesError
from probes.metrics.names import display_name
from probes.report.blocks import Cell, Table
from probes.report.comparison import Group, Series, applies, merit, shown
from probes.report.paired import ALPHA, METHOD, Corrected, Pooled, holm, paired_test, same_gold
from probes.report.runs import estimate, mean_score

MOST_ALL_PAIRS = 8  # with more probes than this, only the leader meets each of the others

Pair = tuple[int, int]  # rows of the table


class Contest:
    """The rows of a group on one metric, each at its best layer and rank."""

    def __init__(self, group: Group, split: str, metric: str) -> None:
        self.group, self.split, self.metric, self.key = group, split, metric, f"{split}/{metric}"
        best = enumerate(series.best() for series in group.series)
        self.seeds = {row: seeds for row, seeds in best if self.key in seeds[0].results.metrics}
        self.scores = {row: estimate(seeds, self.key) for row, seeds in self.seeds.items()}
        merits = {row: merit(metric, e.mean) for row, e in self.scores.items() if e}
        self.leader = max(merits, key=merits.__getitem__, default=None)
        self.warnings: list[str] = []
        self._pooled: dict[int, Pooled | None] = {}

    def usual_pairs(self) -> list[Pair]:
        """Probes against each other and their strongest baselines, and the leader against all."""
        probes = [row for row in self.seeds if not self.group.series[row].is_baseline]
        pairs = list(combinations(probes, 2)) if len(probes) <= MOST_ALL_PAIRS else []
        for row in probes:
            if rivals := [other for other in self.seeds if self._is_rival(other, row)]:
                pairs.append((row, max(rivals, key=self._dev_merit)))
        return pairs + [p for p in self.leader_pairs() if p not in pairs and p[::-1] not in pairs]

    def leader_pairs(self) -> list[Pair]:
        leader = self.leader
        return [] if leader is None else [(leader, row) for row in self.seeds if row != leader]

    def test(self, pairs: Sequence[Pair]) -> dict[Pair, Corrected]:
        """One family of tests. A pair that cannot be tested is left out of it."""
        tests = {}
        for pair in pairs:
            if self._same_gold(*pair):
                first, second = map(self._statistic, pair)
                if first and second and (test := paired_test(first, second)):
                    tests[pair] = test
        return dict(zip(tests, holm(list(tests.values())), strict=True))

    def winner(self, tests: dict[Pair, Corrected]) -> int | None:
        """The leader, if it beats every other row."""

        def wins(leader: int, row: int) -> bool:
            if not self._same_gold(leader, row):  # it cannot be paired, so the intervals must part
                one, other = (e and e.interval for e in (self.scores[leader], self.scores[row]))
                return bool(one and other and (one[0] > other[1] or one[1] < other[0]))
            test = tests.get((leader, row)) or tests.get((row, leader))
            return test is not None and test.p_holm < ALPHA

        pairs = self.leader_pairs()
        return self.leader if pairs and all(wins(*pair) for pair in pairs) else None

    def _same_gold(self, first: int, second: int) -> bool:
        return same_gold(self.seeds[first][0], self.seeds[second][0], self.split)

    def _dev_merit(self, row: int) -> float:
        return merit(self.metric, mean_score(self.seeds[row], f"dev/{self.metric}"))

    def _is_rival(self, other: int, row: int) -> bool:
        baseline, run = self.seeds[other][0], self.seeds[row][0]
        same_model = not applies(baseline, "model") or baseline["model"] == run["model"]
        return baseline["control"] != "none" and same_model and self._same_gold(other, row)

    def _statistic(self, row: int) -> Pooled | None:
        if row not in self._pooled:
            lost = [run.folder.name for run in self.seeds[row] if run.metric(self.key) is None]
            reason = f"is undefined for {', '.join(lost)}" if lost else "cannot be resampled"
            try:
                self._pooled[row], reason = Pooled.of(self.seeds[row], self.key), f"{reason}."
            except ProbesError as error:
                self._pooled[row], reason = None, f"cannot be read: {error}"
            if self._pooled[row] is None:
                name = self.group.series[row].name
                self.warnings.append(f"{name} is not tested, because {self.key} {reason}")
        return self._pooled[row]


def tags(series: Series) -> set[str]:
    """What `compare` may call a row: its name, its control, or else its model, probe or setting."""
    run = series.runs[0]
    own = [run["control"]] if series.is_baseline else [run["model"], run["probe"], *series.parts]
    return {series.name, *map(shown, own)}


def named_pairs(group: Group, first: str, second: str) -> Iterator[Pair]:
    """Two rows; or if a name fits several, each two that differ in nothing but those names."""
    rows = group.series
    sides = [[i for i, row in enumerate(rows) if name in tags(row)] for name in (first, second)]
    for one, other in product(*sides):
        ours, theirs = set(rows[one].parts) - {first}, set(rows[other].parts) - {second}
        alone = len(sides[0]) == len(sides[1]) == 1
        # A baseline's name leaves out what does not bear on it.
        loose = rows[one].is_baseline or rows[other].is_baseline
        alike = ours == theirs or (loose and (ours <= theirs or theirs <= ours))
        if one != other and (alone or alike):
            yield one, other


def tests_table(families: Sequence[tuple[Contest, dict[Pair, Corrected]]]) -> Iterator[Table]:
    rows: list[list[str | Cell]] = []
    starts = []
    for contest, tests in families:
        starts.append(len(rows))
        for pair, test in tests.items():
            names = (contest.group.series[row].name for row in pair)
            seeds = " and ".join(str(len(contest.seeds[row])) for row in pair)
            rows.append([*names, display_name(contest.metric), seeds, *test.cells(contest.metric)])
    if rows:
        group, split = families[0][0].group, families[0][0].split
        caption = (
            f"{group.title}: paired tests on {split}, at the layers and ranks that are best on "
            f"dev. {METHOD} Holm p is corrected for all the rows of its metric, and a difference "
            f"is bold if that is under {ALPHA}; intervals are not corrected."
        )
        if split.startswith("dev"):
            caption += (
                " Dev also picked the layers, which favours a row that had more to pick from."
            )
        header = ["First", "Second", "Metric", "Seeds", "Difference", "p", "Holm p"]
        yield Table(f"paired_tests{group.key}", caption, header, rows, 3, starts)
