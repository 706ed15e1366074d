"""Parse raw text and transcripts with Stanza's models on disk, and cache the parses."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TypeVar

from probes.core.errors import ProbesError, file_error, first_line
from probes.core.messages import progress_bar, quiet
from probes.core.workspace import Workspace, absolute
from probes.data.readers.conll import tree_fault
from probes.data.readers.text import list_files, name_within, read_lines
from probes.data.sentence import MAX_WORDS, Bracket, Sentence

log = logging.getLogger(__name__)

S = TypeVar("S", bound=Sentence)
# paragraphs: running text with blank lines between paragraphs.
# lines: one sentence a line. tokens: the same, with words already separated by spaces.
Layout = Literal["paragraphs", "lines", "tokens"]
Fields = dict[str, Any]  # the fields of a Sentence, in a form that JSON can hold

FORMAT = 1
# Passages are parsed and cached this many at a time, so an interrupted parse resumes.
BLOCK = 500

_TREE_PROCESSORS = {"dependency": "depparse", "constituency": "constituency"}
_WORD_FIELDS = {"lemmas": "lemma", "upos": "upos", "xpos": "xpos", "features": "feats"}


def parse_words(
    sentences: Sequence[S],
    language: str,
    target: str,
    workspace: Workspace,
    model_dir: str | Path | None = None,
) -> list[S]:
    """Add tags, and the kind of tree that `target` needs, to sentences whose words are fixed."""
    parser = Parser(language, target, workspace, model_dir, "tokens")
    parses = parser.parse([list(sentence.words) for sentence in sentences])
    return [
        _annotated(sentence, fields | {"forms": sentence.forms})
        for sentence, (fields,) in zip(sentences, parses, strict=True)
    ]


def parse_files(path: Path, parser: "Parser") -> list[Sentence]:
    """Parse a text file, or a folder's .txt files, each of which is then one document."""
    sentences = []
    files = list_files(path, (".txt",))
    for file in files:
        document = name_within(path, file) if len(files) > 1 else ""
        passages = list(_passages(file, parser.layout))
        if not passages:
            raise file_error(file, None, "no text. Check that this is the right file.")
        texts = [text.split() if parser.layout == "tokens" else text for _, text in passages]
        position = 0
        for (passage_line, _), parses in zip(passages, parser.parse(texts), strict=True):
            for fields in parses:
                blank = Sentence(
                    forms=(),
                    name=f"{file.name}-{position + 1}",
                    document=document,
                    source=str(file),
                    line=passage_line + fields["lines_before"],
                    position=position,
                )
                sentences.append(_annotated(blank, fields))
                position += 1
    return sentences


