"""An experiment made ready: its corpus read, its model found and its vectors at hand."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from probes.core.errors import ProbesError
from probes.core.files import digest, readable_size
from probes.core.hardware import Hardware, seeded
from probes.core.memory import free_memory
from probes.core.threads import adapt_threads
from probes.core.workspace import Workspace
from probes.data.corpora.base import Request
from probes.data.examples import Examples
from probes.data.sentence import Corpus, Sentence, Split
from probes.data.store.activations import ActivationStore
from probes.data.store.vectors import Vectors
from probes.methods.base import Blueprint, Labels, Probe
from probes.models.base import Encoder
from probes.models.loaded import TemporaryFolder
from probes.pipeline.experiment import Experiment
from probes.scoring.base import Scorer

log = logging.getLogger(__name__)

T = TypeVar("T")

# The relative error from which a reduced precision no longer gives the model's own vectors.
ROUNDING_LIMIT = 0.03

_SUBSTITUTIONS = {
    "words_without_tokens": "words that gave no token and were read as the unknown token",
    "words_with_unknown_tokens": "words with characters that the tokenizer does not know",
    "tokens_across_words": "tokens that span two words and count towards both",
    "sentences_tokenized_by_word": "sentences that were tokenized word by word, "
    "and would have had other tokens as a whole",
    "sentences_with_guessed_spacing": "sentences that do not record their spacing, which was "
    "guessed from their punctuation",
    "units_without_frames": "units that hold no frame's centre and took the nearest frame",
    "windowed_recordings": "recordings longer than model.window, read in overlapping windows",
    "windowed_sentences": "sentences too long for the model, read in overlapping windows",
}


class Memo:
    """Corpora and gold matrices that the fits of one sweep share. It keeps the latest few."""

    def __init__(self, size: int = 16) -> None:
        self.size = size
        self._kept: dict[str, Any] = {}

    def get(self, key: Any, compute: Callable[[], T]) -> T:
        name = digest(key)
        value: T = self._kept.pop(name) if name in self._kept else compute()
        self._kept[name] = value
        if len(self._kept) > self.size:
            del self._kept[next(iter(self._kept))]
        return value


class Setup:
    """Each part is made on first use, so that a cheap mistake is found before any long work."""

    def __init__(self, experiment: Experiment, training: bool, memo: Memo | None = None) -> None:
        self.experiment, self.training, self.memo = experiment, training, memo or Memo()
        self.workspace = Workspace.at(experiment.data_dir, experiment.cache_dir)
        self._offered = Hardware.choose(experiment.device, experiment.precision)
        if loaded := experiment.model.loaded:
            if experiment.precision not in ("auto", own := loaded.hardware.precision):
                raise ProbesError(
                    f"A loaded model is read in its own type, {own}. Convert it, or drop precision."
                )
            self._offered = replace(self._offered, precision=own)
        # Extracted in the same pass, for a sweep's other fits.
        self.other_layers: Sequence[int] = ()
        self.counts: dict[str, int] = {}
        self.notes: list[str] = []

    @cached_property
    def _temporary(self) -> TemporaryFolder | None:
        loaded = self.experiment.model.loaded
        return loaded.temporary_folder if loaded else None

    @property
    def vectors_dir(self) -> Path:
        """The cache, or a temporary folder for a loaded model whose vectors must not be kept."""
        return self._temporary.path if self._temporary else self.workspace.cache_dir

    @cached_property
    def store(self) -> ActivationStore:
        """Where this experiment's vectors are found and written."""
        temporary = self._temporary.path if self._temporary else None
        return ActivationStore(self.workspace.cache_dir, temporary)

    def _encoder_on(self, hardware: Hardware) -> Encoder:
        experiment = self.experiment
        if own := experiment.control.own_encoder():
            return own
        plain = experiment.model.encoder(self.workspace, hardware)
        return experiment.control.encoder(plain, experiment.seed)

    @cached_property
    def unchecked(self) -> Encoder:
        """For all that does not depend on the precision."""
        return self._encoder_on(self._offered)

    @cached_property
    def hardware(self) -> Hardware:
        """With `precision=auto`, bf16 is kept only if it is faithful at this run's own layers."""
        offered, model = self._offered, self.experiment.model
        if self.experiment.precision != "auto" or offered.precision == "fp32" or not self.layers:
            return offered
        if (rounding := self.unchecked.rounding(self.layers)) is None:
            return offered
        if rounding.error is None:
            precision = rounding.saved_as
        else:
            precision = offered.precision if rounding.error < ROUNDING_LIMIT else "fp32"
        forced = precision == "fp32" and getattr(model, "always_16_bit", False)
        return offered if forced else replace(offered, precision=precision)

    @cached_property
    def encoder(self) -> Encoder:
        same = self.hardware == self._offered
        return self.unchecked if same else self._encoder_on(self.hardware)

    def is_faithful(self, precision: str) -> bool:
        """False if, in `precision`, this run's layers are known to be too far from fp32's."""
        if not self.layers:
            return True
        found = self._encoder_on(replace(self._offered, precision=precision)).rounding(self.layers)
        return found is None or found.error is None or found.error < ROUNDING_LIMIT

    @cached_property
    def model_notes(self) -> list[str]:
        notes, found = self.encoder.notes(), self.unchecked.rounding(self.layers)
        if 0 in self.layers and (site := getattr(self.encoder, "site", "block")) != "block":
            notes.append(f"Layer 0 has no model.site={site}: it is the first block's input.")
        if found is None:
            return notes
        if found.error is None:
            notes.append(
                f"{found.precision} is unchecked for this model, which does not fit in memory in "
                f"fp32. Its own type is {found.saved_as}, and this run is in "
                f"{self.hardware.precision}."
            )
        elif found.error >= ROUNDING_LIMIT and self.encoder is self.unchecked:
            forced = getattr(self.experiment.model, "always_16_bit", False)
            notes.append(
                f"In {found.precision} these vectors differ from the model's own, in fp32, by "
                f"{found.error:.0%}, so the scores may not be the model's. Train with "
                f"precision=fp32{' model.always_16_bit=false' if forced else ''}."
            )
        return notes

    @cached_property
    def layer(self) -> int:
        experiment = self.experiment
        if not experiment.control.uses_layer:
            return 0
        last = self.unchecked.shape().last_layer
        chosen = (experiment.layer, experiment.model.default_layer, (last + 1) // 2)
        layer = next(value for value in chosen if value is not None)
        if layer > last:
            raise ProbesError(
                f"layer={layer} is out of range for {self.unchecked.name}. "
                f"Choose a layer from 0 to {last}."
            )
        return layer

    @cached_property
    def layers(self) -> tuple[int, ...]:
        """All the layers that the probe reads."""
        if not self.experiment.control.reads_model:
            return ()
        layers = self.experiment.probe.layers(self.layer, self.unchecked.shape().last_layer)
        self.unchecked.check(layers)
        self.notes += self.experiment.probe.check_encoder(self.unchecked)
        return layers

    @cached_property
    def source(self) -> Corpus:
        """The target's units, before any control changes them."""
        e, workspace = self.experiment, self.workspace
        has_train = getattr(e.dataset, "train", True) is not None
        training = self.training or (e.target.splits_itself and has_train)
        request = Request(workspace, e.target.kind, training)
        hears = e.control.reads_model and not e.control.own_encoder() and e.model.hears(workspace)
        key = [e.dataset.model_dump(), e.target.model_dump(), hears, str(request)]
        selected = self.memo.get(
            key, lambda: e.target.select(e.dataset.load(request), e.model, workspace)
        )
        return e.probe.select(selected)

    @cached_property
    def corpus(self) -> Corpus:
        return self.experiment.control.corpus(self.source, self.experiment.seed)

    def new_probe(self) -> Probe:
        """An untrained probe with the labels of the training split."""
        e = self.experiment
        width = len(self.layers) * self.unchecked.shape().width if self.layers else 0
        labels = e.probe.labels(self.corpus.splits["train"].sentences)
        if e.probe.has_rank and self.layers:
            _check_rank(e.rank, width, e.recipe.batch_words)
        with seeded(e.seed):
            return e.control.probe(e.probe, Blueprint(width, e.rank, e.target, labels, self.layers))

    def scorer(self, probe: Probe, punctuation: str | None = None) -> Scorer:
        return self.experiment.scorer(probe, punctuation or self.corpus.punctuation)

    def vectors(self, splits: Sequence[Split]) -> list[Vectors]:
        """Raw activations of any splits, extracted if the store lacks them."""
        if not self.layers:
            return [Vectors([]) for _ in splits]
        self.notes += [note for note in self.model_notes if note not in self.notes]
        parts = [part for split in splits for part in self.stored(split)]
        found = self.store.fetch(self.encoder, parts, self.layers, self.other_layers, self._wholes)
        for split, entries in zip(parts, found, strict=True):
            counts = entries[self.layers[0]].counts
            self.counts |= {f"{split.name}/{name}": count for name, count in counts.items()}
            self.notes += _substitutions(split.name, counts)
        rest = iter(found)
        grouped = [list(islice(rest, len(self.stored(split)))) for split in splits]
        return [
            Vectors([self.store.joined([each[k] for each in own]) for k in self.layers])
            for own in grouped
        ]

    def stored(self, split: Split) -> list[Split]:
        """Each treebank is stored alone, so that any choice of them needs no new extraction."""
        return split.parts if split.parts and self.experiment.model.reads_text else [split]

    def _wholes(self) -> list[Split]:
        """The dataset's splits without its limit, and without its filters too."""
        e, found = self.experiment, list[Split]()
        for undone in ({"limit": None}, {"limit": None, "min_words": 1, "drop_addresses": False}):
            whole = e.model_copy(update={"dataset": e.dataset.model_copy(update=undone)})
            with contextlib.suppress(ProbesError):  # the sentences at hand may come from elsewhere
                splits = Setup(whole, self.training, self.memo).source.splits.values()
                found += [part for split in splits for part in self.stored(split)]
        return found

    def encode(self, sentences: Sequence[Sentence]) -> list[np.ndarray]:
        """Each sentence's vectors straight from the model, which stays loaded. None is stored."""
        found, counts = [np.zeros((len(each), 0), "f4") for each in sentences], Counter[str]()
        if not (self.layers and sentences):
            return found
        for chunk in self.encoder.encode(Split("text", sentences), self.layers, counts):
            adapt_threads()
            rows = torch.cat([chunk.layers[layer] for layer in self.layers], 1).float().cpu()
            lengths = [len(sentences[index]) for index in chunk.sentences]
            for index, part in zip(chunk.sentences, rows.split(lengths), strict=True):
                found[index] = part.numpy()
        for note in (*self.model_notes, *_substitutions("the text", counts)):
            log.warning("%s", note)
        return found

    def examples(self, splits: Sequence[Split], labels: Labels) -> list[Examples]:
        """Any annotated splits, joined with their vectors."""
        target, method = self.experiment.target, self.experiment.probe

        def gold(split: Split) -> Any:
            key = [split.digest, target.model_dump()]
            shared = self.memo.get(key, lambda: [target.gold(s) for s in split.sentences])
            pairs = zip(shared, split.sentences, strict=True)
            return self.memo.get(
                [key, method.model_dump(), labels],
                lambda: [each | method.gold(sentence, target, labels) for each, sentence in pairs],
            )

        return [
            target.examples(split, vectors, gold(split), self.workspace)
            for split, vectors in zip(splits, self.vectors(splits), strict=True)
        ]

    def resolved(self, scorer: Scorer, with_precision: bool = True) -> Experiment:
        """The settings with every automatic choice filled in. Precision's may run the model."""
        punctuation = {"punctuation": self.corpus.punctuation}
        own = self.layers[getattr(self.experiment.probe, "given", None) is not None :]
        return self.experiment.model_copy(
            update={
                "dataset": self.experiment.dataset.model_copy(update=punctuation),
                "layer": max(own, default=self.layer),  # a probe may choose its own
                "decoder": scorer.decoder,
                "precision": self.hardware.precision
                if with_precision
                else self.experiment.precision,
                "device": str(self._offered.device),
                "data_dir": str(self.workspace.data_dir),
                "cache_dir": str(self.workspace.cache_dir),
            }
        )

    def weights(self) -> dict[str, Any]:
        return self.unchecked.weights() if self.layers else {}


def _check_rank(rank: int, width: int, batch_words: int) -> None:
    """Refuse a rank that is of no use and would not fit in memory."""
    # About four fp32 copies each of B and of a batch's points, with gradients and optimiser state.
    needed = 16 * rank * (width + batch_words)
    if rank > width and needed > free_memory():
        raise ProbesError(
            f"rank={rank} would take about {readable_size(needed)} of memory. These vectors have "
            f"width {width}, so any rank above {width} adds nothing. Lower rank."
        )


def _substitutions(place: str, counts: Mapping[str, int]) -> list[str]:
    meanings = ((_SUBSTITUTIONS.get(key, key.replace("_", " ")), n) for key, n in counts.items())
    return [f"In {place}, {meaning}: {count:,}." for meaning, count in meanings if count]
