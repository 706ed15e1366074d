"""Spearman over pairs of synsets, resampled by synset."""

from functools import partial

import numpy as np

from probes.data.pairs import Items
from probes.data.targets.wordnet import BROAD_HYPERNYMS
from probes.figures.maps import noun_map
from probes.scoring.pairs import Figures, PairScorer


class WordNetScorer(PairScorer):
    unit = "synset"

    def figures(self, items: Items, members: np.ndarray, points: np.ndarray) -> Figures:
        order = np.argsort(-items.occurrences[members], kind="stable")
        words = [items.names[i].rsplit(".", 2)[0].replace("_", " ") for i in members[order]]
        groups = np.array(items.groups)[members[order]]
        legend = [*BROAD_HYPERNYMS.values(), "other"]
        return {"noun_map": partial(noun_map, points[order], words, groups, legend)}
