"""A seeded grammar of English, with agreement, relative clauses and coordination."""

from collections.abc import Sequence
from random import Random

from probes.data.sentence import Sentence
from probes.data.spans import LONGEST, SHORTEST
from probes.data.stimuli import lexicon
from probes.data.stimuli.lexicon import HEAD, Phrase, Word, phrase, to_sentence


def sentences(count: int, seed: int) -> list[Sentence]:
    """`count` different sentences, the same for the same seed."""
    grammar = Grammar(Random(seed))
    found: dict[tuple[str, ...], Sentence] = {}
    while len(found) < count:
        sentence = to_sentence(grammar.sentence())
        found.setdefault(sentence.forms, sentence)
    return list(found.values())


class Grammar:
    """Draws random phrases. `depth` is the number of further embeddings that a phrase may hold."""

    def __init__(self, random: Random) -> None:
        self.random = random

    def chance(self, probability: float) -> bool:
        """True with this probability."""
        return self.random.random() < probability

    def sentence(self, depth: int = 2) -> Phrase:
        """A subject, a predicate that agrees with it, and a full stop."""
        plural = self.chance(0.5)
        subject = self.noun_phrase(lexicon.PEOPLE, plural, depth)
        if self.chance(0.12):
            subject = self.coordination(subject, self.bare_noun_phrase(lexicon.PEOPLE, plural))
            plural = True
        past = self.chance(0.3)
        predicate = self.verb_phrase(plural, past, depth)
        if self.chance(0.15):
            predicate = self.coordination(predicate, self.verb_phrase(plural, past, 0))
        return phrase("S", ("nsubj", subject), (HEAD, predicate), ("punct", lexicon.FULL_STOP))

    def bare_noun_phrase(self, nouns: Sequence[str], plural: bool) -> Phrase:
        """A determiner, up to two adjectives and one of `nouns`."""
        choice = self.random.choice
        determiners = ("the", "the", "these", "some") if plural else ("the", "the", "this", "every")
        adjectives = self.random.sample(lexicon.ADJECTIVES, choice((0, 0, 0, 1, 1, 2)))
        return phrase(
            "NP",
            ("det", lexicon.determiner(choice(determiners))),
            *(("amod", lexicon.adjective(adjective)) for adjective in adjectives),
            (HEAD, lexicon.noun(choice(nouns), plural)),
        )

    def noun_phrase(self, nouns: Sequence[str], plural: bool, depth: int) -> Phrase:
        """A bare noun phrase, at times with a relative clause or a prepositional phrase."""
        core = self.bare_noun_phrase(nouns, plural)
        if depth and self.chance(0.3):
            clause = self.relative_clause(nouns, plural, depth - 1)
            return phrase("NP", (HEAD, core), ("acl:relcl", clause))
        if depth and self.chance(0.25):
            modifier = self.prepositional_phrase(lexicon.NOUN_PREPOSITIONS)
            return phrase("NP", (HEAD, core), ("nmod", modifier))
        return core

    def relative_clause(self, nouns: Sequence[str], plural: bool, depth: int) -> Phrase:
        """A clause in which "that" stands for one of `nouns`, as subject or as object."""
        that = phrase("WHNP", (HEAD, lexicon.THAT))
        past = self.chance(0.3)
        if nouns is lexicon.PEOPLE and self.chance(0.5):
            clause = phrase("S", (HEAD, self.verb_phrase(plural, past, depth, nested=True)))
            return phrase("SBAR", ("nsubj", that), (HEAD, clause))
        inner_plural = self.chance(0.5)
        subject = self.noun_phrase(lexicon.PEOPLE, inner_plural, depth)
        predicate = phrase("VP", (HEAD, self.transitive_verb(nouns, inner_plural, past)))
        clause = phrase("S", ("nsubj", subject), (HEAD, predicate))
        return phrase("SBAR", ("obj", that), (HEAD, clause))

    def transitive_verb(self, objects: Sequence[str], plural: bool, past: bool) -> Word:
        """A verb that can take one of `objects`."""
        verbs = lexicon.VERBS_OF_PEOPLE if objects is lexicon.PEOPLE else lexicon.VERBS_OF_THINGS
        return lexicon.verb(self.random.choice(verbs), plural, past)

    def verb_phrase(self, plural: bool, past: bool, depth: int, nested: bool = False) -> Phrase:
        """A verb, at times with an adverb, an object and (unless `nested`) a place."""
        children: list[tuple[str, Phrase | Word]] = []
        if self.chance(0.2):
            adverb = lexicon.adverb(self.random.choice(lexicon.ADVERBS))
            children.append(("advmod", phrase("ADVP", (HEAD, adverb))))
        if self.chance(0.75):
            nouns = self.random.choice((lexicon.PEOPLE, lexicon.THINGS))
            children.append((HEAD, self.transitive_verb(nouns, plural, past)))
            children.append(("obj", self.noun_phrase(nouns, self.chance(0.5), depth)))
        else:
            lemma = self.random.choice(lexicon.INTRANSITIVES)
            children.append((HEAD, lexicon.verb(lemma, plural, past)))
        if not nested and self.chance(0.3):
            children.append(("obl", self.prepositional_phrase(lexicon.VERB_PREPOSITIONS)))
        return phrase("VP", *children)

    def prepositional_phrase(self, prepositions: Sequence[str]) -> Phrase:
        """One of `prepositions`, and a place."""
        preposition = lexicon.preposition(self.random.choice(prepositions))
        place = self.bare_noun_phrase(lexicon.PLACES, self.chance(0.2))
        return phrase("PP", ("case", preposition), (HEAD, place))

    def coordination(self, first: Phrase, second: Phrase) -> Phrase:
        """The two phrases joined by "and", with the first as the head."""
        # In UD the conjunction depends on the second conjunct, so the two share a bracket.
        rest = phrase(second.label, ("cc", lexicon.AND), (HEAD, second))
        return phrase(first.label, (HEAD, first), ("conj", rest))


