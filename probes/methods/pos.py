"""Parts of speech, by a linear softmax over each word."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor

from probes.core.errors import ProbesError
from probes.data.examples import Batch, Gold
from probes.data.sentence import Sentence
from probes.data.targets.base import Target
from probes.methods.base import Blueprint, Labels, Method, Probe
from probes.methods.shared import classes


def has_tags(sentences: Sequence[Sentence], column: str) -> bool:
    return any(tag != "_" for sentence in sentences for tag in getattr(sentence, column))


def tags_of(sentence: Sentence, column: str) -> Sequence[str]:
    """With _ for a word that has none."""
    return getattr(sentence, column) or ("_",) * len(sentence)


class PartOfSpeech(Method):
    has_rank = False

    tags: Literal["auto", "upos", "xpos"] = "auto"  # auto takes upos where there is any

    def needs(self) -> set[str]:
        return {"tags"}

    def scorer(self, target: Target) -> str:
        return "pos"

    def labels(self, train: Sequence[Sentence]) -> Labels:
        """One label set, under the name of its column."""
        columns = ("upos", "xpos") if self.tags == "auto" else (self.tags,)
        for column in columns:
            if has_tags(train, column):
                tags = (tag for s in train for tag in tags_of(s, column) if tag != "_")
                return {column: classes.commonest_first(tags)}
        raise ProbesError(
            f"{train[0].place}: probe={self.label} finds no {' or '.join(columns)} tags in the "
            "training data. Set probe.tags to a column that it has, or choose another dataset."
        )

    def gold(self, sentence: Sentence, target: Target, labels: Labels) -> Gold:
        ((column, known),) = labels.items()
        return {"tags": classes.numbered(tags_of(sentence, column), known)}

    def recipe_defaults(self, target: Target) -> dict[str, Any]:
        return classes.TAG_RECIPE

    def build(self, blueprint: Blueprint) -> Probe:
        return TagProbe(blueprint)


class TagProbe(Probe):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        (known,) = blueprint.labels.values()
        self.classifier = classes.Linear(blueprint.width, len(known))

    def predict(self, vectors: Tensor) -> dict[str, Tensor]:
        return {"tags": self.classifier(vectors)}

    def loss(self, batch: Batch) -> Tensor:
        return classes.class_loss(self.classifier(batch.vectors), batch.gold["tags"], batch.mask)
