"""The polar paper's controlled sentences: one main phrase, with ever more between its words."""

from dataclasses import dataclass
from random import Random

from probes.data.sentence import Sentence
from probes.data.stimuli import lexicon
from probes.data.stimuli.lexicon import HEAD, Phrase, Word, phrase, to_sentence

# By depth of embedding:
#   The baker follows the nurse .
#   The baker that the pilots trust follows the nurse .
#   The baker that the pilots from the village trust follows the nurse .
LEVELS = ("main", "relative", "nested")
MOST_SETS = 5000  # under half of the main phrases that the lexicon allows

_SUBJECT_WORDS, _PREDICATE_WORDS = 2, 3


@dataclass(frozen=True)
class _Words:
    subject: Phrase
    verb: Word
    object: Phrase
    inner_subject: Phrase
    inner_verb: Word
    modifier: Phrase


def nested_sets(count: int, seed: int) -> dict[str, list[Sentence]]:
    """For each level, `count` sentences. Those at one index share a main phrase, and no others."""
    random = Random(seed)
    found: dict[tuple[str, ...], list[Sentence]] = {}
    while len(found) < count:
        words = _draw(random)
        sentences = [to_sentence(_sentence(words, depth)) for depth in range(len(LEVELS))]
        found.setdefault(sentences[0].forms, sentences)
    sets = found.values()
    return {level: [one_set[depth] for one_set in sets] for depth, level in enumerate(LEVELS)}


def main_words(length: int) -> list[int]:
    """Where the five words of the main phrase stand in a sentence of any level."""
    return [*range(_SUBJECT_WORDS), *range(length - 1 - _PREDICATE_WORDS, length - 1)]


def _draw(random: Random) -> _Words:
    def noun_phrase(lemma: str, plural: bool) -> Phrase:
        return phrase("NP", ("det", lexicon.determiner("the")), (HEAD, lexicon.noun(lemma, plural)))

    nouns = [*random.sample(lexicon.PEOPLE, 3), random.choice(lexicon.PLACES)]
    plurals = [random.random() < 0.5 for _ in nouns]
    subject, inner_subject, patient, place = map(noun_phrase, nouns, plurals)
    verb, inner_verb = map(lexicon.verb, random.sample(lexicon.VERBS_OF_PEOPLE, 2), plurals)
    preposition = lexicon.preposition(random.choice(lexicon.NOUN_PREPOSITIONS))
    modifier = phrase("PP", ("case", preposition), (HEAD, place))
    return _Words(subject, verb, patient, inner_subject, inner_verb, modifier)


def _sentence(words: _Words, depth: int) -> Phrase:
    subject, inner = words.subject, words.inner_subject
    if depth > 1:
        inner = phrase("NP", (HEAD, inner), ("nmod", words.modifier))
    if depth > 0:
        clause = phrase("S", ("nsubj", inner), (HEAD, phrase("VP", (HEAD, words.inner_verb))))
        relative = phrase("SBAR", ("obj", phrase("WHNP", (HEAD, lexicon.THAT))), (HEAD, clause))
        subject = phrase("NP", (HEAD, subject), ("acl:relcl", relative))
    predicate = phrase("VP", (HEAD, words.verb), ("obj", words.object))
    return phrase("S", ("nsubj", subject), (HEAD, predicate), ("punct", lexicon.FULL_STOP))
