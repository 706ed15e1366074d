"""Which rows of a stored subword matrix belong to which word."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from probes.core.files import digest
from probes.core.workspace import Workspace, absolute
from probes.data.encoders.hub.alignment import Aligner
from probes.data.encoders.hub.checkpoint import Checkpoint
from probes.data.sentence import Sentence


@dataclass(frozen=True)
class Tokens:
    """Of `count` rows, word i has `starts[i]:ends[i]`."""

    count: int
    starts: Sequence[int]
    ends: Sequence[int]


class StoredTokenizer:
    """A file does not say how its tokenizer was called, so that is told from the lengths."""

    def __init__(self, name: str, workspace: Workspace) -> None:
        folder = absolute(name)
        if folder.is_dir():  # it need hold no model
            files = [f for f in sorted(folder.iterdir()) if f.suffix in (".json", ".txt", ".model")]
            self.checkpoint = Checkpoint(
                str(folder), None, digest([workspace.checksum(file) for file in files])
            )
        else:
            self.checkpoint = Checkpoint.find(name, None, workspace)
        self.identity = digest(self.checkpoint.identity())

    def best_fit(
        self, sentences: Sequence[Sentence], stored: Sequence[int], counts: Counter[str]
    ) -> list[Tokens]:
        """The one way of tokenising under which most sentences have their `stored` lengths."""
        best: tuple[int, list[Tokens], Counter[str]] = (-1, [], Counter())
        for tokens, substituted in self._ways(sentences):
            right = sum(each.count == count for each, count in zip(tokens, stored, strict=True))
            best = max(best, (right, tokens, substituted), key=lambda way: way[0])
            if right == len(stored):
                break
        counts.update(best[2])
        return best[1]

    def _ways(self, sentences: Sequence[Sentence]) -> Iterator[tuple[list[Tokens], Counter[str]]]:
        aligner, counts = Aligner(self.checkpoint, needs_start=False), Counter[str]()
        bare = [Tokens(len(a.ids), a.starts, a.ends) for a in aligner.align(sentences, counts)]
        before, after = len(aligner.prefix), len(aligner.suffix)
        # With the tokenizer's own start and end tokens; with a start token added; with none.
        for added in dict.fromkeys([(before, after), (before or 1, after), (0, 0)]):
            yield [_wrapped(each, *added) for each in bare], counts
        pieces = aligner.tokenizer.backend_tokenizer.model if aligner.tokenizer.is_fast else None
        if type(pieces).__name__ == "WordPiece":
            yield [_wrapped(_word_pieces(pieces, each), 1, 1) for each in sentences], Counter()


def _wrapped(tokens: Tokens, before: int, after: int) -> Tokens:
    starts, ends = ([row + before for row in rows] for rows in (tokens.starts, tokens.ends))
    return Tokens(before + tokens.count + after, starts, ends)


def _word_pieces(pieces: Any, sentence: Sentence) -> Tokens:
    """Hewitt and Manning's script splits each form as it is written, and not at its punctuation."""
    sizes = [sum(len(pieces.tokenize(part)) for part in form.split()) for form in sentence.forms]
    ends = list(accumulate(sizes))
    return Tokens(ends[-1], [0, *ends[:-1]], ends)
