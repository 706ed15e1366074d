"""Classifiers of tags, brackets and spans. Class k of a label set is k + 1 in a gold array."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from probes.core.errors import ProbesError
from probes.core.parts import Positive
from probes.data.examples import Batch, Gold
from probes.data.features import with_feature
from probes.data.sentence import Corpus, Sentence
from probes.data.targets.base import Target
from probes.decoders.constituency import Tags, chains, encode
from probes.methods import counts
from probes.methods.base import Blueprint, Labels, Projection
from probes.methods.likelihood import Code, LikelihoodMethod, LikelihoodProbe

# Chosen on GUM dev.
TAG_RECIPE = {"learning_rate": 3e-3, "epochs": 4, "min_steps": 300, "batch_words": 1024}
PHRASE_RECIPE = TAG_RECIPE | {"optimizer": "muon", "learning_rate": 2e-3}
# Slow enough not to overshoot on wide vectors, and long enough for narrow ones. Chosen on EWT dev.
CONDITIONAL_TAG_RECIPE = {"learning_rate": 1.5e-3, "min_steps": 1600}

TAG_COLUMNS = ("upos", "xpos")

# Lets the layers' weights move far enough within one short fit.
_MIX_GAIN = 10


def commonest_first(labels: Iterable[str]) -> list[str]:
    """The distinct labels, from the most frequent."""
    return [label for label, _ in Counter(labels).most_common()]


def numbered(labels: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """1 + the index of each label, and 0 for one that training did not see, as for padding."""
    numbers = (known.index(label) + 1 if label in known else 0 for label in labels)
    return np.fromiter(numbers, np.int64, len(labels))


def class_code(logits: Tensor, gold: Tensor) -> Code:
    """The cross-entropy of each sentence's classes; (batch, m, classes) and (batch, m)."""
    errors = cross_entropy(
        logits.flatten(0, 1), gold.flatten() - 1, ignore_index=-1, reduction="none"
    )
    count = (gold > 0).sum(1).to(errors.dtype)
    return Code(errors.view_as(gold).sum(1), count * math.log(logits.shape[-1]), count)


class Linear(nn.Module):
    """A projection of the activations with a bias."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.projection = Projection(width, classes)
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, vectors: Tensor) -> Tensor:
        """(..., width) -> (..., classes)."""
        return self.projection(vectors) + self.bias


def has_tags(sentences: Sequence[Sentence], column: str) -> bool:
    """Whether any word has a tag in that column."""
    return any(tag != "_" for sentence in sentences for tag in tags_of(sentence, column))


def tags_of(sentence: Sentence, column: str) -> Sequence[str]:
    """Each word's tag, or _. The values of a FEATS or MISC key come from `with_feature`."""
    if column not in TAG_COLUMNS:
        return [category.partition("=")[2] or "_" for category in sentence.categories]
    return getattr(sentence, column) or ("_",) * len(sentence)


class PartOfSpeech(LikelihoodMethod):
    """Parts of speech or the values of a feature, by a linear softmax over each word."""

    has_rank = False
    recipe = TAG_RECIPE
    conditional_recipe = CONDITIONAL_TAG_RECIPE

    tags: str = "auto"  # upos, xpos, or a key of FEATS or MISC; auto takes upos where there is any

    def needs(self) -> set[str]:
        """A tag for each word."""
        return {"tags"}

    def scorer(self, target: Target) -> str:
        """Tag accuracy, whatever the target."""
        return "pos"

    def select(self, corpus: Corpus) -> Corpus:
        """If `tags` names a feature, put its values into each sentence's `categories`."""
        return corpus if self.tags in ("auto", *TAG_COLUMNS) else with_feature(corpus, self.tags)

    def labels(self, train: Sequence[Sentence]) -> Labels:
        """One label set, under the name of its column."""
        columns = TAG_COLUMNS if self.tags == "auto" else (self.tags,)
        for column in columns:
            if has_tags(train, column):
                tags = (tag for s in train for tag in tags_of(s, column) if tag != "_")
                return {column: commonest_first(tags)}
        raise ProbesError(
            f"{train[0].place}: probe={self.label} finds no {' or '.join(columns)} tags in the "
            "training data. Set probe.tags to a column that it has, or choose another dataset."
        )

    def gold(self, sentence: Sentence, target: Target, labels: Labels) -> Gold:
        """`tags`, the class of each word, (n,)."""
        ((column, known),) = labels.items()
        return {"tags": numbered(tags_of(sentence, column), known)}

    def new_probe(self, blueprint: Blueprint) -> LikelihoodProbe:
        """An untrained `TagProbe`."""
        return TagProbe(blueprint)


