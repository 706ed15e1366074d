"""Read Praat TextGrids, long or short, with the word and phone tiers that forced aligners write."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from sys import intern
from typing import Any

from probes.core.errors import ProbesError, file_error
from probes.data.readers.text import list_files, read_lines
from probes.data.speech.recording import Recording, Span

SUFFIXES = (".textgrid",)
OPENING = r'(File type\s*=\s*)?"ooTextFile'

SILENCES = frozenset({"", "sil", "sp", "<eps>", "<sil>"})
NOT_A_PHONE = "spn"  # "spoken noise": what an aligner puts under a word that it does not know
# Times are printed rounded, so neighbours may seem to overlap by this much.
ROUNDING_SECONDS = 1e-4

# The long and short formats hold the same sequence of strings, numbers and flags. The long one
# only adds names for them. `! comments` and `[indices]` are matched so that they can be skipped.
_VALUE = re.compile(
    r'"(?P<text>(?:[^"]|"")*+)(?P<closed>"?)|![^\n]*|\[[^\]\n]*\]'
    r"|(?<![^\s=])(?P<number>[-+]?\.?[0-9][^\s!]*)|<(?P<flag>exists|absent)>"
)
_TIER_NAME = re.compile(r"(?:(?P<speaker>.*?)\s+-\s+)?(?P<unit>word|phone)s?", re.IGNORECASE)


@dataclass(frozen=True)
class _Interval:
    label: str
    span: Span
    line: int


def read(path: Path) -> list[Recording]:
    """Read one recording for each speaker of each file, with no silences and no audio yet."""
    return [recording for file in list_files(path, SUFFIXES) for recording in _read_file(file)]


def describe(path: Path) -> dict[str, Any]:
    """Summarise a file or folder for `probes inspect --json`."""
    recordings = read(path)
    return {
        "words": sum(map(len, recordings)),
        "phones": sum(len(recording.phones) for recording in recordings),
        "labels": [form for recording in recordings for form in recording.forms],
    }


def _read_file(path: Path) -> Iterator[Recording]:
    speakers = _tiers_by_speaker(path)
    for position, (speaker, tiers) in enumerate(speakers.items()):
        words = tiers.get("word", [])
        phones = [phone for phone in tiers.get("phone", []) if phone.label.lower() != NOT_A_PHONE]
        yield Recording(
            forms=tuple(intern(word.label) for word in words),
            times=tuple(word.span for word in words),
            phones=tuple(intern(phone.label) for phone in phones),
            phone_times=tuple(phone.span for phone in phones),
            phone_lines=tuple(phone.line for phone in phones),
            speaker=speaker,
            name=f"{path.stem} {speaker}" if len(speakers) > 1 else path.stem,
            source=str(path),
            line=next((interval.line for interval in (*words, *phones)), 1),
            position=position,
        )


def _tiers_by_speaker(path: Path) -> dict[str, dict[str, list[_Interval]]]:
    """Map each speaker to the intervals of their "word" and "phone" tiers, without silences."""
    speakers: dict[str, dict[str, list[_Interval]]] = {}
    names = []
    for name, line, intervals in _tiers(_Values(path)):
        names.append(name)
        match = _TIER_NAME.fullmatch(name.strip())
        if not match:
            continue
        tiers = speakers.setdefault(match["speaker"] or "", {})
        unit = match["unit"].lower()
        if unit in tiers:
            message = f"a second tier called {name!r}. Name each 'SPEAKER - {name}'."
            raise file_error(path, line, message)
        _check_order(path, intervals)
        tiers[unit] = [interval for interval in intervals if interval.label.lower() not in SILENCES]
    if not speakers:
        listed = ", ".join(repr(name[:30]) for name in names[:8]) or "none"
        message = f"no words or phones tier (its interval tiers: {listed}). Rename the tiers."
        raise file_error(path, None, message)
    return speakers


def _check_order(path: Path, intervals: list[_Interval]) -> None:
    """Refuse intervals that overlap or run backwards."""
    previous_end = 0.0
    for interval in intervals:
        start, end = interval.span
        if start < previous_end - ROUNDING_SECONDS:
            before = "the audio begins"
            if previous_end:
                before = f"the previous one ends at {previous_end:g} s"
            message = f"overlapping intervals: this one starts at {start:g} s, before {before}."
            raise file_error(path, interval.line, f"{message} Correct the times.")
        if end < start:
            message = f"the interval ends at {end:g} s, before it starts. Correct the times."
            raise file_error(path, interval.line, message)
        previous_end = end


class _Values:
    """A cursor over the strings, numbers and flags of a file, which tracks the line number."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = "\n".join(line for _, line in read_lines(path))
        self.matches = (match for match in _VALUE.finditer(self.text) if match.lastgroup)
        self.line = 1
        self._offset = 0

    def error(self, message: str) -> ProbesError:
        """Make an error at the current line."""
        return file_error(self.path, self.line, message)

    def next(self) -> re.Match[str] | None:
        """Move to the next value. Return None at the end of the file."""
        match = next(self.matches, None)
        offset = match.start() if match else len(self.text.rstrip())
        self.line += self.text.count("\n", self._offset, offset)
        self._offset = offset
        return match

    def take(self, kind: str) -> str:
        """Read the next value, which must be a "text", a "number" or a "flag"."""
        match = self.next()
        if match is None or match["closed"] == "":
            raise self.error("the file ends before its declared intervals. Export it again.")
        if match[kind] is None:
            message = f"{match[0][:20]!r} where a {kind} was expected. Check the declared sizes."
            raise self.error(message)
        return match[kind].replace('""', '"')

    def number(self) -> float:
        """Read a finite number."""
        text = self.take("number")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{text[:20]!r} is not a number. Write times as 1.25.")
        return value

    def count(self) -> int:
        """Read a number of tiers or intervals."""
        value = self.number()
        if value < 0 or not value.is_integer():
            raise self.error(f"{value:g} where a count was expected. Export the file again.")
        return int(value)


def _tiers(values: _Values) -> Iterator[tuple[str, int, list[_Interval]]]:
    """Yield the name, line and intervals of each interval tier. Point tiers are skipped."""
    if not re.match(rf'\s*{OPENING}[^"]*"[^"]*"TextGrid"', values.text):
        message = "not a TextGrid in text form. In Praat, choose 'Save as text file'."
        raise file_error(values.path, 1 if values.text.strip() else None, message)
    for kind in ("text", "text", "number", "number"):  # file type, object class, start and end
        values.take(kind)
    tier_count = values.count() if values.take("flag") == "exists" else 0
    for _ in range(tier_count):
        kind = values.take("text")
        if kind not in ("IntervalTier", "TextTier"):
            message = f"{kind[:20]!r} where a tier was expected. Check the declared sizes."
            raise values.error(message)
        name = values.take("text")
        tier_line = values.line
        values.number()  # the tier's start and end are not needed
        values.number()
        intervals = []
        for _ in range(values.count()):
            start = values.number()
            start_line = values.line
            end = values.number() if kind == "IntervalTier" else start
            label = " ".join(values.take("text").split())
            intervals.append(_Interval(label, (start, end), start_line))
        if kind == "IntervalTier":
            yield name, tier_line, intervals
    if values.next():
        raise values.error("more intervals or tiers than were declared. Correct the sizes.")