class Parser:
    """Stanza's pipeline for one language, loaded only when a parse is not in the cache."""

    def __init__(
        self,
        language: str,
        target: str,
        workspace: Workspace,
        model_dir: str | Path | None,
        layout: Layout,
    ) -> None:
        if target == "phonemes":
            raise ProbesError(
                f"Parsed text has nothing for target={target}. "
                "Choose target=dependency, constituency or wordnet."
            )
        self.workspace = workspace
        self.layout = layout
        self.tree = _TREE_PROCESSORS.get(target, "depparse")
        self.processors = f"tokenize,pos,lemma,{self.tree}"
        self.folder = absolute(model_dir or _default_folder())
        self.language = language  # as typed, for the errors of the next line
        self.language = self._installed_language()

    def parse(self, passages: Sequence[str | list[str]]) -> list[list[Fields]]:
        """Parse each passage, which is a text or a list of words, into a list of sentences."""
        files = [self.folder / "resources.json", *sorted(self.folder.glob(f"{self.language}/*/*"))]
        models = [self.workspace.checksum(file) for file in files if file.is_file()]
        key = ["parse", FORMAT, version("stanza"), models, self.language, self.tree, self.layout]
        parses = []
        for start in progress_bar(range(0, len(passages), BLOCK), desc="parse", delay=1):
            block = passages[start : start + BLOCK]
            parses += self._cached_parse(key, block)
        return parses

    def _cached_parse(self, key: list[Any], block: Sequence[str | list[str]]) -> Any:
        return self.workspace.remember([key, block], lambda: self._run(block))

    def _installed_language(self) -> str:
        """Resolve an alias such as `english` to Stanza's code, and check that its model exists."""
        try:
            resources = json.loads((self.folder / "resources.json").read_bytes())
            language = resources[self.language.lower()].get("alias", self.language.lower())
            processors = resources[language]
        except (OSError, ValueError, TypeError, AttributeError):
            raise self._missing("it has no readable resources.json") from None
        except KeyError:
            raise self._missing("its resources.json does not list that language") from None
        if self.tree not in processors:
            raise ProbesError(
                f"Stanza lists no {self.tree} model for dataset.language={self.language} in "
                f"{self.folder}. Choose another target, or bring a treebank of your own."
            )
        if not any(self.folder.glob(f"{language}/{self.tree}/*.pt")):
            raise self._missing(f"it has no {language}/{self.tree} model")
        return str(language)

    def _missing(self, cause: str) -> ProbesError:
        """Make the error for missing models, with the command that downloads them."""
        call = f"stanza.download({self.language!r}, {str(self.folder)!r})"
        return ProbesError(
            f"No Stanza models for dataset.language={self.language} in {self.folder}: {cause}. "
            f'Fetch them with python -c "import stanza; {call}", or set dataset.stanza_dir to '
            "the folder that holds them."
        )

    @cached_property
    def _pipeline(self) -> Any:
        import stanza

        log.info("Parsing with Stanza's %s models from %s", self.language, self.folder)
        try:
            with quiet("stanza"):
                return stanza.Pipeline(
                    self.language,
                    str(self.folder),
                    processors=self.processors,
                    download_method=None,
                    tokenize_pretokenized=self.layout == "tokens",
                    tokenize_no_ssplit=self.layout == "lines",
                )
        except MemoryError:
            raise
        except Exception as error:  # a missing, damaged or outdated file can raise anything
            raise self._missing(f"one could not be loaded ({first_line(error)})") from None

    def _run(self, passages: Sequence[str | list[str]]) -> list[list[Fields]]:
        """Run Stanza on passages that are not in the cache."""
        if self.layout == "tokens":
            sentences = self._pipeline(list(passages)).sentences
            return [[self._fields(sentence, "")] for sentence in sentences]
        return [
            [self._fields(sentence, document.text) for sentence in document.sentences]
            for document in self._pipeline.bulk_process(list(passages))
        ]

    def _fields(self, parsed: Any, text: str) -> Fields:
        """Convert one of Stanza's sentences. `text` is its passage, or "" if it came as words."""
        words = parsed.words
        forms = []
        for word in words:
            # Stanza replaces a very long token, such as a web address, with a placeholder.
            if text and word.text == "<UNK>":
                forms.append(text[word.parent.start_char : word.parent.end_char])
            else:
                forms.append(word.text)
        fields: Fields = {"forms": [_single_spaced(form) for form in forms]}
        for name, attribute in _WORD_FIELDS.items():
            fields[name] = [_single_spaced(getattr(word, attribute) or "_") for word in words]
        if self.tree == "depparse":
            fields["heads"] = [int(word.head) for word in words]
            fields["relations"] = [word.deprel for word in words]
        else:
            fields["brackets"] = _brackets(parsed.constituency)
        fields["lines_before"] = text.count("\n", 0, parsed.tokens[0].start_char)
        return fields


def _single_spaced(text: str) -> str:
    """Turn tabs and line ends into spaces, because they would break the files that we write."""
    return re.sub(r"\s+", " ", text)


def _default_folder() -> str:
    from stanza.resources.common import DEFAULT_MODEL_DIR

    return str(DEFAULT_MODEL_DIR)


def _passages(file: Path, layout: Layout) -> Iterator[tuple[int, str]]:
    """Yield the first line number and the text of each paragraph or line."""
    first = 0
    lines: list[str] = []
    for number, line in chain(read_lines(file), [(0, "")]):
        if line.strip():
            if not lines:
                first = number
            lines.append(line)
            if layout != "paragraphs" and len(line.split()) > MAX_WORDS:
                message = f"the sentence is over the limit of {MAX_WORDS:,} words. Split it."
                raise file_error(file, number, message)
        if lines and (layout != "paragraphs" or not line.strip()):
            yield first, "\n".join(lines)
            lines = []


def _brackets(tree: Any) -> list[Bracket]:
    """List the phrases of Stanza's tree, parent first, without ROOT and the tags."""
    brackets: list[Bracket] = []
    stack = _children_with_starts(tree, 0)[::-1]
    while stack:
        node, start = stack.pop()
        if not node.is_preterminal():
            brackets.append((node.label, start, start + len(node.leaf_labels())))
            stack += _children_with_starts(node, start)[::-1]
    return brackets


def _children_with_starts(node: Any, start: int) -> list[tuple[Any, int]]:
    """Pair each child with the index of its first word."""
    children = []
    for child in node.children:
        children.append((child, start))
        start += len(child.leaf_labels())
    return children


def _annotated(sentence: S, fields: Fields) -> S:
    """Copy a parse into a sentence, and check its length and its tree."""
    columns: dict[str, Any] = {
        name: tuple(values) for name, values in fields.items() if name != "lines_before"
    }
    if "brackets" in columns:
        columns["brackets"] = tuple(map(tuple, columns["brackets"]))
    annotated = replace(sentence, **columns)
    if len(annotated) > MAX_WORDS:
        raise ProbesError(
            f"{sentence.place}: the sentence is over the limit of {MAX_WORDS:,} words. Split it."
        )
    fault = tree_fault(annotated.heads) if annotated.heads else None
    if fault:
        cause = fault[1].partition(". ")[0]  # the usual fix, to edit the heads, does not apply
        raise ProbesError(f"{sentence.place}: in Stanza's parse, {cause}. Remove this sentence.")
    return annotated
