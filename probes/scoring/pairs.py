"""Spearman over pairs drawn across the corpus: of phone tokens, and of synsets."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from probes.core.files import to_csv
from probes.data.examples import Examples
from probes.data.targets.pairs import Items, PairExamples
from probes.data.targets.wordnet import BROAD_HYPERNYMS
from probes.figures.maps import noun_map, phone_space
from probes.metrics.statistic import PairSpearman, spearman
from probes.scoring.base import Scored, Scorer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


Figures = dict[str, Callable[[], "Figure"]]

# Points are kept only for the figures, which cannot show more than this many.
_DRAWN_ITEMS = 5000
# With fewer units than this, a bootstrap understates the uncertainty.
_ENOUGH_UNITS = 10


class PairScorer(Scorer):
    """Scores the Spearman correlation of predicted and gold distances between items."""

    unit: ClassVar[str] = "item"

    def conventions(self) -> dict[str, Any]:
        """The target's settings, which decide which items are paired."""
        return dict(self.probe.blueprint.target.model_dump(exclude={"kind", "label"}))

    def figures(self, items: Items, members: np.ndarray, points: np.ndarray) -> Figures:
        """What to draw from some items and their points, (members,) and (members, rank)."""
        return {}

    def score(self, examples: Examples) -> Scored:
        """Score all pairs within each block of items, and write each item's own correlation."""
        assert isinstance(examples, PairExamples)
        items = examples.items
        scored = Scored(int(items.units.max()) + 1, unit=self.unit)
        if self.unit == "recording":
            sentences = enumerate(examples.split.sentences)
            scored.sentences = [index for index, sentence in sentences if any(sentence.categories)]
        predicted, gold, pair_units, points = [], [], [], []
        members: list[np.ndarray] = []
        item_scores = np.full(len(items), np.nan)
        for batch, outputs in self.predictions(examples, scored):
            block = outputs["distances"][0]
            gold_block = batch.gold["distances"][0].numpy()
            first, second = np.triu_indices(len(block), 1)
            predicted.append(block[first, second])
            gold.append(gold_block[first, second])
            units = items.units[batch.members].astype(np.int32)
            pair_units.append(units[np.stack([first, second])])
            item_scores[batch.members] = spearman(_off_diagonal(block), _off_diagonal(gold_block))
            if "points" in outputs and sum(map(len, members)) < _DRAWN_ITEMS:
                members.append(batch.members)
                points.append(outputs["points"][0])
        statistic = PairSpearman(
            np.concatenate(predicted), np.concatenate(gold), np.hstack(pair_units), scored.units
        )
        scored.metrics["spearman"] = statistic
        scored.counts["pairs"] = sum(map(len, gold))
        if statistic.value() is None:
            scored.notes.append(
                f"Spearman is undefined in {examples.split.name}: every pair has the same gold "
                "distance, or the same predicted one."
            )
        elif 1 < scored.units < _ENOUGH_UNITS:
            scored.notes.append(
                f"The {examples.split.name} interval resamples only {scored.units} "
                f"{self.unit}s, so it is likely to be too narrow."
            )
        scored.files[f"scores/{examples.split.name}-items.csv"] = _items_csv(items, item_scores)
        if points:
            scored.figures = self.figures(items, np.concatenate(members), np.concatenate(points))
        return scored


def _off_diagonal(square: np.ndarray) -> np.ndarray:
    """Drop the diagonal, (n, n) -> (n, n - 1)."""
    return square[~np.eye(len(square), dtype=bool)].reshape(len(square), -1)


def _items_csv(items: Items, scores: np.ndarray) -> str:
    """Each item's correlation with the others in its block, in corpus order."""
    rows = (
        (items.names[c], items.groups[c], unit, None if np.isnan(score) else round(score, 4))
        for c, unit, score in zip(items.categories, items.units, scores.tolist(), strict=True)
    )
    return to_csv(("label", "class", "unit", "spearman"), rows)


class PhonemeScorer(PairScorer):
    """Scores pairs of phone tokens. Intervals resample recordings."""

    unit = "recording"

    def figures(self, items: Items, members: np.ndarray, points: np.ndarray) -> Figures:
        """Maps of the vowels, and of all the phones."""
        labels = np.array(items.names)[items.categories[members]]
        vowels = np.array(items.groups)[items.categories[members]] == "vowel"
        figures: Figures = {}
        if len(set(labels[vowels])) > 1:
            figures["vowel_space"] = partial(phone_space, points[vowels], labels[vowels])
        if not vowels.all():
            figures["phone_space"] = partial(phone_space, points, labels)
        return figures


class WordNetScorer(PairScorer):
    """Scores pairs of synsets. Intervals resample synsets."""

    unit = "synset"

    def figures(self, items: Items, members: np.ndarray, points: np.ndarray) -> Figures:
        """A map of the nouns, grouped by broad hypernym, with the commonest first."""
        order = np.argsort(-items.occurrences[members], kind="stable")
        words = [items.names[i].rsplit(".", 2)[0].replace("_", " ") for i in members[order]]
        groups = np.array(items.groups)[members[order]]
        legend = [*BROAD_HYPERNYMS.values(), "other"]
        return {"noun_map": partial(noun_map, points[order], words, groups, legend)}
