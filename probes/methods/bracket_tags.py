"""Three linear classifiers whose tags decode to a labelled tree (Arps et al. 2022)."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from probes.core.errors import ProbesError
from probes.core.parts import Positive
from probes.data.examples import Batch, Gold
from probes.data.sentence import Sentence
from probes.data.targets.base import Target
from probes.decoders.bracket_tags import Tags, encode
from probes.methods.base import Blueprint, Labels, Method, Probe
from probes.methods.shared import classes


class BracketTags(Method):
    has_rank = False

    # It reads `layer` and those below it at this spacing, up to this many in all.
    layer_count: Positive = 4
    layer_step: Positive = 3

    def needs(self) -> set[str]:
        return {"brackets"}

    def scorer(self, target: Target) -> str:
        return "bracket_tags"

    def layers(self, layer: int, last_layer: int) -> tuple[int, ...]:
        return tuple(reversed(range(layer, -1, -self.layer_step)[: self.layer_count]))

    def labels(self, train: Sequence[Sentence]) -> Labels:
        if all(len(sentence) == 1 for sentence in train):
            raise ProbesError(
                f"{train[0].place}: probe={self.label} tags pairs of words, and every training "
                "sentence has one word. Give longer sentences."
            )
        columns = zip(Tags._fields, zip(*map(encode, train), strict=True), strict=True)
        return {
            name: classes.commonest_first(tag for row in rows for tag in row)
            for name, rows in columns
        }

    def gold(self, sentence: Sentence, target: Target, labels: Labels) -> Gold:
        tags = encode(sentence)._asdict()
        return {name: classes.numbered(row, labels[name]) for name, row in tags.items()}

    def recipe_defaults(self, target: Target) -> dict[str, Any]:
        return classes.PHRASE_RECIPE

    def build(self, blueprint: Blueprint) -> Probe:
        return BracketTagProbe(blueprint)


class BracketTagProbe(Probe):
    """A map of two concatenated vectors is the sum of a map of each, so one product serves all."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        ancestors, steps, leaves = (len(blueprint.labels[name]) for name in Tags._fields)
        self.sizes = [ancestors, ancestors, steps, steps, leaves]
        self.classifier = classes.Linear(blueprint.width, sum(self.sizes))

    def predict(self, vectors: Tensor) -> dict[str, Tensor]:
        *halves, leaves = self.classifier(vectors).split(self.sizes, -1)
        return {
            "ancestors": halves[0][:, :-1] + halves[1][:, 1:],
            "steps": halves[2][:, :-1] + halves[3][:, 1:],
            "leaves": leaves,
        }

    def loss(self, batch: Batch) -> Tensor:
        ancestors, steps, leaves = (
            classes.class_loss(logits, batch.gold[name], batch.mask)
            for name, logits in self.predict(batch.vectors).items()
        )
        return ancestors + steps + leaves
