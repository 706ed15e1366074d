"""Sentences with two readings, each with its arcs and the continuations that it calls for."""

import re
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

from probes.core.errors import file_error
from probes.data.punctuation import split_words
from probes.data.readers.tables import Row, is_missing, read_table
from probes.data.stimuli.items import text_fault

ITEMS_A_PARADIGM = 24
COLUMNS = ("sentence", "first_arcs", "first_next", "second_arcs", "second_next")

_PEOPLE = (
    *("man", "woman", "boy", "girl", "doctor", "teacher", "soldier", "farmer"),
    *("student", "driver", "lawyer", "nurse", "captain", "singer", "judge", "pilot"),
)
_SUBORDINATORS = ("As", "While", "When", "After")
# Each may take a person as its object, or no object.
_OPTIONALLY_TRANSITIVE = (
    "shot",
    "left",
    "called",
    "watched",
    "attacked",
    "fought",
    "paid",
    "helped",
)
# Each may take a noun or a clause.
_KNOWING = ("knows", "believes", "hears", "understands", "remembers", "trusts")
_WISHES = (("want", "wants"), ("need", "needs"), ("have", "has"))
_ARC = re.compile(r"\(?\s*(\d{1,6})[\s,]+(-?\d{1,6})[\s,]+['\"]?([^\s,'\"()]+)['\"]?\s*\)?")


class Reading(NamedTuple):
    """Arcs are (word, head, relation). Words count from 1, and head -1 is a word still to come."""

    arcs: tuple[tuple[int, int, str], ...]
    continuations: tuple[str, ...]


@dataclass(frozen=True)
class Ambiguity:
    """The start of a sentence, up to where its two readings part."""

    paradigm: str
    id: str
    place: str  # where to send a user who has to mend it
    sentence: str
    first: Reading
    second: Reading
    ending: str = ""  # follows any continuation; only a masked model sees it


def generated_ambiguities() -> list[Ambiguity]:
    """A fixed list, of two paradigms."""
    random = Random(0)
    items = []
    for paradigm in (_subject_or_object, _nouns_or_clauses):
        people: dict[tuple[str, ...], None] = {}
        while len(people) < ITEMS_A_PARADIGM:
            people[tuple(random.sample(_PEOPLE, 3))] = None
        items += [paradigm(number, *chosen) for number, chosen in enumerate(people)]
    return items


def _subject_or_object(number: int, agent: str, noun: str, _: str) -> Ambiguity:
    """As the man shot the woman [said | ,] the police had arrived."""
    subordinator = _SUBORDINATORS[number // 3 % len(_SUBORDINATORS)]
    verb = _OPTIONALLY_TRANSITIVE[number % len(_OPTIONALLY_TRANSITIVE)]
    return Ambiguity(
        "subject_or_object",
        str(number),
        f"subject_or_object, item {number}",
        f"{subordinator} the {agent} {verb} the {noun}",
        Reading(((6, -1, "nsubj"),), ("said", "thought", "heard", "realized")),
        Reading(((6, 4, "obj"),), (",",)),
        "the police had arrived.",
    )


def _nouns_or_clauses(number: int, agent: str, first: str, second: str) -> Ambiguity:
    """The man knows the girl and the boy [want | wants] to leave."""
    plural, singular = zip(*_WISHES, strict=True)
    return Ambiguity(
        "nouns_or_clauses",
        str(number),
        f"nouns_or_clauses, item {number}",
        f"The {agent} {_KNOWING[number % len(_KNOWING)]} the {first} and the {second}",
        Reading(((8, 5, "conj"),), plural),
        Reading(((8, -1, "nsubj"),), singular),
        "to leave.",
    )


def read_ambiguities(path: Path, notes: list[str]) -> list[Ambiguity]:
    """A table with `COLUMNS`, and optionally `ending`, `paradigm` and `item`."""
    table = read_table(path, set(COLUMNS).issubset, ", ".join(COLUMNS), notes)
    positions = {name: table.find(name) for name in (*COLUMNS, "ending", "paradigm")}
    positions["item"] = table.find("item", "id")
    items: dict[tuple[str, str], Ambiguity] = {}
    for row in table.rows:
        cells = {name: "" if at is None else row.cells[at] for name, at in positions.items()}
        item = _item(path, row, cells, len(items))
        if positions["item"] is not None and is_missing(cells["item"]):
            raise file_error(path, row.line, "item is empty. Give every row an id.")
        if (item.paradigm, item.id) in items:
            raise file_error(path, row.line, f"item {item.id} comes twice. Give it another id.")
        items[item.paradigm, item.id] = item
    if not items:
        raise file_error(path, None, "has no item below its header. Add a row for each.")
    return list(items.values())


def _item(path: Path, row: Row, cells: dict[str, str], number: int) -> Ambiguity:
    cells = {name: "" if is_missing(cell) else cell for name, cell in cells.items()}
    for name, cell in cells.items():
        fault = "is empty" if name in COLUMNS and not cell else text_fault(cell)
        if fault:
            raise file_error(path, row.line, f"{name} {fault}. Mend it.")
    first, second = (_reading(path, row.line, cells, name) for name in ("first", "second"))
    if set(first.arcs) == set(second.arcs):
        raise file_error(path, row.line, "both readings have the same arcs. Make them differ.")
    shared = set(first.continuations) & set(second.continuations)
    if shared:
        raise file_error(path, row.line, f"both readings go on with {min(shared)!r}. Drop one.")
    paradigm = cells["paradigm"] or path.stem
    sentence = " ".join(cells["sentence"].split())
    place = f"{path}:{row.line}"
    return Ambiguity(
        paradigm, cells["item"] or str(number), place, sentence, first, second, cells["ending"]
    )


def _reading(path: Path, line: int, cells: dict[str, str], name: str) -> Reading:
    """Several arcs, or several continuations, are separated by |."""
    arcs = []
    for text in re.split("[|;]", cells[f"{name}_arcs"].replace("−", "-")):
        found = _ARC.fullmatch(text.strip())
        if not found:
            fix = "Write a word's number, its head's and the relation, as in 6 4 obj."
            raise file_error(path, line, f"{name}_arcs holds {text!r:.40}. {fix}")
        arcs.append((int(found[1]), int(found[2]), found[3]))
    continuations = [text.strip() for text in cells[f"{name}_next"].split("|")]
    if not all(map(split_words, continuations)):
        raise file_error(path, line, f"{name}_next has an empty continuation. Drop the stray |.")
    return Reading(tuple(arcs), tuple(dict.fromkeys(continuations)))
