"""Scores for targets that are no tree: edges of a graph, and correlation with any distances."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from probes.core.files import to_csv
from probes.data.examples import Examples
from probes.data.punctuation import scored_words
from probes.data.sentence import Sentence
from probes.decoders.dependency import adjacency, read_edges
from probes.metrics.statistic import spearman
from probes.scoring.base import CORRELATION_LENGTHS, Scored, Scorer, add_correlations, note_unseen

EDGE_COLUMNS = ("sentence", "sent_id", "word", "other", "distance", "gold", "basic", "predicted")


def best_threshold(distances: np.ndarray, gold: np.ndarray) -> float:
    """The t for which `distances < t` has the best F1 against `gold`; both are (pairs,)."""
    # Rounded as the probe will keep it, so that t lies strictly between two values.
    values, group = np.unique(distances.round(4), return_inverse=True)
    found, predicted = np.bincount(group, gold).cumsum(), np.bincount(group).cumsum()
    best = (found / (predicted + gold.sum())).argmax()
    return float(values[best] + np.append(values, values[-1] + 1)[best + 1]) / 2


class EnhancedScorer(Scorer):
    """Two words that are not punctuation are joined if they lie closer than the threshold."""

    def _pairs(self, sentence: Sentence) -> tuple[np.ndarray, ...]:
        keep = scored_words(sentence, self.punctuation)
        return np.nonzero(np.triu(keep[:, None] & keep, 1))

    def tune(self, dev: Examples) -> None:
        distances, gold = [], []
        for batch, outputs in self.predictions(dev):
            for row, member in enumerate(batch.members):
                pairs = self._pairs(dev.split.sentences[member])
                distances.append(outputs["distances"][row][pairs])
                gold.append(batch.gold["distances"][row].numpy()[pairs] == 1)
        if sum(map(len, gold)):
            best = best_threshold(np.concatenate(distances), np.concatenate(gold))
            self.probe.get_buffer("threshold").fill_(best)

    def score(self, examples: Examples) -> Scored:
        sentences, threshold = examples.split.sentences, float(self.probe.get_buffer("threshold"))
        scored, types = Scored(len(sentences)), Counter[str]()
        rows: list[tuple[Any, ...]] = []
        for batch, outputs in self.predictions(examples, scored):
            for row, member in enumerate(batch.members.tolist()):
                sentence = sentences[member]
                pairs = self._pairs(sentence)
                distances = outputs["distances"][row][pairs]
                predicted = distances < threshold
                gold = batch.gold["distances"][row].numpy()[pairs] == 1
                basic = adjacency(np.array(sentence.heads or [0] * len(sentence)) - 1)[pairs]
                right, extra = predicted & gold, gold & ~basic
                scored.tally("edge_f1").add(member, 2 * right.sum(), predicted.sum() + gold.sum())
                scored.tally("edge_precision").add(member, right.sum(), predicted.sum())
                scored.tally("edge_recall").add(member, right.sum(), gold.sum())
                scored.tally("extra_edge_recall").add(member, (right & extra).sum(), extra.sum())
                scored.counts.update(edges=int(gold.sum()), extra_edges=int(extra.sum()))
                if "relations" in self.probe.blueprint.labels and "points" in outputs:
                    edges = [end[predicted] for end in pairs]
                    types.update(self._add_labels(scored, member, sentence, edges, outputs, row))
                table = np.column_stack([*(end + 1 for end in pairs), gold, basic, predicted])
                shown = zip(
                    table[gold | predicted].tolist(), distances[gold | predicted], strict=True
                )
                rows += [(member, sentence.name, *t[:2], round(d, 4), *t[2:]) for t, d in shown]
            add_correlations(scored, batch, outputs)
        scored.metrics["threshold"] = threshold
        if types:
            note_unseen(
                scored, examples.split.name, types, self.probe.blueprint.labels["relations"]
            )
        scored.files[f"scores/{examples.split.name}-edges.csv"] = to_csv(EDGE_COLUMNS, sorted(rows))
        return scored

    def _add_labels(
        self,
        scored: Scored,
        member: int,
        sentence: Sentence,
        edges: list[np.ndarray],
        outputs: dict[str, np.ndarray],
        row: int,
    ) -> Iterator[str]:
        """An arc is right if its edge, its direction and its type are. Yields the gold types."""
        prototypes = self.probe.get_buffer("prototypes.vectors").double().numpy()
        read = read_edges(outputs["points"][row], prototypes)
        names, upward = self.probe.blueprint.labels["relations"], read.points_to_head
        arcs = ((a, b) if upward[a, b] else (b, a) for a, b in zip(*edges, strict=True))
        predicted = {(word, head, names[read.type[word, head]]) for word, head in arcs}
        keep = scored_words(sentence, self.punctuation)
        gold = [arc for arc in sentence.arcs if keep[arc[0]] and keep[arc[1]]]
        right = len(predicted.intersection(gold))
        scored.tally("labelled_edge_f1").add(member, 2 * right, len(predicted) + len(gold))
        for arc in gold:
            scored.breakdown("labelled_edge_recall_by_relation").add(
                member, arc in predicted, 1, arc[2]
            )
            yield arc[2]


class MatrixScorer(Scorer):
    """`spearman` is the mean over sentences of the correlation over their known pairs."""

    def conventions(self) -> dict[str, Any]:
        return {}

    def score(self, examples: Examples) -> Scored:
        scored = Scored(len(examples.split.sentences))
        whole, by_word = scored.tally("spearman"), scored.tally("dspr")
        for batch, outputs in self.predictions(examples, scored):
            golds, length = batch.gold["distances"].numpy(), batch.mask.shape[1]
            for member, ours, gold in zip(batch.members, outputs["distances"], golds, strict=True):
                known = np.triu(np.isfinite(gold), 1)
                value = float(spearman(ours[known], gold[known])) if known.any() else np.nan
                whole.add(member, value, int(np.isfinite(value)))
                scored.counts["spearman_undefined"] += int(np.isnan(value))
                if length in CORRELATION_LENGTHS:
                    rows = _row_correlations(ours, gold)
                    by_word.add(member, np.nansum(rows), np.isfinite(rows).sum(), length)
        if undefined := scored.counts["spearman_undefined"]:
            scored.notes.append(
                f"Spearman leaves out {undefined:,} {examples.split.name} sentences, in which the "
                "known distances, or the predicted ones, are all the same or fewer than two."
            )
        return scored


def _row_correlations(predicted: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """As for DSpr. A word's 0 to itself and one other distance would always agree, so need two."""
    known = np.isfinite(gold)
    if known.all():
        return spearman(predicted, gold)
    rows = zip(predicted, gold, known, strict=True)
    return np.array([spearman(p[k], g[k]) if k.sum() > 2 else np.nan for p, g, k in rows])
