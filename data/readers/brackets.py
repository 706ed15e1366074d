"""Bracketed trees in the style of the Penn Treebank, on one line or many."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from sys import intern
from typing import Any

from probes.core.errors import ProbesError, file_error
from probes.data.readers.text import MARKUP, RAW_TEXT, WEB_PAGE, list_files, name_within, read_lines
from probes.data.sentence import MAX_WORDS, Bracket, Sentence, unescape, usable

log = logging.getLogger(__name__)

SUFFIXES = (".mrg", ".ptb", ".tree", ".trees", ".psd", ".fid")
OPENING = r"\*x\*|\(\s*+[^\s()]*+\s*+(\(|$)"
DOCUMENTS = "documents.tsv"  # beside SPLIT.ptb: the columns split, document and trees

MAX_DEPTH = 1000  # open brackets at any one point
WRAPPERS = ("", "ROOT", "TOP", "VROOT", "VIRTUAL_ROOT", "SUPERROOT", "S1")  # in any case
UNKNOWN_TAG = "XX"

# Only ASCII spaces separate tokens: treebanks write a space within a word as a no-break one.
_TOKEN = re.compile(r"[()]|[^() \t\n\r\f\v]+")
_FUNCTION_TAGS = re.compile(r"(?<=.)[-=].*")
_TAGS_AROUND = re.compile(r"^\s*(?:<(?!html)[^<>]*>\s*)+(?=\()|(?<=\))(?:\s*</\w+>)+\s*$")
# Without -NONE-, some empty elements are known by their spelling. But 0, * and *sigh* may be
# words, so those are empty only under a phrase, or a tag that CorpusSearch corpora elide.
_TRACE = re.compile(r"\*(T|ICH|EXP|RNR|PPA|U|\?|PRO|OP|pro|con|exp|arb)\*|\*([^*]+\*)?-\d+")
_MAYBE_EMPTY = re.compile(r"(0|\*|\*[^*]+\*)(-\d+)?")
_PHRASE = re.compile(r"(WH?)?(N|P|V|Q|X|ADJ|ADV|NUM|CONJ)P|IP|CP|S|SBAR")
_ELIDED = re.compile(r"C|P|CONJ|TO|MD|W[A-Z]+|(V[AB]|BE|HV|DO|RD)[A-Z]*")
_ESCAPES = str.maketrans({"(": "-LRB-", ")": "-RRB-"} | dict.fromkeys(" \t\n\r\f\v", "\u00a0"))


def read(path: Path) -> list[Sentence]:
    """Every tree of a file or folder, without traces, function tags or wrappers."""
    return read_files(list_files(path, SUFFIXES), path)


def read_files(files: Sequence[Path], root: Path) -> list[Sentence]:
    """Of several files under `root`, each is one document unless a listing says otherwise."""
    sentences: list[Sentence] = []
    for file in files:
        found = usable(list(trees(read_lines(file), str(file))), str(file))
        within, names = name_within(root, file), _listed_documents(file, len(found))
        if len(files) > 1:
            names = [f"{within}:{name}" for name in names] or [within] * len(found)
        sentences += [replace(s, document=n) for s, n in zip(found, names, strict=False)] or found
    return sentences


def _listed_documents(file: Path, count: int) -> list[str]:
    """The document of each of a file's `count` trees; nothing if they are not listed rightly."""
    listing, split = file.with_name(DOCUMENTS), Path(file.name.removesuffix(".gz")).stem
    if not listing.is_file():
        return []
    header, *rows = [line.split("\t") for _, line in read_lines(listing) if line.strip()] or [[]]
    rows = [row for row in rows if row[0] == split]
    sound = header == ["split", "document", "trees"] and all(
        len(row) == 3 and row[1] and re.fullmatch("[0-9]{1,9}", row[2]) for row in rows
    )
    if sound and sum(int(size) for _, _, size in rows) in (0, count):
        return [name for _, name, size in rows for _ in range(int(size))]
    log.warning("%s does not list the %d trees of %s, so it is ignored.", listing, count, file.name)
    return []


def parse(text: str, source: str = "the tree") -> Sentence:
    """One tree from a string. `source` names it in errors."""
    found = list(trees(enumerate(text.split("\n"), 1), source))
    if len(found) != 1:
        raise file_error(source, None, f"holds {len(found)} trees. Give exactly one.")
    return found[0]


def describe(path: Path) -> dict[str, Any]:
    """What `probes inspect --json` prints."""
    sentences = read(path)
    return {
        "sentences": len(sentences),
        "words": sum(map(len, sentences)),
        "forms": [sentence.forms for sentence in sentences],
        "brackets": [sentence.brackets for sentence in sentences],
    }


def write(sentence: Sentence) -> str:
    """One tree in a ROOT wrapper, on one line with its line end."""
    opening: dict[int, str] = defaultdict(str)
    for label, start, _ in sentence.brackets:
        opening[start] += f"({label.translate(_ESCAPES)} "
    closing = Counter(end - 1 for _, _, end in sentence.brackets)
    tags = sentence.xpos or sentence.upos or (UNKNOWN_TAG,) * len(sentence)
    leaves = (
        f"{opening[i]}({tag.translate(_ESCAPES)} {form.translate(_ESCAPES)}){')' * closing[i]}"
        for i, (tag, form) in enumerate(zip(tags, sentence.forms, strict=True))
    )
    return f"(ROOT {' '.join(leaves)})\n"


def tokens(text: str) -> list[str]:
    """Brackets, labels and words, which is all that the layout of a file does not change."""
    return _TOKEN.findall(text)


