"""Scores for dependency trees. docs/reference/metrics.md defines each one."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from probes.core.errors import ProbesError
from probes.core.files import to_csv
from probes.data.examples import Batch, Examples, Gold, SentenceExamples
from probes.data.punctuation import scored_words
from probes.data.readers import conll
from probes.data.sentence import Sentence, Split
from probes.data.store.vectors import Vectors
from probes.data.targets.base import Target
from probes.data.targets.dependency import tree_metric
from probes.decoders.dependency import (
    EdgeTypes,
    adjacency,
    arborescence_tree,
    likeliest_tree,
    minimum_spanning_trees,
    read_edges,
    reroot,
    rooted_tree,
    signed_tree,
)
from probes.figures import dependency as figures
from probes.figures.disk import disk_figures
from probes.losses import Prototypes
from probes.methods.base import Blueprint
from probes.methods.baselines import TreeOfLength, _FixedTrees
from probes.methods.offset import OffsetProbe
from probes.scoring.base import Outputs, Scored, Scorer, add_correlations, length_band, note_uncoded

WORD_COLUMNS = (
    *("sentence", "sent_id", "document", "word", "form", "upos", "gold_head", "head"),
    *("gold_relation", "relation", "arc_length", "depth", "scored", "found"),
)
ALPHAS = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
LONGEST_ARC_BAND = 10


@dataclass(frozen=True)
class Reading:
    """What a probe makes of one sentence. Only the words' punctuation tags went into it."""

    sentence: Sentence
    keep: np.ndarray  # (n,); False for punctuation
    distances: np.ndarray | None
    depths: np.ndarray | None
    spanning: np.ndarray | None  # parents in the spanning tree of the kept words
    edges: EdgeTypes | None
    parents: np.ndarray | None = None  # the whole tree, if `spanning` was taken from it

    @property
    def arcs(self) -> tuple[np.ndarray, np.ndarray]:
        """The gold edges between kept words: their dependents and their heads."""
        parents = np.array(self.sentence.heads) - 1
        dependents = np.flatnonzero(self.keep & (parents >= 0) & self.keep[parents])
        return dependents, parents[dependents]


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


