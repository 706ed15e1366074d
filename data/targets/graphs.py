"""Targets whose distances are not a tree's: enhanced dependencies, and a user's own matrices."""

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

# One item of the DEPS column, such as 4:nmod:of or 8.1:obj: its head, and its type.
_ARC = re.compile(r"([0-9]+(?:\.[0-9]+)?):([^:]+).*")
# The recipes are made for tree distances, whose mean is about 4.
_USUAL_MEAN = 4
_TOLERATED_DOUBLINGS = 2  # a mean within this many factors of 2 of that is not rescaled


class _StoredDistances(Target):
    """A target whose `select` stores each sentence's matrix in `Sentence.distances`."""

    def gold(self, sentence: Sentence) -> Gold:
        """Return the stored `distances`, (n, n)."""
        size = len(sentence)
        return {"distances": np.frombuffer(sentence.distances, "f4").reshape(size, size)}


class EnhancedTarget(_StoredDistances):
    """`target=enhanced`: shortest paths in the undirected graph of CoNLL-U's DEPS column."""

    offers = frozenset({"distances", "relations", "graph"})

    def select(self, corpus: Corpus, model: "Model", workspace: Workspace) -> Corpus:
        """Add each sentence's distances and arcs, and count the empty nodes."""
        splits = {}
        counts = dict(corpus.counts)
        for name, split in corpus.splits.items():
            sentences = [_with_graph(sentence) for sentence in split.sentences]
            splits[name] = Split(name, sentences)
            nodes = sum(len(sentence.enhanced) for sentence in sentences)
            counts[f"{name}/empty_nodes"] = nodes - split.words
        return replace(corpus, splits=splits, counts=counts)


def _with_graph(sentence: Sentence) -> Sentence:
    """Add the enhanced graph's arcs between words, and its path lengths.

    Paths run through empty nodes. They use the root only if there is no other way.
    """
    from scipy.sparse.csgraph import floyd_warshall

    if not sentence.enhanced:
        raise ProbesError(
            f"{sentence.place}: the DEPS column (9) is empty, and target=enhanced reads it. "
            "Use a treebank with enhanced dependencies, such as EWT, or target=dependency."
        )
    size = len(sentence)
    # The words come first, then the empty nodes, whose ids have a dot, and last the root.
    nodes = sorted(sentence.enhanced, key=lambda node: "." in node[0])
    index_of = {node_id: index for index, (node_id, _) in enumerate(nodes)} | {"0": len(nodes)}
    adjacency = np.zeros((len(nodes) + 1, len(nodes) + 1))
    arcs = set()
    for dependent, (node_id, deps) in enumerate(nodes):
        for text in deps.split("|"):
            match = _ARC.fullmatch(text)
            if not match or match[1] not in index_of or index_of[match[1]] == dependent:
                raise ProbesError(
                    f"{sentence.place}: {text[:40]!r}, in the DEPS of word {node_id}, names no "
                    "other node of this sentence. Write HEAD:RELATION, with | between several."
                )
            head = index_of[match[1]]
            adjacency[dependent, head] = 1
            if dependent < size and head < size:
                arcs.add((dependent, head, match[2]))

    without_root = adjacency[:-1, :-1].copy()
    distances = floyd_warshall(without_root, directed=False)[:size, :size]
    unconnected = np.isinf(distances)
    if unconnected.any():
        through_root = floyd_warshall(adjacency, directed=False)[:size, :size]
        distances[unconnected] = through_root[unconnected]
    if np.isinf(distances).any():
        raise ProbesError(
            f"{sentence.place}: DEPS leaves some words apart from the root. Join them."
        )
    return replace(sentence, distances=distances.astype("f4").tobytes(), arcs=tuple(sorted(arcs)))


