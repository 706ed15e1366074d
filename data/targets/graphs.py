"""Distances that are no tree's: in the enhanced dependency graph, and a user's own."""

import re
import zipfile
import zlib
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from probes.core.errors import ProbesError, file_error, first_line
from probes.core.workspace import Workspace
from probes.data.corpora.base import UserPath
from probes.data.examples import Gold
from probes.data.sentence import Corpus, Sentence, Split
from probes.data.targets.base import Target

if TYPE_CHECKING:
    from probes.models.base import Model

_ARC = re.compile(r"([0-9]+(?:\.[0-9]+)?):([^:]+).*")
# The recipes are made for tree distances, whose mean is about 4.
_USUAL_MEAN, _TOLERATED_DOUBLINGS = 4, 2


class _KeptDistances(Target):
    """`select` leaves each sentence's matrix in its `distances`."""

    def gold(self, sentence: Sentence) -> Gold:
        size = len(sentence)
        return {"distances": np.frombuffer(sentence.distances, "f4").reshape(size, size)}


class EnhancedTarget(_KeptDistances):
    offers = frozenset({"distances", "relations", "graph"})

    def select(self, corpus: Corpus, model: "Model", workspace: Workspace) -> Corpus:
        splits = {
            n: Split(n, list(map(_with_graph, s.sentences))) for n, s in corpus.splits.items()
        }
        counts = {
            f"{name}/empty_nodes": sum(len(s.enhanced) - len(s) for s in split.sentences)
            for name, split in splits.items()
        }
        return replace(corpus, splits=splits, counts=corpus.counts | counts)


def _with_graph(sentence: Sentence) -> Sentence:
    """Paths run through empty nodes. Parts that only the root joins are joined through it."""
    from scipy.sparse.csgraph import floyd_warshall

    if not sentence.enhanced:
        raise ProbesError(
            f"{sentence.place}: the DEPS column (9) is empty, and target=enhanced reads it. "
            "Use a treebank with enhanced dependencies, such as EWT, or target=dependency."
        )
    size, nodes = len(sentence), sorted(sentence.enhanced, key=lambda node: "." in node[0])
    index = {name: place for place, (name, _) in enumerate(nodes)} | {"0": len(nodes)}
    joined, arcs = np.zeros((len(nodes) + 1,) * 2), set()
    for dependent, (name, column) in enumerate(nodes):
        for text in column.split("|"):
            if not (match := _ARC.fullmatch(text)) or index.get(match[1], dependent) == dependent:
                raise ProbesError(
                    f"{sentence.place}: {text[:40]!r}, in the DEPS of word {name}, names no other "
                    "node of this sentence. Write HEAD:RELATION, with | between several."
                )
            joined[dependent, head := index[match[1]]] = 1
            if max(dependent, head) < size:
                arcs.add((dependent, head, match[2]))
    distances = floyd_warshall(joined[:-1, :-1].copy(), directed=False)[:size, :size]
    if (apart := np.isinf(distances)).any():
        distances[apart] = floyd_warshall(joined, directed=False)[:size, :size][apart]
    if np.isinf(distances).any():
        raise ProbesError(
            f"{sentence.place}: DEPS leaves some words apart from the root. Join them."
        )
    return replace(sentence, distances=distances.astype("f4").tobytes(), arcs=tuple(sorted(arcs)))


