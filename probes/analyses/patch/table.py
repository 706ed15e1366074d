"""`scores/map.csv`: a row for each task, site, layer, head, region and subspace."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from probes.core.files import FORMULA_GUARD, to_csv

MAP = "scores/map.csv"


class MapRow(NamedTuple):
    """Effects are in nats, each with the ends of its 95% interval. None is unknown."""

    paradigm: str
    site: str
    layer: int
    head: int | None
    region: str
    subspace: str
    odds: float
    low: float | None
    high: float | None
    share: float | None
    rank: int | None
    items: int
    selectivity: float
    selectivity_low: float | None
    selectivity_high: float | None
    vs_random: float | None
    vs_random_low: float | None
    vs_random_high: float | None


def map_csv(rows: Iterable[MapRow]) -> str:
    """The text of the file."""
    return to_csv(MapRow._fields, rows)


def read_map(path: Path) -> list[MapRow]:
    """The rows of a file that `map_csv` wrote."""

    def value(column: str, cell: str) -> str | float | None:
        if column in ("paradigm", "site", "region", "subspace"):
            return cell.removeprefix(FORMULA_GUARD)
        if not cell:
            return None
        return int(cell) if column in ("layer", "head", "rank", "items") else float(cell)

    with path.open(encoding="utf-8", newline="") as file:
        return [
            MapRow._make(value(column, row[column]) for column in MapRow._fields)
            for row in csv.DictReader(file)
        ]
