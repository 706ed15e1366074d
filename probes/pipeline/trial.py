"""A tiny fit with a known answer, to check that a device works. It needs no model."""

from typing import NamedTuple

import numpy as np

from probes.core.hardware import Hardware
from probes.data.examples import SentenceExamples
from probes.data.sentence import Split
from probes.data.stimuli.grammar import sentences
from probes.data.store.entry import Entry
from probes.data.store.vectors import Vectors
from probes.data.targets.dependency import DependencyTarget
from probes.methods.base import Blueprint
from probes.methods.distance import Distance
from probes.scoring.dependency import DependencyScorer
from probes.training.fit import fit
from probes.training.recipe import Recipe

WORDS, WIDTH = 16, 32


class Trial(NamedTuple):
    """The dev scores of a trial fit."""

    uuas: float
    loss: float


def trial_fit(hardware: Hardware) -> Trial:
    """Fit a distance probe to vectors with a planted tree, and score it."""
    train = _planted(300, seed=0)
    dev = _planted(100, seed=1)
    probe = Distance(depth=False).build(Blueprint(WIDTH, WORDS, DependencyTarget()))
    recipe = Recipe(optimizer="muon", epochs=1, min_steps=120, warmup_steps=0, batch_words=256)
    fit(probe, train, dev, recipe, hardware, seed=0)
    scored = DependencyScorer(probe, "none").score(dev)
    return Trial(scored.tally("uuas").value() or 0.0, float(scored.metrics["loss"]))  # type: ignore[arg-type]


def _planted(count: int, seed: int) -> SentenceExamples:
    """Sentences whose vectors hold their trees exactly, up to noise and a rotation.

    Each word's point is its head's point plus a unit step along an axis of its own.
    """
    items = [item for item in sentences(count, seed) if len(item) <= WORDS]
    gold = list(map(DependencyTarget().gold, items))
    points = []
    for tree in gold:
        # above[i, j] is true if word j is word i or one of its ancestors.
        above = tree["distances"] == tree["depths"][:, None] - tree["depths"]
        points.append(np.pad(above, ((0, 0), (0, WIDTH - len(above)))))
    exact = np.concatenate(points)
    noisy = exact + np.random.default_rng(seed).normal(0, 0.03, exact.shape)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDTH, WIDTH)))[0]
    entry = Entry((noisy @ rotation).astype(np.float16), np.ones(len(exact), np.float32), {})
    return SentenceExamples(Split("trial", items), Vectors([entry]), gold)
