"""A key of CoNLL-U's FEATS or MISC column, as a tag of the words that have it."""

from dataclasses import replace

from probes.core.errors import ProbesError
from probes.data.sentence import Corpus, Sentence, Split

# A key with more values than this holds ids or free text, and a classifier has a row for each.
MAX_VALUES = 1000


def word_features(sentence: Sentence) -> list[dict[str, str]]:
    """Each word's keys and values. Of a key in both columns, FEATS has the say."""
    columns = (column or "_" * len(sentence) for column in (sentence.misc, sentence.features))
    words = ("|".join(cells).split("|") for cells in zip(*columns, strict=True))
    pairs = ((item.partition("=") for item in items) for items in words)
    return [{key: value for key, _, value in word if value} for word in pairs]


def with_feature(corpus: Corpus, key: str) -> Corpus:
    """The corpus with "key=value" as the category of each word that has the key, and else ""."""

    def tagged(sentence: Sentence) -> Sentence:
        found = (f"{key}={word[key]}" if key in word else "" for word in word_features(sentence))
        return replace(sentence, categories=tuple(found))

    splits = {n: Split(s.name, list(map(tagged, s.sentences))) for n, s in corpus.splits.items()}
    for name, split in splits.items():
        values = {value for each in split.sentences for value in each.categories if value}
        place = split.sentences[0].source or split.sentences[0].place
        if not values:
            keys = {k for each in split.sentences for word in word_features(each) for k in word}
            raise ProbesError(
                f"{place}: no word of the {name} data has probe.tags={key} in FEATS or MISC. "
                f"The choices there are {', '.join(['upos', 'xpos', *sorted(keys)])}."
            )
        if len(values) > MAX_VALUES:
            raise ProbesError(
                f"{place}: probe.tags={key} has {len(values):,} values in the {name} data, and "
                f"at most {MAX_VALUES:,} can be classified. Choose another key."
            )
    return replace(corpus, splits=splits)
