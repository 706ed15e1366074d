"""The length of the hypernym path between the meanings of two nouns."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from probes.core.errors import ProbesError
from probes.core.workspace import Workspace
from probes.data.examples import Gold
from probes.data.lexical.wordnet import Ancestors, WordNet, path_lengths
from probes.data.sentence import Corpus, Sentence, Split
from probes.data.store.vectors import Vectors
from probes.data.targets.base import Target
from probes.data.targets.pairs import FEWEST_ITEMS, Items, PairExamples, categorised, category_means

if TYPE_CHECKING:
    from probes.models.base import Model

# A synset's hash picks one of these, so it is in the same split in every corpus.
_SPLIT_BY_HASH = ("test", "test", "dev", *["train"] * 7)
_PENN_NOUN_TAGS = ("NN", "NNS")

# The noun map's colours. A synset takes the first of these that is above it.
BROAD_HYPERNYMS = {
    "person.n.01": "person",
    "organism.n.01": "other organism",
    "matter.n.03": "food or substance",
    "artifact.n.01": "artifact",
    "group.n.01": "group",
    "communication.n.02": "communication",
    "event.n.01": "act or event",
    "attribute.n.02": "attribute or state",
    "measure.n.02": "measure or time",
}


def split_of(synset: str) -> str:
    """Assign a synset to train, dev or test by a hash of its name."""
    number = int.from_bytes(hashlib.sha256(synset.encode()).digest()[:8])
    return _SPLIT_BY_HASH[number % len(_SPLIT_BY_HASH)]


class WordNetTarget(Target):
    """`target=wordnet`: the items are noun synsets, each with the mean vector of its tokens."""

    offers = frozenset({"distances"})
    within_sentences = False
    splits_itself = True

    def select(self, corpus: Corpus, model: "Model", workspace: Workspace) -> Corpus:
        """Make train, dev and test from the training text, each marking its own synsets' nouns.

        A corpus with no training split is being evaluated. Each of its splits then marks only
        the synsets that the hash assigns to that split.
        """
        wordnet = WordNet(workspace)
        splits = {}
        counts = dict(corpus.counts)
        notes = list(corpus.notes)
        sources = ["train"] if "train" in corpus.splits else list(corpus.splits)
        for source in sources:
            sentences = corpus.splits[source].sentences
            senses, unknown, guessed = _senses(sentences, wordnet)
            all_synsets = set().union(*senses) - {""}
            split_by_synset = {synset: split_of(synset) for synset in all_synsets}
            names = ("train", "dev", "test") if source == "train" else (source,)
            for name in names:
                synsets = {synset for synset in all_synsets if split_by_synset[synset] == name}
                _check_enough(sentences[0], name, len(synsets))
                splits[name] = Split(name, _marked(sentences, senses, synsets))
                counts[f"{name}/synsets"] = len(synsets)
            counts[f"{source}/skipped_unknown_nouns"] = unknown
            notes += _notes(source, len(all_synsets), unknown, guessed)
        return replace(corpus, splits=splits, counts=counts, notes=tuple(notes))

    def gold(self, sentence: Sentence) -> Gold:
        """Return nothing: pairs cross sentences, so each batch computes its own distances."""
        return {}

    def examples(
        self, split: Split, vectors: Vectors, gold: Sequence[Gold], workspace: Workspace
    ) -> PairExamples:
        """Make an item of each marked synset, whose vector is the mean over its tokens."""
        names, categories, rows = categorised(split)
        ancestors = list(WordNet(workspace).ancestors(names).values())
        synsets = np.arange(len(names))
        items = Items(
            names,
            categories=synsets,
            rows=synsets,
            units=synsets,
            distances=lambda chosen: path_lengths([ancestors[i] for i in chosen.tolist()]),
            groups=list(map(_broad_hypernym, ancestors)),
            occurrences=np.bincount(categories),
        )
        return PairExamples(split, category_means(vectors, categories, rows), items)

    def recipe_defaults(self) -> dict[str, Any]:
        """Return this target's defaults for the fast recipe."""
        return {"learning_rate": 1.5e-3, "batch_words": 256, "epochs": 4, "min_steps": 200}


def _marked(
    sentences: Sequence[Sentence], senses: list[list[str]], synsets: set[str]
) -> list[Sentence]:
    """Give each word its sense as a category if that is one of `synsets`, or else an empty one."""
    marked = []
    for sentence, word_senses in zip(sentences, senses, strict=True):
        categories = tuple(sense if sense in synsets else "" for sense in word_senses)
        marked.append(replace(sentence, categories=categories))
    return marked


def _senses(sentences: Sequence[Sentence], wordnet: WordNet) -> tuple[list[list[str]], int, int]:
    """Return each word's synset or "", and the numbers of unknown nouns and of untagged words."""
    queries = [[_query(sentence, i) for i in range(len(sentence))] for sentence in sentences]
    all_queries = list(chain.from_iterable(queries))
    lookups = {
        "lemma": wordnet.first_senses,
        "noun": wordnet.noun_senses,
        "untagged": wordnet.guessed_senses,
    }
    results = {"": {"": ""}}  # a word that is no noun has no synset
    for kind, look_up in lookups.items():
        results[kind] = look_up(word for word_kind, word in all_queries if word_kind == kind)
    senses = [[results[kind][word] for kind, word in words] for words in queries]
    nouns = (results[kind][word] for kind, word in all_queries if kind in ("lemma", "noun"))
    unknown = sum(not sense for sense in nouns)
    untagged = sum(kind == "untagged" for kind, _ in all_queries)
    return senses, unknown, untagged


def _query(sentence: Sentence, index: int) -> tuple[str, str]:
    """Return the kind of lookup that a word needs and the text to look up; ("", "") for no noun."""
    upos, xpos, lemma = (
        column[index] if column else "_"
        for column in (sentence.upos, sentence.xpos, sentence.lemmas)
    )
    if upos == xpos == "_":
        return "untagged", sentence.forms[index].lower()
    # CoNLL-X keeps Penn tags, or their first letters, where CoNLL-U has universal ones.
    penn = xpos if upos in ("_", "N", "NN", "NNS") else ""
    if upos != "NOUN" and penn not in _PENN_NOUN_TAGS:
        return "", ""
    return ("noun", sentence.forms[index].lower()) if lemma == "_" else ("lemma", lemma.lower())


def _check_enough(first: Sentence, split: str, synsets: int) -> None:
    if synsets < FEWEST_ITEMS:
        raise ProbesError(
            f"{first.source or 'The corpus'}: {synsets} of its nouns' synsets fall in the {split} "
            "split, too few for target=wordnet. Give more English text, or raise dataset.limit."
        )


def _notes(source: str, synsets: int, unknown: int, guessed: int) -> list[str]:
    if source == "train":
        notes = [
            f"The {synsets:,} synsets of the training text are split by a hash, so dev and test "
            "are unseen synsets of that text; the dataset's own dev and test are not used."
        ]
    else:
        notes = [f"In {source}, only the synsets that the hash holds out for {source} are scored."]
    if unknown:
        notes.append(f"In {source}, {unknown:,} nouns are not in WordNet and were left out.")
    if guessed:
        notes.append(
            f"In {source}, {guessed:,} words have no tag, so those that WordNet mostly lists as "
            "nouns were taken for nouns. For speech, dataset.parser=stanza tags them."
        )
    return notes


def _broad_hypernym(ancestors: Ancestors) -> str:
    return next((name for synset, name in BROAD_HYPERNYMS.items() if synset in ancestors), "other")
