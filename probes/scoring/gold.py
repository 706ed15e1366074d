"""The gold side of dependency scores. No probe goes into it, so a sweep's fits share it."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from xxhash import xxh3_128_digest

from probes.core.files import csv_lines
from probes.data.examples import Batch, Gold
from probes.data.punctuation import scored_words
from probes.data.sentence import Sentence, Split
from probes.data.targets.base import Target
from probes.data.targets.dependency import tree_metric
from probes.decoders.dependency import adjacency, minimum_spanning_trees, reroot, rooted_tree

WORD_COLUMNS = (
    *("sentence", "sent_id", "document", "word", "form", "upos", "gold_head", "head"),
    *("gold_relation", "relation", "arc_length", "depth", "scored", "found"),
)
LONGEST_ARC_BAND = 10
_BANDS = np.array([*(f"{span:02}" for span in range(LONGEST_ARC_BAND)), f"{LONGEST_ARC_BAND}+"])


def gold_tree(sentence: Sentence, gold: Gold, punctuation: str) -> Sentence:
    """The sentence with the heads that a target's arrays stand for, if they are not its own."""
    if "distances" not in gold:
        return sentence
    distances, depths, heads = gold["distances"], gold.get("depths"), np.array(sentence.heads)
    if len(heads):
        same_edges = (adjacency(heads - 1) == (distances == 1)).all()
        if same_edges and (depths is None or heads[depths.argmin()] == 0):
            return sentence
    keep = scored_words(sentence, punctuation)
    spanning = minimum_spanning_trees(distances[None], keep[None])[0]
    parents = rooted_tree(distances, spanning, depths, keep)
    return replace(sentence, heads=tuple((parents + 1).tolist()))


def with_gold_trees(split: Split, target: Target, punctuation: str) -> Split:
    if "relations" not in target.offers:
        return split
    return Split(split.name, [gold_tree(s, target.gold(s), punctuation) for s in split.sentences])


class GoldTrees:
    """Sentences of one length. Each array has an entry for each word, (batch, n)."""

    def __init__(self, split: Split, members: np.ndarray, gold: Gold, punctuation: str) -> None:
        self.members = members
        self.sentences = [
            gold_tree(split.sentences[member], {k: v[row] for k, v in gold.items()}, punctuation)
            for row, member in enumerate(members)
        ]
        self.keep = np.array([scored_words(s, punctuation) for s in self.sentences])
        self.parents = np.array([sentence.heads for sentence in self.sentences]) - 1
        self.types = np.array([sentence.types for sentence in self.sentences], object)
        self.depths = np.array([tree_metric(parents)[1] for parents in self.parents.tolist()])
        self.spans = abs(self.parents - np.arange(self.keep.shape[1])) * (self.parents >= 0)
        # True at the dependent of each edge between kept words.
        self.arcs = self.keep & (self.parents >= 0) & np.take_along_axis(self.keep, self.parents, 1)
        # The kept words' spanning tree, hung from the top so that each edge is its dependent's.
        tops = np.where(self.keep, self.depths, np.inf).argmin(1)
        trees = minimum_spanning_trees(gold["distances"], self.keep)
        self.spanning = np.array(list(map(reroot, trees, tops)))

    @classmethod
    def of(cls, split: Split, batch: Batch, punctuation: str) -> Self:
        """Kept with the split, under all that it is made from."""
        gold = {k: v.numpy() for k, v in batch.gold.items() if k in ("distances", "depths")}
        key = (
            cls,
            punctuation,
            *(xxh3_128_digest(a.tobytes()) for a in (batch.members, *gold.values())),
        )
        if key not in split.derived:
            split.derived[key] = cls(split, batch.members, gold, punctuation)
        found: Self = split.derived[key]
        return found

    @property
    def arc_bands(self) -> np.ndarray:
        """The strata of a breakdown by arc length; their names sort in order."""
        return _BANDS[np.minimum(self.spans, LONGEST_ARC_BAND)]

    def at_heads(self, pairs: np.ndarray) -> np.ndarray:
        """Each word's entry for its gold head, (batch, n, n) -> (batch, n)."""
        return np.take_along_axis(pairs, self.parents[..., None], 2)[..., 0]

    def word_rows(self, trees: list[Sentence], found: np.ndarray | None) -> list[str]:
        """Each sentence's lines under `WORD_COLUMNS`."""
        blank = [""] * self.keep.shape[1]
        names = sorted({name for tree in trees for name in tree.relations} - {""})
        cells = dict(zip(names, csv_lines([name] for name in names), strict=True)) | {"": ""}
        marks = [blank] * len(trees) if found is None else found.astype(int).tolist()
        return [
            "".join(
                f"{word},{head},{gold},{cells[relation]},{place},{mark}\n"
                for word, gold, place, head, relation, mark in zip(
                    *fixed, tree.heads or blank, tree.relations or blank, own, strict=True
                )
            )
            for fixed, tree, own in zip(self._cells, trees, marks, strict=True)
        ]

    @cached_property
    def _cells(self) -> list[tuple[list[str], ...]]:
        """For each sentence, the three runs of columns that are the same for every probe."""
        places = np.stack([self.spans, self.depths, self.spanning >= 0], -1).tolist()
        cells = []
        for member, s, place in zip(self.members.tolist(), self.sentences, places, strict=True):
            words = enumerate(zip(s.forms, s.upos or [None] * len(s), s.heads, strict=True), 1)
            named = ((member, s.name, s.document, number, *rest) for number, rest in words)
            cells.append(tuple(map(csv_lines, (named, zip(s.types), place))))
        return cells
