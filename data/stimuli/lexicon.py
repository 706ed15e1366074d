"""The grammar's words, which all inflect regularly, and the headed phrases that they form."""

from dataclasses import dataclass

from probes.data.sentence import Bracket, Sentence

HEAD = "head"

PEOPLE = (
    *("baker", "farmer", "teacher", "doctor", "sailor", "painter", "student", "pilot", "nurse"),
    *("lawyer", "singer", "driver", "writer", "dancer", "guard", "tailor", "neighbour", "judge"),
)
THINGS = (
    *("book", "letter", "basket", "ladder", "window", "bottle", "engine", "picture", "table"),
    *("boat", "clock", "lamp", "ticket", "carpet", "wagon", "mirror", "barrel", "jacket"),
)
PLACES = ("garden", "market", "station", "river", "kitchen", "harbour", "village", "bridge")
ADJECTIVES = ("old", "young", "tall", "small", "quiet", "strange", "famous", "new", "busy", "fine")
ADVERBS = ("often", "rarely", "quietly", "quickly", "never", "always", "gladly", "slowly")
VERBS_OF_PEOPLE = ("help", "follow", "visit", "admire", "call", "trust", "thank", "greet", "warn")
VERBS_OF_THINGS = ("repair", "paint", "clean", "move", "want", "need", "inspect", "order", "lift")
INTRANSITIVES = ("wait", "smile", "work", "laugh", "rest", "shout", "arrive", "listen", "complain")
# The preposition decides whether its phrase attaches to a verb or to a noun.
VERB_PREPOSITIONS = ("in", "at", "near", "behind")
NOUN_PREPOSITIONS = ("of", "from")


@dataclass(frozen=True)
class Word:
    """A word with its CoNLL-U annotation."""

    form: str
    lemma: str
    upos: str
    xpos: str
    features: str = "_"


@dataclass(frozen=True)
class Phrase:
    """Children in order, each with its relation to the one child marked `HEAD`."""

    label: str
    children: tuple[tuple[str, "Phrase | Word"], ...]


def phrase(label: str, *children: tuple[str, Phrase | Word]) -> Phrase:
    """A phrase from its label and its (relation, child) pairs."""
    return Phrase(label, children)


def to_sentence(root: Phrase) -> Sentence:
    """The words, dependency tree and brackets of a phrase, with the first word capitalised."""
    words: list[Word] = []
    arcs: dict[int, tuple[int, str]] = {}
    brackets: list[Bracket] = []

    def visit(node: Phrase | Word) -> int:
        """Adds the node's words, arcs and brackets, and returns its head word's number."""
        if isinstance(node, Word):
            words.append(node)
            return len(words)
        slot, start = len(brackets), len(words)
        child_heads = [(relation, visit(child)) for relation, child in node.children]
        head = next(word for relation, word in child_heads if relation == HEAD)
        for relation, word in child_heads:
            if relation != HEAD:
                arcs[word] = (head, relation)
        brackets.insert(slot, (node.label, start, len(words)))
        return head

    root_word = visit(root)
    arcs[root_word] = (0, "root")
    heads, relations = zip(*(arcs[word] for word in sorted(arcs)), strict=True)
    first = words[0].form
    return Sentence(
        forms=(first[0].upper() + first[1:], *(word.form for word in words[1:])),
        heads=heads,
        relations=relations,
        lemmas=tuple(word.lemma for word in words),
        upos=tuple(word.upos for word in words),
        xpos=tuple(word.xpos for word in words),
        features=tuple(word.features for word in words),
        brackets=tuple(brackets),
    )


THAT = Word("that", "that", "PRON", "WDT", "PronType=Rel")
AND = Word("and", "and", "CCONJ", "CC")
FULL_STOP = Word(".", ".", "PUNCT", ".")


def noun(lemma: str, plural: bool) -> Word:
    """A noun in the singular or the plural."""
    if plural:
        return Word(f"{lemma}s", lemma, "NOUN", "NNS", "Number=Plur")
    return Word(lemma, lemma, "NOUN", "NN", "Number=Sing")


def verb(lemma: str, plural: bool, past: bool = False) -> Word:
    """A finite verb that agrees with a third-person subject."""
    if past:
        return Word(f"{lemma.removesuffix('e')}ed", lemma, "VERB", "VBD", "Tense=Past")
    if plural:
        return Word(lemma, lemma, "VERB", "VBP", "Number=Plur|Tense=Pres")
    return Word(f"{lemma}s", lemma, "VERB", "VBZ", "Number=Sing|Tense=Pres")


def determiner(form: str) -> Word:
    """A determiner, such as "the" or "some"."""
    return Word(form, form, "DET", "DT")


def adjective(form: str) -> Word:
    """An adjective in the positive degree."""
    return Word(form, form, "ADJ", "JJ", "Degree=Pos")


def adverb(form: str) -> Word:
    """An adverb, such as "often" or "slowly"."""
    return Word(form, form, "ADV", "RB")


def preposition(form: str) -> Word:
    """A preposition, such as "near" or "from"."""
    return Word(form, form, "ADP", "IN")
