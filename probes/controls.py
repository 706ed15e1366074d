"""The `control` group: each changes one part of an experiment, to show what a score owes to it.

The report reads these classes, so they import torch only when they are used.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import xxhash

from probes.core.errors import ProbesError
from probes.core.parts import Part
from probes.data.punctuation import PTB_TAGS
from probes.data.sentence import Corpus, Sentence, Split
from probes.data.speech.recording import Recording

if TYPE_CHECKING:
    from probes.data.targets.base import Target
    from probes.methods.base import Blueprint, Method, Probe
    from probes.models.base import Encoder

FIRST, LAST, PREVIOUS = range(3)
# As many as there are universal tags, Penn tags and universal relations, punctuation apart.
UPOS_TAGS, XPOS_TAGS, RELATIONS = 16, 38, 35

NOTE = "Control task: the trees and tags are random, and fixed for each word type."


class Control(Part):
    group = "control"
    # False if it reads the same vectors whatever `layer` is; such a run is recorded as layer 0.
    uses_layer: ClassVar[bool] = True
    reads_model: ClassVar[bool] = True
    # True if it is scored against other trees, and so is no baseline to put beside a real score.
    own_gold: ClassVar[bool] = False

    def check(self, method: Method, target: Target) -> None:
        """Refuse a probe or a target to which it does not apply."""

    def corpus(self, corpus: Corpus, seed: int) -> Corpus:
        return corpus

    def encoder(self, encoder: Encoder, seed: int) -> Encoder:
        return self.own_encoder() or encoder

    def own_encoder(self) -> Encoder | None:
        """Vectors that owe nothing to the model, which is then not even looked up."""
        return None

    def probe(self, method: Method, blueprint: Blueprint) -> Probe:
        return method.build(blueprint)


class NoControl(Control):
    """The model as it is."""


class Linear(Control):
    """Word order alone: distance |i - j| and depth i, with no model and nothing trained."""

    uses_layer = False
    reads_model = False

    def check(self, method: Method, target: Target) -> None:
        if not target.within_sentences or method.scorer(target) != target.kind:
            raise ProbesError(
                f"control=linear predicts trees from word order, so it does not apply to "
                f"probe={method.label} on target={target.label}. Try control=random_init."
            )

    def probe(self, method: Method, blueprint: Blueprint) -> Probe:
        from probes.methods.baselines import Chain

        # Brackets are decoded from depths and distances together.
        depths = "depths" in method.needs() or "brackets" in blueprint.target.offers
        return Chain(blueprint, "distances" in method.needs(), depths)


class Embeddings(Control):
    """The model's input word embeddings: what word identity alone explains."""

    uses_layer = False

    def encoder(self, encoder: Encoder, seed: int) -> Encoder:
        from probes.models.embeddings import WordEmbeddings

        return WordEmbeddings(encoder)


class Decay(Control):
    """Word embeddings blended with their neighbours': what identity and closeness explain."""

    uses_layer = False

    def encoder(self, encoder: Encoder, seed: int) -> Encoder:
        from probes.models.embeddings import DecayedEmbeddings

        return DecayedEmbeddings(encoder)


class RandomProjection(Control):
    """An untrained BiLSTM over word embeddings: what any contextual mixing explains."""

    uses_layer = False

    def encoder(self, encoder: Encoder, seed: int) -> Encoder:
        from probes.models.embeddings import ProjectedEmbeddings

        return ProjectedEmbeddings(encoder, seed)


class RandomInit(Control):
    """The same architecture with seeded random weights: what pretraining adds."""

    def encoder(self, encoder: Encoder, seed: int) -> Encoder:
        return encoder.randomised(seed)


class GoldTags(Control):
    """Gold tags of each word and its neighbours, with positions: what tags and order explain."""

    uses_layer = False

    def check(self, method: Method, target: Target) -> None:
        if not target.within_sentences:
            raise ProbesError(
                f"control=gold_tags describes words in their sentences, so it does not apply to "
                f"target={target.label}. Try control=random_init."
            )

    def own_encoder(self) -> Encoder:
        from probes.models.gold_tags import GoldTagEncoder

        return GoldTagEncoder()


class LogMel(Control):
    """The log-mel spectrum in place of a speech model: what the sound alone explains."""

    uses_layer = False

    def encoder(self, encoder: Encoder, seed: int) -> Encoder:
        from probes.models.frames import LogMelEncoder
        from probes.models.speech import SpeechEncoder

        if not isinstance(encoder, SpeechEncoder):
            raise ProbesError(
                f"control=log_mel is the baseline of a speech model, and {encoder.name} reads "
                "text. Use model=wav2vec2 with a speech dataset, or choose another control."
            )
        return LogMelEncoder(encoder.workspace, encoder.pooling)