def phrases_in_contexts(count: int, seed: int) -> list[tuple[Sentence, list[Sentence]]]:
    """`count` different phrases, each as a subject, an object and a relative clause's subject."""
    grammar = Grammar(Random(seed))
    found: dict[tuple[str, ...], tuple[Sentence, list[Sentence]]] = {}
    while len(found) < count:
        plural = grammar.chance(0.5)
        chosen = grammar.noun_phrase(lexicon.PEOPLE, plural, depth=1)
        alone = to_sentence(chosen)
        if SHORTEST <= len(alone) <= LONGEST:
            found[alone.forms] = alone, list(map(to_sentence, _contexts(grammar, chosen, plural)))
    return list(found.values())


def _contexts(grammar: Grammar, chosen: Phrase, plural: bool) -> list[Phrase]:
    def clause(subject: Phrase, predicate: Phrase) -> Phrase:
        return phrase("S", ("nsubj", subject), (HEAD, predicate), ("punct", lexicon.FULL_STOP))

    def acting_on(nouns: tuple[str, ...], thing: Phrase) -> Phrase:
        verb = grammar.transitive_verb(nouns, plural=False, past=True)
        subject = grammar.bare_noun_phrase(lexicon.PEOPLE, plural=False)
        return clause(subject, phrase("VP", (HEAD, verb), ("obj", thing)))

    verb = phrase("VP", (HEAD, grammar.transitive_verb(lexicon.THINGS, plural, past=False)))
    relative = phrase(
        "SBAR",
        ("obj", phrase("WHNP", (HEAD, lexicon.THAT))),
        (HEAD, phrase("S", ("nsubj", chosen), (HEAD, verb))),
    )
    thing = grammar.bare_noun_phrase(lexicon.THINGS, plural=False)
    return [
        clause(chosen, grammar.verb_phrase(plural, past=False, depth=0)),
        acting_on(lexicon.PEOPLE, chosen),
        acting_on(lexicon.THINGS, phrase("NP", (HEAD, thing), ("acl:relcl", relative))),
    ]