class MatrixTarget(_KeptDistances):
    offers = frozenset({"distances", "unknown distances"})

    path: UserPath
    missing: Literal["refuse", "skip"] = "refuse"

    def select(self, corpus: Corpus, model: "Model", workspace: Workspace) -> Corpus:
        _check_ids([each for split in corpus.splits.values() for each in split.sentences])
        try:
            with zipfile.ZipFile(self.path) as archive:
                found = {name: self._read(archive, split) for name, split in corpus.splits.items()}
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            message = f"cannot be read ({first_line(error)}). Write it with numpy.savez."
            raise file_error(self.path, None, message) from None
        splits, counts, notes = {}, dict(corpus.counts), list(corpus.notes)
        first = np.concatenate([m[m > 0] for _, m in next(iter(found.values()))])
        doublings = round(np.log2(_USUAL_MEAN / first.mean())) if len(first) else 0
        scale = 2.0**doublings if abs(doublings) > _TOLERATED_DOUBLINGS else 1
        if scale != 1:
            notes.append(
                f"The distances in {self.path} were multiplied by {scale:g}, to suit the recipe. "
                "The loss and the predicted distances are on that scale; Spearman is on any."
            )
        for name, pairs in found.items():
            kept = [replace(s, distances=(scale * m).astype("f4").tobytes()) for s, m in pairs]
            splits[name], lacking = (
                Split(name, kept),
                len(corpus.splits[name].sentences) - len(kept),
            )
            counts[f"{name}/without_matrix"] = lacking
            counts[f"{name}/unknown_pairs"] = sum(int(np.isnan(m).sum()) for _, m in pairs) // 2
            if lacking:
                notes.append(f"{lacking:,} {name} sentences have no matrix and were left out.")
        return replace(corpus, splits=splits, counts=counts, notes=tuple(notes))

    def _read(self, archive: zipfile.ZipFile, split: Split) -> list[tuple[Sentence, np.ndarray]]:
        names = archive.namelist()
        stored = set(names)
        kept = [each for each in split.sentences if f"{each.name}.npy" in stored]
        if len(kept) < len(split.sentences) and (self.missing == "refuse" or not kept):
            lost = next(each for each in split.sentences if f"{each.name}.npy" not in stored)
            keys = ", ".join(name.removesuffix(".npy")[:60] for name in names[:3])
            raise file_error(
                self.path,
                None,
                f"no matrix for {len(split.sentences) - len(kept):,} {split.name} sentences, such "
                f"as {lost.name} ({lost.place}). Its keys ({keys}, ...) must be sent_ids."
                + " Add target.missing=skip to leave those out."
                * bool(kept),
            )
        pairs = []
        for sentence in kept:
            try:
                pairs.append((sentence, _matrix(archive, sentence)))
            except (ValueError, EOFError) as error:
                message = f"the matrix of {sentence.name} ({sentence.place}) {first_line(error)}"
                raise file_error(self.path, None, message) from None
        if not any((matrix > 0).any() for _, matrix in pairs):
            raise file_error(
                self.path, None, f"every {split.name} distance is 0 or NaN. Give some."
            )
        return pairs


def _check_ids(sentences: list[Sentence]) -> None:
    seen: dict[str, Sentence] = {}
    for sentence in sentences:
        if not sentence.name:
            raise ProbesError(f"{sentence.place}: target=matrix needs a `# sent_id =` line here.")
        if (other := seen.setdefault(sentence.name, sentence)).forms != sentence.forms:
            raise ProbesError(
                f"{sentence.place}: sent_id {sentence.name} is also that of {other.place}, so one "
                "matrix would serve both. Give each sentence its own id."
            )


def _matrix(archive: zipfile.ZipFile, sentence: Sentence) -> np.ndarray:
    """One triangle is enough. The header is checked first, so no more is read than is due."""
    size, npy = len(sentence), np.lib.format
    with archive.open(f"{sentence.name}.npy") as file:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        if shape != (size, size):
            raise ValueError(
                f"has shape {shape}, and the sentence has {size} words. Give ({size}, {size}), "
                "with punctuation and without multiword ranges or empty nodes."
            )
        if dtype.kind not in "fiu":
            raise ValueError(f"holds {dtype.name}. Save it as numbers.")
        file.seek(0)
        matrix = npy.read_array(file, allow_pickle=False).astype(float)
    # Rounding, as in 1 - cosine, is relative to 1 even where every distance is 0.
    epsilon = np.finfo(np.float16 if dtype == np.float16 else np.float32).eps
    slack = 1e-4 * np.nan_to_num(matrix).max() + 8 * float(epsilon)
    if np.isinf(matrix).any() or (matrix < -slack).any():
        raise ValueError("has a negative or infinite distance. Write NaN where one is unknown.")
    if (matrix.diagonal() > slack).any():
        raise ValueError("has a diagonal that is not 0. Give distances, not similarities.")
    if (abs(matrix - matrix.T) > slack).any():
        raise ValueError(
            "is not symmetric. Average it with its transpose, or give one half as NaN."
        )
    matrix = np.fmax(matrix, matrix.T).clip(min=0)
    np.fill_diagonal(matrix, 0)
    return matrix
