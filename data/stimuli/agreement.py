"""Subject-verb agreement across 0 to 3 nouns of the other number, with gold trees."""

from random import Random

from probes.data.sentence import Sentence
from probes.data.stimuli import lexicon
from probes.data.stimuli.items import Item, Twins
from probes.data.stimuli.lexicon import HEAD, Phrase, phrase, to_sentence

# By the number of attractors:
#   The baker follows the nurse.
#   The baker that the pilots trust follows the nurse.
#   The baker that the pilots from the villages trust follows the nurse.
#   The baker that the pilots from the villages near the rivers trust follows the nurse.
MOST_ATTRACTORS = 3
SETS = 200

_REGIONS = ("subject", "relative clause", "verb", "object")
_VERB_REGION = _REGIONS.index("verb")


def agreement_items() -> list[Item]:
    """A fixed list. Items of one number share their main phrase, and odd ones are plural."""
    random = Random(0)
    drawn: dict[tuple[str, ...], list[str]] = {}  # for each main phrase, the words in between
    while len(drawn) < SETS:
        subject, patient, inner = random.sample(lexicon.PEOPLE, 3)
        verb, inner_verb = random.sample(lexicon.VERBS_OF_PEOPLE, 2)
        places = random.sample(lexicon.PLACES, 2)
        drawn.setdefault((subject, verb, patient), [inner_verb, inner, *places])
    return [
        _item(number, main, inner_verb, nouns[:count])
        for count in range(MOST_ATTRACTORS + 1)
        for number, (main, (inner_verb, *nouns)) in enumerate(drawn.items())
    ]


def _item(number: int, main: tuple[str, ...], inner_verb: str, attractors: list[str]) -> Item:
    plural = bool(number % 2)
    paradigm = f"attractors_{len(attractors)}"

    def sentence(subject_plural: bool, verb_plural: bool) -> Sentence:
        subject = _noun_phrase(main[0], subject_plural)
        if attractors:
            clause = _clause(inner_verb, attractors, not plural)
            subject = phrase("NP", (HEAD, subject), ("acl:relcl", clause))
        patient = _noun_phrase(main[2], number % 4 > 1)
        predicate = phrase("VP", (HEAD, lexicon.verb(main[1], verb_plural)), ("obj", patient))
        stop = ("punct", lexicon.FULL_STOP)
        return to_sentence(phrase("S", ("nsubj", subject), (HEAD, predicate), stop))

    good = sentence(plural, plural)
    # In the twin, the other subject makes the bad sentence's verb right.
    twin = sentence(not plural, not plural)
    texts = {"good": good, "bad": sentence(plural, not plural), "twin": twin}
    return Item(
        paradigm,
        number,
        f"{paradigm}, item {number}",
        {name: _regions(text.forms) for name, text in texts.items()},
        twins=Twins("bad", "twin", _VERB_REGION) if attractors else None,
        tree=good,
        critical_word=1,
        id=str(number),
        region_names=_REGIONS,
    )


def _regions(words: tuple[str, ...]) -> tuple[str, ...]:
    return " ".join(words[:2]), " ".join(words[2:-4]), words[-4], " ".join(words[-3:-1]) + "."


def _noun_phrase(lemma: str, plural: bool) -> Phrase:
    return phrase("NP", ("det", lexicon.determiner("the")), (HEAD, lexicon.noun(lemma, plural)))


def _clause(verb: str, nouns: list[str], plural: bool) -> Phrase:
    subject = _noun_phrase(nouns[-1], plural)
    for noun, preposition in reversed(list(zip(nouns[:-1], ("from", "near"), strict=False))):
        modifier = phrase("PP", ("case", lexicon.preposition(preposition)), (HEAD, subject))
        subject = phrase("NP", (HEAD, _noun_phrase(noun, plural)), ("nmod", modifier))
    clause = phrase(
        "S", ("nsubj", subject), (HEAD, phrase("VP", (HEAD, lexicon.verb(verb, plural))))
    )
    return phrase("SBAR", ("obj", phrase("WHNP", (HEAD, lexicon.THAT))), (HEAD, clause))
