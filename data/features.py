"""Turn a key of CoNLL-U's FEATS or MISC column into a tag that a classifier can predict."""

from dataclasses import replace

from probes.core.errors import ProbesError
from probes.data.sentence import Corpus, Sentence, Split

# A key with more values than this holds ids or free text, and would make a huge classifier.
MAX_VALUES = 1000


def word_features(sentence: Sentence) -> list[dict[str, str]]:
    """Return each word's keys and values from FEATS and MISC. FEATS wins if both have a key."""
    blank = ("_",) * len(sentence)
    words = []
    for misc, feats in zip(sentence.misc or blank, sentence.features or blank, strict=True):
        pairs = (item.partition("=") for item in f"{misc}|{feats}".split("|"))
        words.append({key: value for key, _, value in pairs if value})
    return words


def with_feature(corpus: Corpus, key: str) -> Corpus:
    """Set each word's category to "key=value", or to "" if the word lacks the key."""
    splits = {}
    for name, split in corpus.splits.items():
        sentences = [_tagged(sentence, key) for sentence in split.sentences]
        _check_values(sentences, key, name)
        splits[name] = Split(split.name, sentences)
    return replace(corpus, splits=splits)


def _tagged(sentence: Sentence, key: str) -> Sentence:
    categories = (f"{key}={word[key]}" if key in word else "" for word in word_features(sentence))
    return replace(sentence, categories=tuple(categories))


def _check_values(sentences: list[Sentence], key: str, split_name: str) -> None:
    """Refuse a key that no word of a split has, or that has too many values."""
    values = {value for sentence in sentences for value in sentence.categories if value}
    place = sentences[0].source or sentences[0].place
    if not values:
        words = (word for sentence in sentences for word in word_features(sentence))
        keys = sorted(set().union(*words))
        raise ProbesError(
            f"{place}: no word of the {split_name} data has probe.tags={key} in FEATS or MISC. "
            f"The choices there are {', '.join(['upos', 'xpos', *keys])}."
        )
    if len(values) > MAX_VALUES:
        raise ProbesError(
            f"{place}: probe.tags={key} has {len(values):,} values in the {split_name} data, and "
            f"at most {MAX_VALUES:,} can be classified. Choose another key."
        )
