"""A test item: a few texts, and predictions about their surprisals in SyntaxGym's notation."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probes.data.sentence import Sentence

# SyntaxGym's own tolerances for "=", from syntaxgym/prediction.py in cpllab/syntaxgym-core.
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-3, 1e-5
MAX_FORMULA_TOKENS = 200

_TOKEN = re.compile(r"\(\s*(\d{1,6}|\*)\s*;\s*%([^%]+)%\s*\)|(\d+\.?\d*|\.\d+)|(\S)", re.ASCII)
_LEVELS = ("|", "&", "<>=", "+-")  # from the loosest to the tightest
_CLOSERS = {"[": "]", "(": ")"}


@dataclass(frozen=True, slots=True)
class Region:
    condition: str
    index: int | None = None  # from 0; None is the whole text


@dataclass(frozen=True, slots=True)
class Operation:
    sign: str
    left: "Formula"
    right: "Formula"


Formula = Operation | Region | float
PAIR = Operation(">", Region("bad"), Region("good"))


@dataclass(frozen=True, slots=True)
class Twins:
    """Two conditions that differ in one cue, which makes a later region easier in `source`."""

    base: str
    source: str
    critical: int


@dataclass(frozen=True, slots=True)
class Item:
    paradigm: str
    number: int  # its position in its file, from 0
    place: str  # where to send a user who has to mend it
    conditions: Mapping[str, tuple[str, ...]]  # the regions of each
    predictions: tuple[Operation, ...] = (PAIR,)
    phenomenon: str = ""
    columns: Mapping[str, Any] = field(default_factory=dict)  # the user's own
    twins: Twins | None = None
    tree: Sentence | None = None  # of the good sentence
    critical_word: int = 0  # in `tree`: the dependent of the edge that the item tests

    def wanted(self) -> dict[str, set[int]]:
        """The regions that its predictions read, by condition."""
        found: dict[str, set[int]] = {}
        for part in (part for formula in self.predictions for part in parts(formula)):
            if isinstance(part, Region):
                whole = range(len(self.conditions[part.condition]))
                own = whole if part.index is None else [part.index]
                found.setdefault(part.condition, set()).update(own)
        return found


def parts(formula: Formula) -> Iterator[Formula]:
    yield formula
    if isinstance(formula, Operation):
        yield from (*parts(formula.left), *parts(formula.right))


def value(formula: Formula, bits: Mapping[str, np.ndarray]) -> Any:
    """From each condition's (..., regions) to (...). A claim's value is the margin it holds by."""
    if isinstance(formula, Region):
        own = bits[formula.condition]
        return own.sum(-1) if formula.index is None else own[..., formula.index]
    if not isinstance(formula, Operation):
        return formula
    left, right = value(formula.left, bits), value(formula.right, bits)
    match formula.sign:
        case "+":
            return left + right
        case "-" | ">":
            return left - right
        case "<":
            return right - left
        case "=":
            return ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * abs(right) - abs(left - right)
    return (np.minimum if formula.sign == "&" else np.maximum)(left, right)


def parse_formula(text: str) -> Operation:
    """Such as `[(5;%a%) - (5;%b%)] > 0 & (6;%a%) = (6;%b%)`. Raises ValueError with the cause."""
    waiting: list[Region | float | str] = [
        Region(name, None if number == "*" else int(number) - 1)
        if name
        else (sign or float(literal))
        for number, name, literal, sign in reversed(_TOKEN.findall(text))
    ]
    if len(waiting) > MAX_FORMULA_TOKENS or text.count("[") + text.count("(") > 100:
        raise ValueError(f"it is over the limit of {MAX_FORMULA_TOKENS} terms or 100 brackets")

    def term() -> Formula:
        token = waiting.pop() if waiting else "its end"
        if not isinstance(token, str):
            return token
        if token == "-":
            return _joined("-", 0.0, term())
        if token not in _CLOSERS:
            raise ValueError(f"a region such as (5;%name%) or a number should come before {token}")
        inner = chain(0)
        if not waiting or waiting.pop() != _CLOSERS[token]:
            raise ValueError(f"a {token} is not closed")
        return inner

    def chain(level: int) -> Formula:
        if level == len(_LEVELS):
            return term()
        found = chain(level + 1)
        while waiting and waiting[-1] in tuple(_LEVELS[level]):
            found = _joined(str(waiting.pop()), found, chain(level + 1))
        return found

    formula = chain(0)
    if waiting:
        raise ValueError(f"{waiting[-1]} is out of place")
    if not _is_claim(formula) or not any(isinstance(part, Region) for part in parts(formula)):
        raise ValueError("it compares no region with <, > or =")
    assert isinstance(formula, Operation)
    return formula


def _is_claim(formula: Formula) -> bool:
    return isinstance(formula, Operation) and formula.sign not in "+-"


def _joined(sign: str, left: Formula, right: Formula) -> Operation:
    if not _is_claim(left) == _is_claim(right) == (sign in "&|"):
        raise ValueError(
            f"{sign} needs a {'comparison' if sign in '&|' else 'number'} on each side"
        )
    return Operation(sign, left, right)


def find_twins(
    conditions: Mapping[str, tuple[str, ...]], predictions: tuple[Operation, ...]
) -> Twins | None:
    """The first comparison of one region in two texts that differ only in an earlier one.

    Some shared words must lie between the two, to carry the cue forward.
    """
    for part in (part for formula in predictions for part in parts(formula)):
        if not isinstance(part, Operation) or part.sign not in "<>":
            continue
        hard, easy = (part.left, part.right) if part.sign == ">" else (part.right, part.left)
        if not (isinstance(hard, Region) and isinstance(easy, Region)) or hard.index is None:
            continue
        base, source = conditions[hard.condition], conditions[easy.condition]
        cues = [index for index, (a, b) in enumerate(zip(base, source, strict=True)) if a != b]
        one_cue = hard.index == easy.index and len(cues) == 1 and base[hard.index]
        if one_cue and any(base[cues[0] + 1 : hard.index]):
            return Twins(hard.condition, easy.condition, hard.index)
    return None