class Shuffled(Control):
    """Vectors dealt out at random among the items of each split: the score of chance."""

    def check(self, method: Method, target: Target) -> None:
        if target.within_sentences:
            raise ProbesError(
                f"control=shuffled is for target=phonemes and target=wordnet, not {target.label}. "
                "Use control=random_init or control=control_task."
            )

    def corpus(self, corpus: Corpus, seed: int) -> Corpus:
        """Moving the labels is the same as moving the vectors, and needs no new extraction."""
        splits = {name: _shuffled(split, seed) for name, split in corpus.splits.items()}
        return replace(corpus, splits=splits)


def _shuffled(split: Split, seed: int) -> Split:
    labels = [category for each in split.sentences for category in each.categories if category]
    random, first = np.random.default_rng([seed, *split.name.encode()]), split.sentences[0]
    if isinstance(first, Recording) and first.is_phones:  # each token is an item
        dealt = iter(random.permutation(labels).tolist())
    else:  # each synset is one, so its occurrences stay together
        names = sorted(set(labels))
        renamed = dict(zip(names, random.permutation(names).tolist(), strict=True))
        dealt = (renamed[label] for label in labels)
    sentences = [
        replace(each, categories=tuple([c and next(dealt) for c in each.categories]))
        for each in split.sentences
    ]
    return Split(split.name, sentences)


class ControlTask(Control):
    """A task that can only be learnt by rote (after Hewitt and Liang 2019)."""

    own_gold = True

    def check(self, method: Method, target: Target) -> None:
        trees = "relations" in target.offers and "graph" not in target.offers
        if not trees and method.needs() != {"tags"}:
            raise ProbesError(
                f"control=control_task makes dependency trees and tags, and probe={method.label} "
                f"on target={target.label} reads neither. Use control=random_init."
            )

    def corpus(self, corpus: Corpus, seed: int) -> Corpus:
        # A feature's values come from the splits that an evaluation reads too.
        scored = [s for name, s in corpus.splits.items() if name != "train"] or [
            *corpus.splits.values()
        ]
        values = {c for s in scored for each in s.sentences for c in each.categories if "=" in c}
        splits = {
            name: Split(name, [scrambled(sentence, seed, values) for sentence in split.sentences])
            for name, split in corpus.splits.items()
        }
        return replace(corpus, splits=splits, notes=(*corpus.notes, NOTE))


def scrambled(sentence: Sentence, seed: int, values: Collection[str] = ()) -> Sentence:
    """Punctuation keeps its tags, so that the same words are scored as in the real task.

    A word that has the probed feature gets one of its `values`.
    """

    def value(form: str) -> str:
        # The highest hash, so that few words change if a value is absent from other data.
        return max(values, key=lambda v: xxhash.xxh3_64_intdigest(f"{seed} {v} {form}".encode()))

    def draws(purpose: str, choices: int) -> list[int]:
        # A hash, so that a word behaves the same in any split and with any limit.
        keys = (f"{seed} {purpose} {form}".encode() for form in sentence.forms)
        return [xxhash.xxh3_64_intdigest(key) % choices for key in keys]

    def tags(real: Sequence[str], kept: frozenset[str], choices: int) -> tuple[str, ...]:
        pairs = zip(real, draws("tag", choices), strict=False)
        return tuple(tag if tag in kept or tag == "_" else f"T{draw}" for tag, draw in pairs)

    if values:
        pairs = zip(sentence.categories, sentence.forms, strict=True)
        sentence = replace(sentence, categories=tuple(c and value(form) for c, form in pairs))
    heads = control_tree(draws("head", 3)) if sentence.heads else ()
    attachments = zip(heads, draws("relation", RELATIONS), strict=False)
    return replace(
        sentence,
        heads=heads,
        relations=tuple(f"r{draw}" if head else "root" for head, draw in attachments),
        upos=tags(sentence.upos, frozenset({"PUNCT"}), UPOS_TAGS),
        xpos=tags(sentence.xpos, PTB_TAGS, XPOS_TAGS),
    )


def control_tree(behaviours: Sequence[int]) -> tuple[int, ...]:
    """1-based heads, repaired into a tree by changing those of the first and last word alone.

    The root is the last word if the first word attaches to it, and otherwise the first. Only arcs
    to the last word point forwards, so any cycle passes through it; it then attaches to the first.
    """
    size = len(behaviours)
    heads = [{FIRST: 1, LAST: size, PREVIOUS: word}[b] for word, b in enumerate(behaviours)]
    if behaviours[0] == LAST:
        return (*heads[:-1], 0)
    heads[0], word = 0, heads[-1]
    while 1 < word < size:
        word = heads[word - 1]
    if word == size > 1:
        heads[-1] = 1
    return tuple(heads)
