"""What a run keeps so that its scores can be resampled later, beside another run's."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from probes.core.errors import file_error
from probes.core.files import to_csv
from probes.metrics.statistic import PairSpearman, Statistic, Tally
from probes.runs.results import Results, is_intact

_TALLIES, _PAIRS = "scores/{split}.csv", "scores/{split}-{metric}-pairs.npz"
_DOCUMENTS = "scores/{split}-documents.csv"


def statistic_files(split: str, metrics: Mapping[str, object]) -> dict[str, str | bytes]:
    """The files for one split's metrics, by their paths in the run folder."""
    files: dict[str, str | bytes] = {}
    if tallies := {name: s for name, s in metrics.items() if isinstance(s, Tally)}:
        files[_TALLIES.format(split=split)] = _scores_csv(tallies)
    for metric, statistic in metrics.items():
        if isinstance(statistic, PairSpearman) and statistic.value() is not None:
            files[_PAIRS.format(split=split, metric=metric)] = _pairs_npz(statistic)
    known = (s.documents for s in metrics.values() if isinstance(s, Statistic))
    if (documents := next(known, None)) is not None:
        files[_DOCUMENTS.format(split=split)] = to_csv(("unit", "document"), enumerate(documents))
    return files


def read_statistics(folder: Path, results: Results, split: str) -> dict[str, Statistic]:
    """The metrics of one split that can be resampled; empty if the run has none."""
    found: dict[str, Statistic] = {}
    if path := _stored(folder, results, _TALLIES.format(split=split)):
        found |= _read_tallies(path, results.data.units[split])
    for key, score in results.metrics.items():
        metric = key.removeprefix(f"{split}/")
        if path := _stored(folder, results, _PAIRS.format(split=split, metric=metric)):
            found[metric] = _read_pairs(path, results.data.units[split], score)
    if path := _stored(folder, results, _DOCUMENTS.format(split=split)):
        documents = np.loadtxt(path, int, delimiter=",", skiprows=1, usecols=1)
        for statistic in found.values():
            statistic.documents = documents
    return found


def _stored(folder: Path, results: Results, name: str) -> Path | None:
    if name not in results.files:
        return None
    if not is_intact(folder, results, name):
        raise file_error(folder / name, None, "is missing or has changed. Run the fit again.")
    return folder / name


def _scores_csv(tallies: Mapping[str, Tally]) -> str:
    """One row for each metric, sentence (from 0) and stratum, from which scores can be rebuilt."""
    rows: list[tuple[str, int, str, float, float]] = []
    for metric, tally in tallies.items():
        sums: dict[tuple[int, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
        for unit, stratum, numerator, denominator in tally.records:
            pair = sums[unit, str(stratum)]
            pair[0] += numerator
            pair[1] += denominator
        rows += [
            (metric, *key, float(f"{a:.12g}"), float(f"{b:.12g}"))
            for key, (a, b) in sorted(sums.items())
        ]
    return to_csv(("metric", "sentence", "stratum", "numerator", "denominator"), rows)


def _read_tallies(path: Path, units: int) -> dict[str, Tally]:
    tallies: dict[str, Tally] = defaultdict(lambda: Tally(units))
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.reader(file)
        next(rows)
        for metric, unit, stratum, numerator, denominator in rows:
            tallies[metric].add(int(unit), float(numerator), float(denominator), stratum)
    return dict(tallies)


def _pairs_npz(statistic: PairSpearman) -> bytes:
    small = {k: v.astype(np.min_scalar_type(v.max())) for k, v in statistic.sample().items()}
    content = io.BytesIO()
    np.savez_compressed(
        content, predicted=small["predicted"], gold=small["gold"], ends=small["ends"]
    )
    return content.getvalue()


def _read_pairs(path: Path, units: int, score: float | None) -> PairSpearman:
    with np.load(path, allow_pickle=False) as pairs:
        return PairSpearman(pairs["predicted"], pairs["gold"], pairs["ends"], units, score)
