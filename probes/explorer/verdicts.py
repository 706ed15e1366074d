"""Trees as the page draws them, and a verdict on each arc or phrase, by the rules of the scores."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from probes.data.punctuation import scored_words
from probes.data.sentence import Sentence
from probes.data.spans import Span, branching_spans, leaf_metric, parent_first
from probes.data.targets.dependency import tree_metric
from probes.decoders.constituency import chains
from probes.decoders.dependency import minimum_spanning_trees
from probes.metrics import parseval

# One letter for each arc or phrase. page/data.js has the same.
RIGHT, WRONG_HEAD, WRONG_LABEL, UNSCORED, NO_GOLD = "rhl-?"

Verdicts = tuple[list[str], list[str], tuple[int, int]]  # gold, predicted, and (right, total)


@dataclass(frozen=True)
class Judge:
    """Compares trees as `metric` does: tree_las, tree_uas, uuas, labelled_f1 or parseval_f1."""

    metric: str

    @classmethod
    def for_metrics(cls, metrics: Sequence[str]) -> "Judge":
        """The strictest judge for a probe that has these metrics."""
        if "las" in metrics:  # with any decoder, its trees have heads and labels
            return cls("tree_las")
        return cls(metrics[0])

    @property
    def phrases(self) -> bool:
        """Whether the trees are constituency trees."""
        return self.metric in ("labelled_f1", "parseval_f1")

    @property
    def labelled(self) -> bool:
        """Whether the probe predicts labels."""
        return self.metric in ("tree_las", "labelled_f1")

    @property
    def directed(self) -> bool:
        """Whether the probe predicts which end of an edge is the head."""
        return self.metric != "uuas"

    def items(self, tree: Sentence, labelled: bool = True) -> list[list[Any]]:
        """[head, label] for each word, or [first word, last word, label] for each phrase."""
        if not self.phrases:
            arcs = zip(tree.heads, tree.types, strict=True)
            return [[head, label if labelled else ""] for head, label in arcs]
        labels = chains(tree)
        return [
            [start + 1, end, "+".join(labels[start, end]) if labelled else ""]
            for start, end in _phrase_spans(tree)
        ]

    def distances(self, tree: Sentence) -> np.ndarray:
        """Path lengths between the words of a tree, (n, n)."""
        if self.phrases:
            return leaf_metric(branching_spans(tree), len(tree))[0]
        return tree_metric([head - 1 for head in tree.heads])[0]

    def compare(
        self, gold: Sentence | None, predicted: Sentence, punctuation: str
    ) -> dict[str, Any]:
        """The predicted tree, the verdicts on both trees' items, and the sentence's score."""
        tree = self.items(predicted, self.labelled)
        if gold is None:
            return {"tree": tree, "verdicts": NO_GOLD * len(tree), "goldVerdicts": ""}
        keep = scored_words(gold, punctuation, parseval=self.phrases)
        if self.phrases:
            on_gold, on_predicted, score = self._compare_phrases(gold, predicted, keep.tolist())
        elif self.directed:
            on_gold, on_predicted, score = self._compare_arcs(gold, predicted, keep)
        else:
            on_gold, on_predicted, score = self._compare_edges(gold, predicted, keep)
        verdicts = {"verdicts": "".join(on_predicted), "goldVerdicts": "".join(on_gold)}
        return {"tree": tree, "score": score} | verdicts

    def _compare_arcs(self, gold: Sentence, predicted: Sentence, keep: np.ndarray) -> Verdicts:
        """Only gold arcs between two scored words count, so the root does not."""
        verdicts = []
        gold_labels, labels = gold.types, predicted.types
        for word, head in enumerate(gold.heads):
            if not (head and keep[word] and keep[head - 1]):
                verdicts.append(UNSCORED)
            elif predicted.heads[word] != head:
                verdicts.append(WRONG_HEAD)
            elif self.labelled and labels[word] != gold_labels[word]:
                verdicts.append(WRONG_LABEL)
            else:
                verdicts.append(RIGHT)
        return verdicts, verdicts, (verdicts.count(RIGHT), len(gold) - verdicts.count(UNSCORED))

    def _compare_edges(self, gold: Sentence, predicted: Sentence, keep: np.ndarray) -> Verdicts:
        """UUAS compares two spanning trees of the scored words, whatever their directions."""

        def edges(heads: Sequence[int]) -> list[frozenset[int] | None]:
            return [
                frozenset((word, head - 1)) if head and keep[word] and keep[head - 1] else None
                for word, head in enumerate(heads)
            ]

        def verdicts(heads: Sequence[int], others: set[frozenset[int] | None]) -> list[str]:
            return [_verdict(edge, others) for edge in edges(heads)]

        parents = minimum_spanning_trees(self.distances(gold)[None], keep[None])[0]
        wanted = set(edges((parents + 1).tolist())) - {None}
        found = set(edges(predicted.heads))
        score = len(wanted & found), len(wanted)
        return verdicts(gold.heads, found), verdicts(predicted.heads, wanted), score

    def _compare_phrases(self, gold: Sentence, predicted: Sentence, keep: list[bool]) -> Verdicts:
        """Spans are counted in scored words. One-word spans count only if labels do."""
        kept_before = [0, *accumulate(map(int, keep))]
        shortest = 1 if self.labelled else 2

        def scored_span(start: int, end: int) -> Span | None:
            span = kept_before[start], kept_before[end]
            return span if span[1] - span[0] >= shortest else None

        def labels_by_span(tree: Sentence) -> dict[Span | None, list[str]]:
            labels: dict[Span | None, list[str]] = {scored_span(0, len(tree)): []}
            for label, start, end in tree.brackets:
                same_label = parseval.SAME_LABELS.get(label, label)
                labels.setdefault(scored_span(start, end), []).append(same_label)
            return labels

        def verdicts(tree: Sentence, other: Sentence) -> list[str]:
            labels, other_labels = labels_by_span(tree), labels_by_span(other)
            found = []
            for start, end in _phrase_spans(tree):
                span = scored_span(start, end)
                verdict = _verdict(span, other_labels)
                if self.labelled and verdict == RIGHT:
                    same = sorted(labels[span]) == sorted(other_labels[span])
                    verdict = RIGHT if same else WRONG_LABEL
                found.append(verdict)
            return found

        if self.labelled:
            match = parseval.match_labelled(gold.brackets, predicted.brackets, keep)
        else:
            gold_spans = parseval.scored_spans(_phrase_spans(gold), keep)
            spans = parseval.scored_spans(_phrase_spans(predicted), keep)
            match = parseval.match_spans(gold_spans, spans)
        score = 2 * match.matched, match.gold + match.predicted
        return verdicts(gold, predicted), verdicts(predicted, gold), score


def _verdict(item: object | None, others: Container[object]) -> str:
    """`item` is None if it is not scored."""
    if item is None:
        return UNSCORED
    return RIGHT if item in others else WRONG_HEAD


def _phrase_spans(tree: Sentence) -> list[Span]:
    """Each bracketed span once, and the whole sentence, parent first."""
    return parent_first(
        {(start, end) for _, start, end in tree.brackets} | {*branching_spans(tree)}
    )
