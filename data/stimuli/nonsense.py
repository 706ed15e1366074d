"""Jabberwocky: English whose content words are non-words, with inflection and trees kept."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from random import Random

from probes.core.errors import ProbesError
from probes.data.punctuation import UNIVERSAL_TAGS
from probes.data.sentence import Sentence
from probes.data.spacing import with_forms

ENDINGS = ("", "s", "ed", "ing", "er", "est", "ly")

_ONSETS = (
    "b bl br ch cl cr d dr dw fl fr g gl gr j l m n p pl pr r sl sm sn sp spr st str sw t thr tr "
    "tw v w y z"
)
# No stem ends in a short vowel and one consonant, so no ending doubles a letter.
_SHORT_VOWELS = "a e i o u"
_HEAVY_CODAS = "ft ld lp lsh lt mp nch nd nt pt rb rd rf rk rl rm rn rp sh sk sp tch zz"
_LONG_VOWELS = "ai ee oa oi oo ou"
_LIGHT_CODAS = "b f g k l m n p t th"
_LINKS = "b d f l m n p r t v z"

# Slang, names and abbreviations that these parts can spell, and that the word list lacks.
_ALSO_REAL = (
    "bletch cruft dept eeg esp isp jizz resp smurf snarf snark twerk url voip "
    "afaik beloit delint lorain"
)

# Short stems can run out, so a syllable is added after this many tries.
_TRIES = 20

CONTENT_TAGS = frozenset({"NOUN", "VERB", "ADJ", "ADV"})
# The list holds 0.97 of the words of web English, 0.92 of biomedical English and 0.46 of French.
ENGLISH_SHARE = 0.75

_PENN_ENDINGS = {
    **dict.fromkeys(("NN", "VB", "VBP", "JJ", "RB"), ""),
    **{"NNS": "s", "VBZ": "s", "VBD": "ed", "VBN": "ed", "VBG": "ing"},
    **{"JJR": "er", "RBR": "er", "JJS": "est", "RBS": "est"},
}
# The features that call for each ending. The first that fits is taken.
_FEATURE_ENDINGS = {
    "NOUN": [({"Number=Plur"}, "s"), ({"Number=Ptan"}, "s")],
    "VERB": [
        ({"VerbForm=Ger"}, "ing"),
        ({"VerbForm=Part", "Tense=Pres"}, "ing"),
        ({"Tense=Past"}, "ed"),
        ({"Number=Sing", "Person=3"}, "s"),
    ],
}
_DEGREE_ENDINGS = [({"Degree=Cmp"}, "er"), ({"Degree=Sup"}, "est")]
# Penn tags do not set auxiliaries and negation apart, as universal tags do.
_PENN_FUNCTION_WORDS = frozenset(
    {"be", "am", "is", "are", "was", "were", "been", "being", "have", "has", "had", "having"}
    | {"do", "does", "did", "not", "n't"}
)
_PRO_ADVERBS = frozenset({"here", "there", "then", "now", "when", "where", "why", "how"})


def inflect(stem: str, ending: str) -> str:
    """The stem with one of `ENDINGS`."""
    if ending == "s" and stem.endswith(("sh", "ch", "z")):
        return stem + "es"
    return stem + ending


class Stems:
    """Gives each lemma a stem of its own, which depends on the seed and that lemma."""

    def __init__(self, seed: int, real_words: Container[str]) -> None:
        self.seed, self.real_words = seed, real_words
        self._given: dict[tuple[str, bool], str] = {}
        self._taken: set[str] = set()

    def stem(self, lemma: str, vowel_first: bool) -> str:
        """One syllable for a lemma of up to five letters, and two for a longer one."""
        if (lemma, vowel_first) not in self._given:
            random = Random(f"{self.seed} {lemma}")
            for attempt in count():
                syllables = (1 if len(lemma) <= 5 else 2) + attempt // _TRIES
                stem = _draw(random, syllables, vowel_first)
                if stem not in self._taken and not self._is_real(stem):
                    break
            self._given[lemma, vowel_first] = stem
            self._taken.add(stem)
        return self._given[lemma, vowel_first]

    def _is_real(self, stem: str) -> bool:
        forms = (inflect(stem, ending) for ending in ENDINGS)
        return stem in _ALSO_REAL.split() or any(form in self.real_words for form in forms)


def _draw(random: Random, syllables: int, vowel_first: bool) -> str:
    def pick(spellings: str) -> str:
        choices = spellings.split()
        return choices[int(random.random() * len(choices))]  # a stream that Python never changes

    start = "" if vowel_first else pick(_ONSETS)
    for _ in range(syllables - 1):
        start += pick(_SHORT_VOWELS) + pick(_LINKS)
    if random.random() < 0.65:
        return start + pick(_SHORT_VOWELS) + pick(_HEAVY_CODAS)
    return start + pick(_LONG_VOWELS) + pick(_LIGHT_CODAS)


@cache
def english_words() -> frozenset[str]:
    """pyspellchecker's list, in lower case."""
    from spellchecker import SpellChecker

    return frozenset(SpellChecker("en").word_frequency.dictionary)