class MatrixTarget(_StoredDistances):
    """`target=matrix`: the user's own distances, from an .npz file with a matrix a `sent_id`."""

    offers = frozenset({"distances", "unknown distances"})

    path: UserPath
    missing: Literal["refuse", "skip"] = "refuse"

    def select(self, corpus: Corpus, model: "Model", workspace: Workspace) -> Corpus:
        """Read, check and rescale each sentence's matrix, and count what is missing."""
        _check_ids([sentence for split in corpus.splits.values() for sentence in split.sentences])
        try:
            with zipfile.ZipFile(self.path) as archive:
                by_split = {
                    name: self._read(archive, split) for name, split in corpus.splits.items()
                }
        except (OSError, zipfile.BadZipFile, zlib.error) as error:
            message = f"cannot be read ({first_line(error)}). Write it with numpy.savez."
            raise file_error(self.path, None, message) from None

        splits = {}
        counts = dict(corpus.counts)
        notes = list(corpus.notes)
        first_split = next(iter(by_split.values()))
        scale = _recipe_scale([matrix for _, matrix in first_split])
        if scale != 1:
            notes.append(
                f"The distances in {self.path} were multiplied by {scale:g}, to suit the recipe. "
                "The loss and the predicted distances are on that scale; Spearman is unaffected."
            )
        for name, pairs in by_split.items():
            sentences = [
                replace(sentence, distances=(scale * matrix).astype("f4").tobytes())
                for sentence, matrix in pairs
            ]
            splits[name] = Split(name, sentences)
            skipped = len(corpus.splits[name].sentences) - len(sentences)
            unknown_entries = sum(int(np.isnan(matrix).sum()) for _, matrix in pairs)
            counts[f"{name}/without_matrix"] = skipped
            counts[f"{name}/unknown_pairs"] = unknown_entries // 2
            if skipped:
                notes.append(f"{skipped:,} {name} sentences have no matrix and were left out.")
        return replace(corpus, splits=splits, counts=counts, notes=tuple(notes))

    def _read(self, archive: zipfile.ZipFile, split: Split) -> list[tuple[Sentence, np.ndarray]]:
        """Pair each sentence of a split with its matrix, if it has one."""
        names = archive.namelist()
        stored = set(names)
        present = [sentence for sentence in split.sentences if f"{sentence.name}.npy" in stored]
        absent = [sentence for sentence in split.sentences if f"{sentence.name}.npy" not in stored]
        if absent and (self.missing == "refuse" or not present):
            keys = ", ".join(name.removesuffix(".npy")[:60] for name in names[:3])
            message = (
                f"no matrix for {len(absent):,} {split.name} sentences, such as {absent[0].name} "
                f"({absent[0].place}). Its keys ({keys}, ...) must be sent_ids."
            )
            if present:
                message += " Add target.missing=skip to leave those out."
            raise file_error(self.path, None, message)
        pairs = []
        for sentence in present:
            try:
                pairs.append((sentence, _matrix(archive, sentence)))
            except (ValueError, EOFError) as error:
                message = f"the matrix of {sentence.name} ({sentence.place}) {first_line(error)}"
                raise file_error(self.path, None, message) from None
        if not any((matrix > 0).any() for _, matrix in pairs):
            message = f"every {split.name} distance is 0 or NaN. Give some that are positive."
            raise file_error(self.path, None, message)
        return pairs


def _recipe_scale(matrices: list[np.ndarray]) -> float:
    """Return the power of two that brings the mean distance near 4, or 1 if it is near enough."""
    distances = np.concatenate([matrix[matrix > 0] for matrix in matrices])
    doublings = round(np.log2(_USUAL_MEAN / distances.mean())) if len(distances) else 0
    return 2.0**doublings if abs(doublings) > _TOLERATED_DOUBLINGS else 1


def _check_ids(sentences: list[Sentence]) -> None:
    """Refuse a sentence with no `sent_id`, and different sentences with the same one."""
    seen: dict[str, Sentence] = {}
    for sentence in sentences:
        if not sentence.name:
            raise ProbesError(f"{sentence.place}: target=matrix needs a `# sent_id =` line here.")
        other = seen.setdefault(sentence.name, sentence)
        if other.forms != sentence.forms:
            raise ProbesError(
                f"{sentence.place}: sent_id {sentence.name} is also that of {other.place}, so one "
                "matrix would serve both. Give each sentence its own id."
            )


def _matrix(archive: zipfile.ZipFile, sentence: Sentence) -> np.ndarray:
    """Read and check a sentence's matrix, and fill in a triangle that was left as NaN."""
    size = len(sentence)
    npy = np.lib.format
    with archive.open(f"{sentence.name}.npy") as file:
        # Check the header first, so that a huge array is never read.
        if npy.read_magic(file) == (1, 0):
            shape, _, dtype = npy.read_array_header_1_0(file)
        else:
            shape, _, dtype = npy.read_array_header_2_0(file)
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
    tolerance = 1e-4 * np.nan_to_num(matrix).max() + 8 * float(epsilon)
    if np.isinf(matrix).any() or (matrix < -tolerance).any():
        raise ValueError("has a negative or infinite distance. Write NaN where one is unknown.")
    if (matrix.diagonal() > tolerance).any():
        raise ValueError("has a diagonal that is not 0. Give distances, not similarities.")
    if (abs(matrix - matrix.T) > tolerance).any():
        raise ValueError(
            "is not symmetric. Average it with its transpose, or give one half as NaN."
        )
    matrix = np.fmax(matrix, matrix.T).clip(min=0)
    np.fill_diagonal(matrix, 0)
    return matrix