def trees(lines: Iterable[tuple[int, str]], source: str) -> Iterator[Sentence]:
    """The trees of numbered lines, less those that are nothing but bookkeeping."""
    tree, position, markup = None, 0, 0
    for number, line in lines:
        if "<" in line:
            line = _TAGS_AROUND.sub("", line)
        if tree is None and (MARKUP.fullmatch(line) or line.lstrip().startswith("*x*")):
            markup = markup or (number if "<" in line else 0)
            continue
        for token in tokens(line):
            if token == "(":
                tree = tree or _Tree(source, number)
                tree.open(number)
            elif tree is None:
                raise file_error(source, number, _outside_a_tree(token, first=not position))
            elif token != ")":
                tree.name(token, number)
            else:
                tree.close(number)
                if not tree.stack:
                    if tree.forms or not tree.has_bookkeeping:
                        yield tree.sentence(position)
                        position += 1
                    tree = None
    if tree is not None:
        raise tree.error(
            "the text ends inside the tree that starts here. Close its brackets, or fetch the "
            "whole file again."
        )
    if markup and not position:
        raise file_error(source, markup, WEB_PAGE)


def _outside_a_tree(token: str, first: bool) -> str:
    if token == ")":
        return "a closing bracket with nothing to close. Remove it, or one before it in this tree."
    if token[0] == "<":
        return WEB_PAGE
    message = f"{token[:20]!r} is outside any tree. A tree starts with an opening bracket."
    return f"{message} Perhaps {RAW_TEXT}" if first else message


@dataclass(slots=True)
class _Node:
    start: int  # words before it
    slot: int  # its place among the tree's brackets
    label: str = ""
    word: str = ""
    children: int = 0
    wrapped: bool = True  # nothing but wrappers is above it
    in_clause: bool = False  # it is, or lies in, a clause labelled as CorpusSearch corpora do
    ignored: bool = False  # it is, or lies in, bookkeeping


def _category(label: str) -> str:
    return label if label[0] == "-" else _FUNCTION_TAGS.sub("", label)


def _is_empty(leaf: _Node) -> bool:
    if leaf.label == "-NONE-" or _TRACE.fullmatch(leaf.word):
        return True
    if not _MAYBE_EMPTY.fullmatch(leaf.word):
        return False
    label = _category(leaf.label)
    return bool(_PHRASE.fullmatch(label) or (leaf.in_clause and _ELIDED.fullmatch(label)))


class _Tree:
    """A tree that is being read. It keeps its own stack, so that depth costs no recursion."""

    def __init__(self, source: str, line: int) -> None:
        self.source, self.line = source, line
        self.stack: list[_Node] = []
        self.forms: list[str] = []
        self.tags: list[str] = []
        self.slots: list[Bracket | None] = []
        self.has_bookkeeping = False

    def error(self, message: str, line: int | None = None) -> ProbesError:
        return file_error(self.source, line or self.line, message)

    def open(self, line: int) -> None:
        if len(self.stack) >= MAX_DEPTH:
            raise self.error(
                f"the tree is nested past the limit of {MAX_DEPTH:,} brackets. "
                "Close any that were left open, or flatten it."
            )
        node = _Node(len(self.forms), len(self.slots))
        if self.stack:
            parent = self.stack[-1]
            # Inside a Penn tree, META is a phrase of real words.
            if parent.label in ("META", "METADATA") and (parent.wrapped or parent.in_clause):
                parent.ignored = self.has_bookkeeping = True
            if parent.word and not parent.ignored:
                raise self._untagged(parent.word, line)
            wraps = parent.label.upper() in WRAPPERS
            node.wrapped = parent.wrapped and wraps
            node.in_clause, node.ignored = parent.in_clause, parent.ignored
            if wraps and not parent.children and (self.forms or not parent.wrapped):
                raise self.error(
                    f"the tree that starts here is still open where another starts, on line {line}."
                    " Add the missing closing bracket, or give the bracket there a label."
                )
            parent.children += 1
        self.stack.append(node)
        self.slots.append(None)

    def name(self, token: str, line: int) -> None:
        node = self.stack[-1]
        if node.ignored:
            node.label = node.label or token
        elif node.children or node.word:
            raise self._untagged(token, line)
        elif node.label:
            node.word = token
        else:
            node.label = token
            node.in_clause |= token.startswith(("IP-", "CP-"))
        if node.label in ("ID", "CODE") or (node.word and node.label in ("META", "METADATA")):
            node.ignored = self.has_bookkeeping = True

    def close(self, line: int) -> None:
        node = self.stack.pop()
        if node.ignored:
            return
        if not (node.word or node.children):
            raise self.error(f"({node.label[:20]}) holds no word. Write it as (TAG word).", line)
        if node.word and not _is_empty(node):
            self.forms.append(intern(unescape(node.word)))
            self.tags.append(intern(node.label))
        elif len(self.forms) > node.start and node.label.upper() not in WRAPPERS:
            self.slots[node.slot] = (intern(_category(node.label)), node.start, len(self.forms))
        if len(self.forms) > MAX_WORDS:
            raise self.error(
                f"the sentence is over the limit of {MAX_WORDS:,} words. "
                "Split it, or close any bracket that was left open."
            )

    def sentence(self, position: int) -> Sentence:
        if not self.forms:
            raise self.error("the tree has only empty elements (-NONE-) and no word. Remove it.")
        return Sentence(
            forms=tuple(self.forms),
            xpos=tuple(self.tags),
            brackets=tuple(filter(None, self.slots)),
            source=intern(self.source),
            line=self.line,
            position=position,
        )

    def _untagged(self, word: str, line: int) -> ProbesError:
        return self.error(
            f"the word {word[:20]!r} has no bracket to itself. Write each word as (TAG word), "
            "and brackets within words as -LRB- and -RRB-.",
            line,
        )