class TagProbe(LikelihoodProbe):
    """The module of `PartOfSpeech`."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        (known,) = blueprint.labels.values()
        self.classifier = Linear(blueprint.width, len(known))

    def predict(self, vectors: Tensor) -> dict[str, Tensor]:
        """`tags`, the logits of each word's tag, (batch, n, classes)."""
        return {"tags": self.classifier(vectors)}

    def code(self, batch: Batch) -> Code:
        """The cross-entropy of each sentence's gold tags."""
        return class_code(self.classifier(batch.vectors), batch.gold["tags"])

    def count_nats(self, sent: Sequence[Gold], block: Sequence[Gold]) -> float:
        """The cost of the tags in `block`, from the counts of those in `sent`."""
        return counts.class_nats(sent, block, "tags", len(self.classifier.bias))


class BracketTags(LikelihoodMethod):
    """Three linear classifiers whose tags decode to a labelled tree (Arps et al. 2022)."""

    has_rank = False
    recipe = PHRASE_RECIPE

    # It reads `layer` and those below it at this spacing, up to this many in all.
    layer_count: Positive = 4
    layer_step: Positive = 3

    def needs(self) -> set[str]:
        """A constituency tree with labels."""
        return {"brackets"}

    def scorer(self, target: Target) -> str:
        """PARSEVAL on the trees that the tags decode to."""
        return "bracket_tags"

    def probed_layers(self, layer: int, last_layer: int) -> tuple[int, ...]:
        """Up to `layer_count` layers that end at `layer`, `layer_step` apart."""
        return tuple(reversed(range(layer, -1, -self.layer_step)[: self.layer_count]))

    def labels(self, train: Sequence[Sentence]) -> Labels:
        """A label set for each of the three kinds of tag, commonest first."""
        if all(len(sentence) == 1 for sentence in train):
            raise ProbesError(
                f"{train[0].place}: probe={self.label} tags pairs of words, and every training "
                "sentence has one word. Give longer sentences."
            )
        encoded = [encode(sentence) for sentence in train]
        return {
            name: commonest_first(tag for tags in encoded for tag in getattr(tags, name))
            for name in Tags._fields
        }

    def gold(self, sentence: Sentence, target: Target, labels: Labels) -> Gold:
        """The classes of `ancestors` (n - 1,), `steps` (n - 1,) and `leaves` (n,)."""
        tags = encode(sentence)._asdict()
        return {name: numbered(row, labels[name]) for name, row in tags.items()}

    def new_probe(self, blueprint: Blueprint) -> LikelihoodProbe:
        """An untrained `BracketTagProbe`."""
        return BracketTagProbe(blueprint)


class BracketTagProbe(LikelihoodProbe):
    """The module of `BracketTags`.

    A map of two joined vectors is the sum of a map of each, so one product serves all classifiers.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        ancestors, steps, leaves = (len(blueprint.labels[name]) for name in Tags._fields)
        self.sizes = [ancestors, ancestors, steps, steps, leaves]
        self.classifier = Linear(blueprint.width, sum(self.sizes))

    def predict(self, vectors: Tensor) -> dict[str, Tensor]:
        """The logits of `ancestors` and `steps` for each gap, and of `leaves` for each word."""
        logits = self.classifier(vectors).split(self.sizes, -1)
        left_ancestors, right_ancestors, left_steps, right_steps, leaves = logits
        return {
            "ancestors": left_ancestors[:, :-1] + right_ancestors[:, 1:],
            "steps": left_steps[:, :-1] + right_steps[:, 1:],
            "leaves": leaves,
        }

    def code(self, batch: Batch) -> Code:
        """The cross-entropy of each sentence's three kinds of tag, summed."""
        outputs = self.predict(batch.vectors).items()
        codes = [torch.stack(class_code(logits, batch.gold[name])) for name, logits in outputs]
        nats, uniform, _ = torch.stack(codes).sum(0)
        return Code(nats, uniform, batch.mask.sum(1))

    def count_nats(self, sent: Sequence[Gold], block: Sequence[Gold]) -> float:
        """The cost of the tags in `block`, from the counts of those in `sent`."""
        labels = self.blueprint.labels
        return sum(counts.class_nats(sent, block, name, len(labels[name])) for name in labels)


