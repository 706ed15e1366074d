"""The length of the hypernym path between the meanings of two nouns."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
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
    number = int.from_bytes(hashlib.sha256(synset.encode()).digest()[:8])
    return _SPLIT_BY_HASH[number % len(_SPLIT_BY_HASH)]


class WordNetTarget(Target):
    offers = frozenset({"distances"})
    within_sentences = False
    splits_itself = True

    def select(self, corpus: Corpus, model: "Model", workspace: Workspace) -> Corpus:
        """Three views of the training text, each marking the nouns of its own synsets.

        A corpus with no training split is being evaluated, and keeps its held-out synsets.
        """
        wordnet = WordNet(workspace)
        splits, counts, notes = {}, dict(corpus.counts), list(corpus.notes)
        for source in ["train"] if "train" in corpus.splits else corpus.splits:
            sentences = corpus.splits[source].sentences
            senses, unknown, guessed = _senses(sentences, wordnet)
            homes = {sense: split_of(sense) for each in senses for sense in set(each) if sense}
            for name in ("train", "dev", "test") if source == "train" else (source,):
                own = {sense for sense, home in homes.items() if home == name}
                _check_enough(sentences[0], name, len(own))
                marked = [
                    replace(sentence, categories=tuple(s if s in own else "" for s in each))
                    for sentence, each in zip(sentences, senses, strict=True)
                ]
                splits[name], counts[f"{name}/synsets"] = Split(name, marked), len(own)
            counts[f"{source}/skipped_unknown_nouns"] = unknown
            notes += _notes(source, len(homes), unknown, guessed)
        return replace(corpus, splits=splits, counts=counts, notes=tuple(notes))

    def gold(self, sentence: Sentence) -> Gold:
        return {}  # distances are between sentences as well, so each batch makes its own

    def examples(
        self, split: Split, vectors: Vectors, gold: Sequence[Gold], workspace: Workspace
    ) -> PairExamples:
        names, categories, rows = categorised(split)
        ancestors = list(WordNet(workspace).ancestors(names).values())
        each = np.arange(len(names))
        items = Items(
            names,
            categories=each,
            rows=each,
            units=each,
            distances=lambda some: path_lengths([ancestors[i] for i in some.tolist()]),
            groups=list(map(_broad_hypernym, ancestors)),
            occurrences=np.bincount(categories),
        )
        return PairExamples(split, category_means(vectors, categories, rows), items)

    def recipe_defaults(self) -> dict[str, Any]:
        return {"learning_rate": 1.5e-3, "batch_words": 256, "epochs": 4, "min_steps": 200}


def _senses(sentences: Sequence[Sentence], wordnet: WordNet) -> tuple[list[list[str]], int, int]:
    """Each word's synset or "", the nouns that WordNet lacks, and the words with no tag."""
    queries = [[_query(sentence, i) for i in range(len(sentence))] for sentence in sentences]
    flat = [query for each in queries for query in each]
    ways = {
        "lemma": wordnet.first_senses,
        "noun": wordnet.noun_senses,
        "untagged": wordnet.guessed_senses,
    }
    found = {way: ask(word for how, word in flat if how == way) for way, ask in ways.items()}
    senses = [[found[way][word] if way else "" for way, word in each] for each in queries]
    unknown = sum(way in ("lemma", "noun") and not found[way][word] for way, word in flat)
    return senses, unknown, sum(way == "untagged" for way, _ in flat)


def _query(sentence: Sentence, index: int) -> tuple[str, str]:
    """How to look a word up, and as what; ("", "") if it is tagged as something else."""
    upos, xpos, lemma = (
        c[index] if c else "_" for c in (sentence.upos, sentence.xpos, sentence.lemmas)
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
