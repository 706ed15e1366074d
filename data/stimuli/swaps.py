"""Copies of a sentence with the words of one phrase swapped for others from its corpus."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random

from probes.data.sentence import Sentence
from probes.data.spacing import with_forms
from probes.data.spans import Occurrence
from probes.data.stimuli.nonsense import is_content

KINDS = ("same_tag", "other_tag", "other_tree")

Tagging = tuple[str, ...]


def _tagging(sentence: Sentence, word: int) -> Tagging:
    columns = (sentence.upos, sentence.xpos, sentence.features)
    return tuple(column[word] for column in columns if column)


def _word_class(tagging: Tagging) -> str:
    """NOUN or VERB from universal tags, and NN or VB from Penn's."""
    return next(tag for tag in tagging if tag != "_")[:2]


class Swapper:
    """Makes the copies. Only words change: they keep the original's annotation, unread."""

    def __init__(
        self, sentences: Sequence[Sentence], phrases: Sequence[Occurrence], seed: int
    ) -> None:
        self.sentences, self.random = sentences, Random(seed)
        self.words: dict[Tagging, list[str]] = defaultdict(list)
        for sentence in sentences:
            for word, form in enumerate(sentence.forms):
                if form.islower() and is_content(sentence, word):
                    self.words[_tagging(sentence, word)].append(form)
        self.phrases: dict[int, list[Occurrence]] = defaultdict(list)
        for phrase in phrases:
            self.phrases[phrase.size].append(phrase)

    def variants(self, phrase: Occurrence) -> dict[str, Sentence] | None:
        """One copy for each of KINDS, or None if the corpus cannot supply all three.

        `same_tag` and `other_tag` change the same content words. `other_tree` puts in another
        phrase of the same length with a different inner tree.
        """
        sentence = self.sentences[phrase.sentence]
        places = range(phrase.start, phrase.end)
        swaps: dict[str, dict[int, str]] = {kind: {} for kind in KINDS}
        for word in places:
            if not is_content(sentence, word):
                continue
            tagging = _tagging(sentence, word)
            unlike = [tags for tags in self.words if _word_class(tags) != _word_class(tagging)]
            same = self._draw(sentence, word, [tagging])
            other = self._draw(sentence, word, unlike)
            if same and other:
                swaps["same_tag"][word], swaps["other_tag"][word] = same, other
        # One that opens its sentence has a capital, so it goes only where that belongs.
        alike = (p for p in self.phrases[phrase.size] if (p.start == 0) == (phrase.start == 0))
        rivals = [other for other in alike if other.tree != phrase.tree]
        if not (rivals and swaps["same_tag"]):
            return None
        rival = self.random.choice(rivals)
        forms = self.sentences[rival.sentence].forms[rival.start : rival.end]
        swaps["other_tree"] = dict(zip(places, forms, strict=True))
        return {kind: _swapped(sentence, swap) for kind, swap in swaps.items()}

    def _draw(self, sentence: Sentence, word: int, taggings: Sequence[Tagging]) -> str | None:
        """Another word, as likely as it is in the corpus, that suits any "a" or "an" before it."""
        form = sentence.forms[word]
        choices = [w for tags in taggings for w in self.words.get(tags, ()) if w != form.lower()]
        before = sentence.forms[word - 1].lower() if word else ""
        if before in ("a", "an"):
            choices = [w for w in choices if (w[0] in "aeiou") == (before == "an")]
        if not choices:
            return None
        chosen = self.random.choice(choices)
        return chosen.capitalize() if form[0].isupper() else chosen


def _swapped(sentence: Sentence, swap: dict[int, str]) -> Sentence:
    return with_forms(sentence, [swap.get(i, old) for i, old in enumerate(sentence.forms)])
