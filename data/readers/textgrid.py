"""Praat TextGrids, long or short, with word and phone tiers as forced aligners write them."""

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

# Both formats are the same run of strings and numbers; the long one names them as well.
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
    """One recording for each speaker of each file, without silences and not yet tied to audio."""
    return [each for file in list_files(path, SUFFIXES) for each in _read_file(file)]


def describe(path: Path) -> dict[str, Any]:
    """What `probes inspect --json` prints."""
    recordings = read(path)
    return {
        "words": sum(map(len, recordings)),
        "phones": sum(len(recording.phones) for recording in recordings),
        "labels": [form for recording in recordings for form in recording.forms],
    }


def _read_file(path: Path) -> Iterator[Recording]:
    speakers: dict[str, dict[str, list[_Interval]]] = {}
    names = []
    for name, line, intervals in _tiers(_Values(path)):
        names.append(name)
        if match := _TIER_NAME.fullmatch(name.strip()):
            tiers = speakers.setdefault(match["speaker"] or "", {})
            if match["unit"].lower() in tiers:
                message = f"a second tier called {name!r}. Name each 'SPEAKER - {name}'."
                raise file_error(path, line, message)
            _check_order(path, intervals)
            tiers[match["unit"].lower()] = [i for i in intervals if i.label.lower() not in SILENCES]
    if not speakers:
        found = ", ".join(repr(name[:30]) for name in names[:8]) or "none"
        message = f"no words or phones tier (its interval tiers: {found}). Rename the tiers."
        raise file_error(path, None, message)
    for position, (speaker, tiers) in enumerate(speakers.items()):
        words, phones = tiers.get("word", []), tiers.get("phone", [])
        phones = [phone for phone in phones if phone.label.lower() != NOT_A_PHONE]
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


def _check_order(path: Path, intervals: list[_Interval]) -> None:
    reached = 0.0
    for interval in intervals:
        start, end = interval.span
        if start < reached - ROUNDING_SECONDS:
            before = f"the one before ends at {reached:g} s" if reached else "the audio begins"
            message = f"overlapping intervals: this one starts at {start:g} s, before {before}."
            raise file_error(path, interval.line, f"{message} Mend the times.")
        if end < start:
            message = f"the interval ends at {end:g} s, before it starts. Mend the times."
            raise file_error(path, interval.line, message)
        reached = end


class _Values:
    """The strings, numbers and flags of a file, in order."""

    def __init__(self, path: Path) -> None:
        self.path, self.text = path, "\n".join(line for _, line in read_lines(path))
        self.matches = (match for match in _VALUE.finditer(self.text) if match.lastgroup)
        self.line, self._offset = 1, 0

    def error(self, message: str) -> ProbesError:
        return file_error(self.path, self.line, message)

    def next(self) -> re.Match[str] | None:
        match = next(self.matches, None)
        offset = match.start() if match else len(self.text.rstrip())
        self.line += self.text.count("\n", self._offset, offset)
        self._offset = offset
        return match

    def take(self, kind: str) -> str:
        match = self.next()
        if match is None or match["closed"] == "":
            raise self.error("the file ends before its declared intervals. Export it again.")
        if match[kind] is None:
            raise self.error(f"{match[0][:20]!r} where a {kind} was due. Check the declared sizes.")
        return match[kind].replace('""', '"')

    def number(self) -> float:
        text = self.take("number")
        try:
            if math.isfinite(value := float(text)):
                return value
        except ValueError:
            pass
        raise self.error(f"{text[:20]!r} is not a number. Write times as 1.25.")

    def count(self) -> int:
        value = self.number()
        if value < 0 or not value.is_integer():
            raise self.error(f"{value:g} where a count was due. Export the file again.")
        return int(value)


def _tiers(values: _Values) -> Iterator[tuple[str, int, list[_Interval]]]:
    """The name, line and intervals of each interval tier."""
    if not re.match(rf'\s*{OPENING}[^"]*"[^"]*"TextGrid"', values.text):
        message = "not a TextGrid in text form. In Praat, choose 'Save as text file'."
        raise file_error(values.path, 1 if values.text.strip() else None, message)
    for kind in ("text", "text", "number", "number"):
        values.take(kind)
    for _ in range(values.count() if values.take("flag") == "exists" else 0):
        kind = values.take("text")
        if kind not in ("IntervalTier", "TextTier"):
            raise values.error(f"{kind[:20]!r} where a tier was due. Check the declared sizes.")
        name, line = values.take("text"), values.line
        values.number(), values.number()
        intervals = []
        for _ in range(values.count()):
            start, start_line = values.number(), values.line
            end = values.number() if kind == "IntervalTier" else start
            label = " ".join(values.take("text").split())
            intervals.append(_Interval(label, (start, end), start_line))
        if kind == "IntervalTier":
            yield name, line, intervals
    if values.next():
        raise values.error("more intervals or tiers than were declared. Mend the sizes.")