class SpanLabel(LikelihoodMethod):
    """The labels of gold spans, by attention pooling and a two-layer MLP (Tenney et al. 2019)."""

    recipe = PHRASE_RECIPE | {"epochs": 8}

    # One layer; the embeddings beside the top layer; or a learned mean of all layers.
    input: Literal["layer", "concat", "mix"] = "layer"
    hidden: Positive = 256

    def needs(self) -> set[str]:
        """A constituency tree with labels."""
        return {"brackets"}

    def check(self, target: Target) -> None:
        """Also refuse `probe.given` with a mix of all layers."""
        super().check(target)
        if self.input == "mix" and self.given is not None:
            raise ProbesError("A mix holds every layer already. Drop probe.given or probe.input.")

    def check_scaling(self, scaling: str) -> None:
        """Refuse to whiten a mix, whose layers must be scaled separately."""
        if self.input == "mix" and scaling == "whiten":
            raise ProbesError(
                "Whitening blends the layers of a mix. Use recipe.scaling=standardise."
            )

    def scorer(self, target: Target) -> str:
        """The accuracy and F1 of the labels of gold spans."""
        return "span_label"

    def probed_layers(self, layer: int, last_layer: int) -> tuple[int, ...]:
        """The layers that `input` names."""
        read = {"layer": {layer}, "concat": {0, last_layer}, "mix": set(range(last_layer + 1))}
        return tuple(sorted(read[self.input]))

    def labels(self, train: Sequence[Sentence]) -> Labels:
        """`phrases`, the constituent labels of the training data, commonest first."""
        labels = (label for sentence in train for label, _, _ in sentence.brackets)
        return {"phrases": commonest_first(labels)}

    def gold(self, sentence: Sentence, target: Target, labels: Labels) -> Gold:
        """`spans` (spans, 2), and 1 for each of a span's labels, of which a chain has several."""
        found, known = chains(sentence), labels["phrases"]
        table = [[label in chain for label in known] for chain in found.values()]
        return {
            "spans": np.array(list(found), dtype=np.int64).reshape(-1, 2),
            "labels": np.array(table, dtype=np.int8).reshape(-1, len(known)),
        }

    def new_probe(self, blueprint: Blueprint) -> LikelihoodProbe:
        """An untrained `SpanProbe`."""
        return SpanProbe(blueprint, self)


class Mix(nn.Module):
    """A learned mean of layers. Each has its own input scaling, which one matrix cannot absorb."""

    scaling: Tensor

    def __init__(self, layers: int, width: int) -> None:
        super().__init__()
        self.logits = nn.Parameter(torch.zeros(layers))
        self.register_buffer("scaling", torch.ones(width))

    @property
    def weights(self) -> Tensor:
        """Each layer's share of the mean, (layers,)."""
        return (_MIX_GAIN * self.logits).softmax(0)

    def forward(self, vectors: Tensor) -> Tensor:
        """(..., layers * width) -> (..., width)."""
        layers = (vectors * self.scaling.to(vectors.dtype)).unflatten(-1, (len(self.logits), -1))
        return (layers * self.weights.to(vectors.dtype)[:, None]).sum(-2)


class SpanProbe(LikelihoodProbe):
    """The module of `SpanLabel`."""

    def __init__(self, blueprint: Blueprint, method: SpanLabel) -> None:
        super().__init__(blueprint)
        rank = blueprint.rank
        mixed = len(blueprint.layers) if method.input == "mix" else 1
        self.mix = Mix(mixed, blueprint.width) if method.input == "mix" else None
        self.projection = Projection(blueprint.width // mixed, rank)
        self.attention = nn.Linear(rank, 1, bias=False)
        self.mlp = nn.Sequential(
            nn.Linear(rank, method.hidden),
            nn.Tanh(),
            nn.LayerNorm(method.hidden),
            nn.Linear(method.hidden, len(blueprint.labels["phrases"])),
        )

    def predict(self, vectors: Tensor) -> dict[str, Tensor]:
        """`words`, the projected vectors (batch, n, rank), which `classify` pools into spans."""
        return {"words": self.projection(vectors if self.mix is None else self.mix(vectors))}

    def classify(self, words: Tensor, spans: Tensor) -> Tensor:
        """Logits of each label; (batch, n, rank), (batch, spans, 2) -> (batch, spans, labels)."""
        places = torch.arange(words.shape[1], device=words.device)
        inside = (spans[..., :1] <= places) & (places < spans[..., 1:])
        weights = torch.where(inside, self.attention(words).mT, -1e9).softmax(-1)
        return self.mlp(weights @ words)

    def code(self, batch: Batch) -> Code:
        """Each label of each span is a binary choice."""
        spans = batch.gold["spans"]
        logits = self.classify(self.predict(batch.vectors)["words"], spans)
        gold = batch.gold["labels"].to(logits.dtype)
        errors = binary_cross_entropy_with_logits(logits, gold, reduction="none").sum(-1)
        real = (spans[..., 1] > 0).to(errors.dtype)
        uniform = real.sum(1) * logits.shape[-1] * math.log(2)
        return Code((errors * real).sum(1), uniform, batch.mask.sum(1))

    def count_nats(self, sent: Sequence[Gold], block: Sequence[Gold]) -> float:
        """The cost of the span labels in `block`, from the counts of those in `sent`."""
        return counts.span_nats(sent, block)

    def facts(self) -> dict[str, float]:
        """The weight of each layer, if it learns a mix."""
        weights = [] if self.mix is None else self.mix.weights.tolist()
        return {f"weight_of_layer_{layer}": weight for layer, weight in enumerate(weights)}

    @torch.no_grad()
    def fold(self, scaling: Tensor) -> None:
        """Absorb the input scaling: into the mix if there is one, and else into B."""
        if self.mix is None:
            super().fold(scaling)
        else:
            self.mix.scaling.copy_(scaling)