def check_english(sentences: Sequence[Sentence]) -> None:
    """Refuses a corpus that is not English, or has no tags to find content words by."""
    words = [w.lower() for sentence in sentences for w in sentence.words if w.isalpha()]
    share = sum(word in english_words() for word in words) / max(1, len(words))
    if share < ENGLISH_SHARE:
        raise ProbesError(
            f"{sentences[0].place}: analysis=jabberwocky makes English non-words, and only "
            f"{share:.0%} of these words are English. Choose an English dataset."
        )
    if not any(is_content(s, index) for s in sentences for index in range(len(s))):
        raise ProbesError(
            f"{sentences[0].place}: analysis=jabberwocky finds no noun, verb, adjective or adverb "
            "here. Give the words universal or Penn Treebank tags."
        )


def is_content(sentence: Sentence, index: int) -> bool:
    """Whether a word is a noun, a main verb, an adjective or an adverb."""
    word = sentence.words[index].lower()
    if word in _PRO_ADVERBS or word.startswith(("'", "’")) or not any(map(str.isalpha, word)):
        return False
    if sentence.upos and sentence.upos[index] in UNIVERSAL_TAGS:
        return sentence.upos[index] in CONTENT_TAGS
    penn = sentence.xpos[index] if sentence.xpos else ""
    return penn in _PENN_ENDINGS and word not in _PENN_FUNCTION_WORDS


def ending(sentence: Sentence, index: int) -> str:
    """The regular ending for a word's Penn tag, or else for its universal features."""
    upos, xpos, features = (
        column[index] if column else "_"
        for column in (sentence.upos, sentence.xpos, sentence.features)
    )
    found = _PENN_ENDINGS[xpos] if xpos in _PENN_ENDINGS else _feature_ending(upos, features)
    is_adverb = upos == "ADV" or xpos == "RB"
    if not found and is_adverb and sentence.forms[index].lower().endswith("ly"):
        return "ly"
    return found


def _feature_ending(upos: str, features: str) -> str:
    given = set(features.split("|"))
    rules = _FEATURE_ENDINGS.get(upos, _DEGREE_ENDINGS)
    return next((suffix for needed, suffix in rules if needed <= given), "")


class Jabberwocky:
    """Makes non-words that are neither in the English word list nor in `sentences`."""

    def __init__(self, seed: int, sentences: Sequence[Sentence]) -> None:
        seen = {word.lower() for sentence in sentences for word in sentence.forms}
        self.stems = Stems(seed, english_words() | seen)

    def translate(self, sentence: Sentence, counts: Counter[str]) -> Sentence:
        """The sentence with a non-word for each content word. `counts` tallies those."""
        forms, lemmas = list(sentence.forms), list(sentence.lemmas)
        for index, form in enumerate(sentence.forms):
            if not is_content(sentence, index):
                continue
            lemma = (lemmas[index] if lemmas and lemmas[index] != "_" else form).lower()
            before = sentence.forms[index - 1].lower() if index else ""
            vowel_first = before == "an" or (before != "a" and lemma[0] in "aeiou")
            stem = self.stems.stem(lemma, vowel_first)
            forms[index] = _capitalised_like(form, inflect(stem, ending(sentence, index)))
            if lemmas:
                lemmas[index] = stem
            counts["replaced_words"] += 1
        return replace(with_forms(sentence, forms), lemmas=tuple(lemmas))


def _capitalised_like(model: str, word: str) -> str:
    if model.isupper() and len(model) > 1:
        return word.upper()
    return word.capitalize() if model[0].isupper() else word
