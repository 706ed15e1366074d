"""Do edges of one type point the same way? The polar probe's question, in any geometry."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from probes.analyses.base import Analysis
from probes.analyses.phrases import Space, require_tree_geometry
from probes.core.errors import ProbesError
from probes.core.parts import Natural
from probes.data.punctuation import scored_words
from probes.data.sentence import Sentence, Split
from probes.data.spans import Span, borders, branching_spans
from probes.decoders.constituency import chains
from probes.figures.style import MUTED, RIGHT, new_figure, shorten
from probes.methods.distance import DistanceProbe
from probes.methods.phrases import phrase_positions
from probes.metrics.statistic import Tally
from probes.pipeline.evaluate import Evaluation
from probes.pipeline.outcome import Outcome
from probes.scoring.base import Scored, note_unseen
from probes.scoring.gold import with_gold_trees

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Link = tuple[Span, Span, str, bool]  # the upper node, the lower, the type, and whether it is scored

_BATCH_WORDS = 4096
COLUMNS = {
    "type_acc": "Accuracy",
    "untrained_type_acc": "Untrained B",
    "majority_type_acc": "Commonest type",
    "type_acc_balanced": "Balanced",
    "untrained_type_acc_balanced": "Balanced, untrained B",
}

SHOWN_TYPES = 12


@dataclass(frozen=True)
class Edges:
    vectors: Tensor  # (edges, rank)
    types: list[str]
    sentences: list[int]
    scored: list[bool]


class Directions(Analysis):
    caption = "How often an edge's direction gives its type."
    columns = COLUMNS

    seed: Natural = 0  # of the untrained B

    def check(self, evaluation: Evaluation) -> None:
        require_tree_geometry(evaluation, "directions")

    def run(self, evaluation: Evaluation) -> Outcome:
        space, train = Space(evaluation, self.seed), evaluation.training_split()
        counts = Counter(chain.from_iterable(_scored_types(train, space, "none")))
        if len(counts) < 2:
            raise ProbesError(
                f"{train.sentences[0].place}: analysis=directions needs labelled edges, and the "
                f"training data has {len(counts)} kind of them. Use a labelled treebank."
            )
        known = [name for name, _ in counts.most_common()]
        punctuation, target = evaluation.setup.corpus.punctuation, evaluation.experiment.target
        splits = {n: with_gold_trees(s, target, punctuation) for n, s in evaluation.splits.items()}
        scored = {name: Scored(len(split.sentences)) for name, split in splits.items()}
        for prefix, probe in (("", space.probe), ("untrained_", space.untrained(train))):
            prototypes = _prototypes(_edges(space, probe, train, "none"), known)
            for name, split in splits.items():
                for edges in _edges(space, probe, split, punctuation):
                    best = (edges.vectors @ prototypes.T).abs().argmax(1).tolist()
                    _add(scored[name], prefix, edges, [known[index] for index in best])
        usual = Counter(chain.from_iterable(_scored_types(train, space, punctuation)))
        commonest = max(known, key=usual.__getitem__)
        for name, split in splits.items():
            types = _scored_types(split, space, punctuation)
            for member, row in enumerate(types):
                scored[name].tally("majority_type_acc").add(member, row.count(commonest), len(row))
            scored[name].counts["edges"] = sum(map(len, types))
            note_unseen(scored[name], name, Counter(chain.from_iterable(types)), known)
            scored[name].figures["directions"] = partial(by_type, scored[name].breakdowns)
        return Outcome(scored)


def _links(sentence: Sentence, space: Space, punctuation: str) -> list[Link]:
    """From head to dependent, or from a phrase to each phrase directly within it."""
    if space.bracketed:
        labels = chains(sentence)
        return [
            (span, child, labels[child][0], True)
            for span, cuts in borders(branching_spans(sentence)).items()
            for child in pairwise(cuts)
            if labels[child]
        ]
    keep, types = scored_words(sentence, punctuation), sentence.types
    return [
        ((head - 1, head), (word, word + 1), types[word], keep[word] and keep[head - 1])
        for word, head in enumerate(sentence.heads)
        if head
    ]


def _edges(space: Space, probe: DistanceProbe, split: Split, punctuation: str) -> Iterator[Edges]:
    everything = space.positions(split, probe)
    for length in np.unique(split.lengths).tolist():
        alike = np.flatnonzero(split.lengths == length)
        for members in np.array_split(alike, -(-len(alike) * length // _BATCH_WORDS)):
            sentences = [split.sentences[member] for member in members]
            nodes = everything[split.starts[members, None] + np.arange(length)]
            places = [{(word, word + 1): word for word in range(length)}] * len(members)
            if space.bracketed:
                nodes, places = phrase_positions(space.geometry, nodes, sentences)
            found = [
                (row, places[row][upper], places[row][lower], kind, counts)
                for row, sentence in enumerate(sentences)
                for upper, lower, kind, counts in _links(sentence, space, punctuation)
            ]
            if found:
                row, upper, lower, types, scored = map(list, zip(*found, strict=True))
                vectors = space.geometry.direction(nodes[row, upper], nodes[row, lower])
                yield Edges(vectors, types, members[row].tolist(), scored)


def _prototypes(batches: Iterator[Edges], known: list[str]) -> Tensor:
    """The direction of each type's mean edge, (types, rank)."""
    names = np.array(known)[:, None]
    sums = [torch.from_numpy(names == e.types).double() @ e.vectors for e in batches]
    return normalize(torch.stack(sums).sum(0), dim=1)


def _add(scored: Scored, prefix: str, edges: Edges, predicted: list[str]) -> None:
    columns = edges.sentences, edges.types, predicted, edges.scored
    for member, gold, found, counts in zip(*columns, strict=True):
        scored.tally(f"{prefix}type_acc").add(member, gold == found, counts)
        scored.tally(f"{prefix}type_acc_balanced").add(member, gold == found, counts, gold)
        scored.breakdown(f"{prefix}type_acc_by_type").add(member, gold == found, counts, gold)


def _scored_types(split: Split, space: Space, punctuation: str) -> list[list[str]]:
    links = (_links(sentence, space, punctuation) for sentence in split.sentences)
    return [[kind for _, _, kind, counts in row if counts] for row in links]


def by_type(breakdowns: Mapping[str, Tally]) -> "Figure":
    """How often each common type of edge is named, with a trained B and an untrained one."""
    figure = new_figure(7.5, 3.8)
    axes = figure.subplots()
    axes.set(title="Edge types read from directions", ylabel="accuracy (%)", ylim=(0, 100))
    if not breakdowns:
        return figure
    counts = {name: s["count"] for name, s in breakdowns["type_acc_by_type"].by_stratum().items()}
    shown = sorted(counts, key=lambda name: -counts[name])[:SHOWN_TYPES]
    sides = (("", "trained B", RIGHT, -0.2), ("untrained_", "untrained B", MUTED, 0.2))
    for prefix, label, colour, shift in sides:
        scores = breakdowns[f"{prefix}type_acc_by_type"].by_stratum()
        heights = [100 * scores[name]["score"] for name in shown]
        axes.bar(np.arange(len(shown)) + shift, heights, 0.4, color=colour, label=label)
    axes.set_xticks(
        range(len(shown)), [f"{shorten(n, 9)}\n{counts[n]:,.0f}" for n in shown], size=8
    )
    figure.legend(loc="outside upper right", ncols=2)
    return figure