class DependencyScorer(Scorer):
    decoders = ("spanning_tree", "sign", "arborescence")

    @property
    def prototypes(self) -> Prototypes | None:
        return getattr(self.probe, "prototypes", None)

    @property
    def per_sentence(self) -> bool:
        return getattr(self.probe.blueprint.target, "average", "corpus") == "sentence"

    def choose_decoder(self, wanted: str | None) -> str:
        if isinstance(self.probe, OffsetProbe):
            if wanted not in (None, "arborescence"):
                raise ProbesError(
                    f"decoder={wanted} reads tree distances, to which probe=offset is not fitted. "
                    "Use decoder=arborescence."
                )
            return "arborescence"
        if self.prototypes is not None:
            return wanted or "arborescence"
        if wanted not in (None, "spanning_tree"):
            raise ProbesError(
                f"decoder={wanted} needs relation prototypes. "
                "Train with probe=polar, or add probe.relations=true to a distance probe."
            )
        return "spanning_tree"

    def conventions(self) -> dict[str, Any]:
        return super().conventions() | {"average": "sentence" if self.per_sentence else "corpus"}

    def tune(self, dev: Examples) -> None:
        """Pick the alpha that gives the best `tree_las`."""
        if self.prototypes is None:
            return
        right = np.zeros(len(ALPHAS))
        for batch, outputs in self.predictions(dev):
            for reading in self.read(self.gold_trees(dev, batch), outputs, typed=True):
                assert reading.distances is not None
                assert reading.edges is not None
                dependents, heads = reading.arcs
                typed = self._right_types(reading, reading.edges.type)
                for index, alpha in enumerate(ALPHAS):
                    tree = arborescence_tree(reading.distances, reading.edges, reading.keep, alpha)
                    right[index] += (typed & (tree[dependents] == heads)).sum()
        self.prototypes.alpha.fill_(ALPHAS[right.argmax()])

    def gold_trees(self, examples: Examples, batch: Batch) -> list[Sentence]:
        gold, sentences = {k: v.numpy() for k, v in batch.gold.items()}, examples.split.sentences
        return [
            gold_tree(sentences[member], {k: v[row] for k, v in gold.items()}, self.punctuation)
            for row, member in enumerate(batch.members)
        ]

    def read(
        self, sentences: list[Sentence], outputs: Outputs, typed: bool = False
    ) -> Iterator[Reading]:
        """Decode sentences of one length."""
        keep = np.array([scored_words(sentence, self.punctuation) for sentence in sentences])
        if isinstance(self.probe, OffsetProbe):
            for row, (sentence, kept) in enumerate(zip(sentences, keep, strict=True)):
                typed_arcs = EdgeTypes(outputs["arcs"][row], outputs["types"][row])
                parents = likeliest_tree(outputs["arcs"][row], outputs["roots"][row], kept)
                among = np.where(kept, parents, -1)
                yield Reading(
                    sentence, kept, outputs["distances"][row], None, among, typed_arcs, parents
                )
            return
        nothing: list[Any] = [None] * len(sentences)
        distances, depths = outputs.get("distances", nothing), outputs.get("depths", nothing)
        spanning, edges = nothing, nothing
        if "distances" in outputs:
            spanning = list(minimum_spanning_trees(outputs["distances"], keep))
        if self.prototypes is not None and (typed or self.decoder != "spanning_tree"):
            prototypes = self.prototypes.vectors.double().numpy()
            edges = [read_edges(points, prototypes) for points in outputs["points"]]
        for parts in zip(sentences, keep, distances, depths, spanning, edges, strict=True):
            yield Reading(*parts)

    def parse(self, sentences: list[Sentence], outputs: Outputs) -> list[Sentence]:
        if "distances" not in outputs:
            return super().parse(sentences, outputs)
        return [self.tree(reading) for reading in self.read(sentences, outputs)]

    def tree(self, reading: Reading) -> Sentence:
        """The sentence with predicted heads and relations, or none if there are no distances."""
        distances, edges, keep = reading.distances, reading.edges, reading.keep
        if distances is None or reading.spanning is None:
            return replace(reading.sentence, heads=(), relations=())
        if edges is None:
            parents = rooted_tree(distances, reading.spanning, reading.depths, keep)
            names = ["dep"] * len(keep)
        else:
            if reading.parents is not None:
                parents = reading.parents
            elif self.decoder == "sign":
                parents = signed_tree(distances, reading.spanning, edges, keep)
            else:
                assert self.prototypes is not None
                parents = arborescence_tree(distances, edges, keep, float(self.prototypes.alpha))
            names = self._names(edges.type[np.arange(len(keep)), parents])
        relations = ("root" if p < 0 else name for p, name in zip(parents, names, strict=True))
        heads = tuple((parents + 1).tolist())
        return replace(reading.sentence, heads=heads, relations=tuple(relations))

    def score(self, examples: Examples) -> Scored:
        sentences = examples.split.sentences
        scored, written = Scored(len(sentences)), [""] * len(sentences)
        shown = figures.choose_examples(sentences)
        rows: list[list[tuple[Any, ...]]] = [[]] * len(sentences)
        gallery: dict[int, figures.Example] = {}
        for batch, outputs in self.predictions(examples, scored):
            add_correlations(scored, batch, outputs)
            readings = list(self.read(self.gold_trees(examples, batch), outputs))
            keep = np.array([reading.keep for reading in readings])
            golds = minimum_spanning_trees(batch.gold["distances"].numpy(), keep)
            for member, reading, gold in zip(batch.members.tolist(), readings, golds, strict=True):
                tree = self.tree(reading)
                rows[member] = self._add_uuas(scored, member, reading, gold, tree)
                self._add_root(scored, member, reading)
                self._add_directed(scored, member, reading, tree)
                written[member] = self._conllu(reading, tree)
                if member in shown:
                    own = reading.parents  # such a probe's distances are on no tree's scale
                    distances = reading.distances if own is None else tree_metric(own)[0]
                    gallery[member] = figures.Example(
                        reading.sentence, tree, reading.keep, distances, reading.depths
                    )
        scored.files[f"predictions/{examples.split.name}.conllu"] = "".join(written)
        words = to_csv(WORD_COLUMNS, (row for each in rows for row in each))
        scored.files[f"scores/{examples.split.name}-words.csv"] = words
        self._note_unseen(scored, examples)
        scored.figures = figures.example_figures([gallery[member] for member in shown])
        if shown:
            scored.figures |= disk_figures(self.probe, examples, shown[0])
        if self.prototypes is not None or isinstance(self.probe, OffsetProbe):
            scored.figures["edge_pca"] = partial(figures.edge_pca, self.probe, examples)
            scored.figures["type_cosines"] = partial(figures.type_cosines, self.probe, examples)
        return scored

    def _add_share(self, scored: Scored, metric: str, member: int, right: np.ndarray) -> None:
        tally = scored.tally(metric)
        if self.per_sentence and len(right):
            tally.add(member, right.mean(), 1)
        else:
            tally.add(member, right.sum(), len(right))

    def _add_uuas(
        self, scored: Scored, member: int, reading: Reading, gold: np.ndarray, tree: Sentence
    ) -> list[tuple[Any, ...]]:
        """Tally the edges of `gold`, the kept words' spanning tree. Returns a row for each word."""
        sentence, blank = reading.sentence, [None] * len(gold)
        depths = tree_metric([head - 1 for head in sentence.heads])[1]
        # Hung from the top, so that each edge belongs to its dependent.
        gold = reroot(gold, int(np.where(reading.keep, depths, np.inf).argmin()))
        counted, found = gold >= 0, None
        if reading.spanning is not None:
            found = adjacency(reading.spanning)[np.arange(len(gold)), gold] & counted
            self._add_share(scored, "uuas", member, found[counted])
            by_length = scored.breakdown("uuas_by_sentence_length")
            by_length.add(member, found.sum(), counted.sum(), length_band(len(gold)))
        columns = (
            sentence.forms,
            sentence.upos or blank,
            sentence.heads,
            tree.heads or blank,
            sentence.types,
            tree.relations or blank,
            [abs(head - word) if head else 0 for word, head in enumerate(sentence.heads, 1)],
            depths.tolist(),
            counted.astype(int).tolist(),
            blank if found is None else found.astype(int).tolist(),
        )
        cells = enumerate(zip(*columns, strict=True), 1)
        return [(member, sentence.name, sentence.document, word, *rest) for word, rest in cells]

    def _add_root(self, scored: Scored, member: int, reading: Reading) -> None:
        # Of a tree's parents, the root's -1 is the least.
        heights = reading.depths if reading.parents is None else reading.parents
        if heights is None:
            return
        tally = scored.tally("root_acc")
        if reading.keep.any():
            root = np.where(reading.keep, heights, np.inf).argmin()
            tally.add(member, reading.sentence.heads[root] == 0, 1)
        else:
            scored.counts["root_acc_undefined"] += 1

    def _add_directed(self, scored: Scored, member: int, reading: Reading, tree: Sentence) -> None:
        """Scores over the gold edges between kept words."""
        if reading.spanning is None:
            return
        dependents, heads = reading.arcs
        joined = adjacency(reading.spanning)[dependents, heads]
        attached = np.array(tree.heads)[dependents] == heads + 1
        right = {}
        if reading.edges is not None:
            typed = self._right_types(reading, reading.edges.undirected_type)
            right["uas"] = joined & reading.edges.points_to_head[dependents, heads]
            right |= {"las": right["uas"] & typed, "type_acc": typed}
            if self.decoder == "arborescence":
                labelled = attached & self._right_types(reading, reading.edges.type)
                right |= {"tree_uas": attached, "tree_las": labelled}
        elif reading.depths is not None:
            right["uas"] = joined & (reading.depths[heads] < reading.depths[dependents])
            right["tree_uas"] = attached
        for metric, found in right.items():
            self._add_share(scored, metric, member, found)
        self._add_breakdowns(scored, member, reading, {"uuas": joined} | right)

    def _add_breakdowns(
        self, scored: Scored, member: int, reading: Reading, right: dict[str, np.ndarray]
    ) -> None:
        dependents, heads = reading.arcs
        types = reading.sentence.types
        relations = [types[dependent] for dependent in dependents]
        spans = abs(dependents - heads).tolist()
        bands = [f"{s:02}" if s < LONGEST_ARC_BAND else f"{LONGEST_ARC_BAND}+" for s in spans]
        tallies = (
            [(scored.tally("type_acc_balanced"), "type_acc", relations)] if "las" in right else []
        )
        for metric in right.keys() & {"uuas", "las"}:
            tallies.append((scored.breakdown(f"{metric}_by_relation"), metric, relations))
            tallies.append((scored.breakdown(f"{metric}_by_arc_length"), metric, bands))
        for tally, metric, strata in tallies:
            for stratum, found in zip(strata, right[metric].tolist(), strict=True):
                tally.add(member, found, 1, stratum)
        if "las" in right:
            band = length_band(len(types))
            scored.breakdown("las_by_sentence_length").add(
                member, right["las"].sum(), len(spans), band
            )

    def _right_types(self, reading: Reading, types: np.ndarray) -> np.ndarray:
        """For each gold edge, whether `types[dependent, head]` names its relation."""
        dependents, heads = reading.arcs
        gold, names = reading.sentence.types, self._names(types[dependents, heads])
        return np.array([gold[d] == name for d, name in zip(dependents, names, strict=True)], bool)

    def _names(self, types: np.ndarray) -> list[str]:
        known = self.probe.blueprint.labels["relations"]
        return [known[index] for index in types.tolist()]

    def _conllu(self, reading: Reading, tree: Sentence) -> str:
        comments, misc = {}, []
        if reading.depths is not None:
            misc = [f"Depth={depth:.3f}" for depth in reading.depths]
        elif reading.edges is None:
            comments["note"] = "this probe gives no direction; the root is the most central word"
        return conll.write(tree, comments, misc)

    def _note_unseen(self, scored: Scored, examples: Examples) -> None:
        if "las" not in scored.metrics:
            return
        known = self.probe.blueprint.labels["relations"]
        by_relation = scored.breakdown("las_by_relation").by_stratum()
        unseen = Counter({r: int(v["count"]) for r, v in by_relation.items() if r not in known})
        scored.counts["unseen_relations"] = unseen.total()
        if unseen:
            named = ", ".join(f"{name} ({count})" for name, count in unseen.most_common())
            scored.notes.append(
                f"Relations in {examples.split.name} that were not seen in training count as "
                f"errors: {named}."
            )
            note_uncoded(scored, examples.split.name)


def add_baseline(
    scored: Scored, name: str, tree: TreeOfLength, split: Split, scorer: Scorer
) -> None:
    """Add `{name}_uuas` and `{name}_dspr` to a split's scores."""
    target = scorer.probe.blueprint.target
    gold = [target.gold(sentence) for sentence in split.sentences]
    fixed = DependencyScorer(_FixedTrees(Blueprint(0, 0, target), tree), scorer.punctuation)
    metrics = fixed.score(SentenceExamples(split, Vectors([]), gold)).metrics
    scored.metrics |= {f"{name}_{metric}": metrics[metric] for metric in ("uuas", "dspr")}
