"""Spearman over pairs of phone tokens, resampled by recording."""

from functools import partial

import numpy as np

from probes.data.pairs import Items
from probes.figures.maps import phone_space
from probes.scoring.pairs import Figures, PairScorer


class PhonemeScorer(PairScorer):
    unit = "recording"

    def figures(self, items: Items, members: np.ndarray, points: np.ndarray) -> Figures:
        labels = np.array(items.names)[items.categories[members]]
        vowels = np.array(items.groups)[items.categories[members]] == "vowel"
        figures: Figures = {}
        if len(set(labels[vowels])) > 1:
            figures["vowel_space"] = partial(phone_space, points[vowels], labels[vowels], "Vowels")
        if not vowels.all():
            figures["phone_space"] = partial(phone_space, points, labels, "All phones")
        return figures
