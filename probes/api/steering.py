"""Steering a caller's own forward passes, for `TrainedProbe.steered`."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from probes.api.inputs import as_list, as_sentence
from probes.core.errors import ProbesError
from probes.data.punctuation import split_words
from probes.data.sentence import Sentence
from probes.data.spacing import typed_as
from probes.methods.arcs import LATER, Arc
from probes.methods.incremental import IncrementalProbe
from probes.methods.offset import OffsetProbe
from probes.methods.steering import Span, Steering, WordFinder, arc_fault, at_tokens
from probes.models.edits import Edit, input_ids
from probes.models.hooks import Inputs

log = logging.getLogger(__name__)

# The arguments under which models take what they have read so far.
_CACHES = ("cache", "past_key_values", "cache_params", "state")


def as_steered_sentence(given: str | Sequence[str], mask_token: str | None) -> Sentence:
    """`as_sentence`, except that the mask token in a text is one word."""
    if not (isinstance(given, str) and mask_token and mask_token in given):
        return as_sentence(given)
    words: list[str] = []
    for piece in re.split(f"({re.escape(mask_token)})", given):
        words += [piece] if piece == mask_token else split_words(piece)
    return typed_as(as_sentence(words), given)


def as_arcs(given: Any, name: str, words: int, probe: OffsetProbe) -> list[Arc]:
    """A caller's list of (word, head, relation), checked against the sentence and the probe."""
    arcs = []
    for entry in as_list(given, name):
        match entry:
            case (Integral() as word, Integral() as head, str(relation)):
                arc = Arc(int(word), int(head), relation)
            case _:
                raise ProbesError(
                    f"{name} holds {entry!r:.40}. Give a list of (word, head, relation), such as "
                    '[(3, 2, "obj")].'
                )
        fault = arc_fault(arc, words, probe.relations)
        if not fault and arc.head == LATER and not isinstance(probe, IncrementalProbe):
            fault = "has a head still to come, which only probe=incremental can score."
        if fault:
            raise ProbesError(f"The arc {tuple(arc)} in {name} {fault}")
        arcs.append(arc)
    return arcs


@dataclass
class SteeredPasses:
    """Gives the edits of each forward pass, and refuses one that lacks the sentence."""

    steering: Steering
    finder: WordFinder
    sentence: Sentence
    toward: Sequence[Arc]
    away: Sequence[Arc]
    dose: float

    def __post_init__(self) -> None:
        self._spellings = self.finder.spellings(self.sentence)
        self._has_steered = False

    def __call__(self, inputs: Inputs) -> list[Edit]:
        """The edits for a forward pass on these inputs; none if it only continues a cache."""
        ids = input_ids(inputs)
        rows = ids.view(-1, ids.shape[-1]).tolist()
        if self._continues(inputs):
            return []
        mask = inputs.get("attention_mask")
        is_padded = isinstance(mask, Tensor) and mask.shape == ids.shape
        firsts = (
            inputs["attention_mask"].int().argmax(-1).tolist() if is_padded else [0] * len(rows)
        )
        spans = [self._spans(row, first) for row, first in zip(rows, firsts, strict=True)]
        self._has_steered = True
        return [Edit(self.steering.site, partial(self._pushed, spans=spans))]

    def _continues(self, inputs: Inputs) -> bool:
        """Whether this pass has only new tokens, and its cache the steered sentence."""
        continues = any(_holds_tokens(inputs[name]) for name in _CACHES if name in inputs)
        if continues and not self._has_steered:
            raise ProbesError(
                "This input goes on from a cache that was not steered. Pass the whole sentence "
                "within `with probe.steered(...)`."
            )
        return continues

    def _spans(self, ids: list[int], first: int) -> list[Span]:
        finder = self.finder
        spans = finder.find(self._spellings, ids, first)
        if spans is None:
            expected = finder.tokenizer.decode(self._spellings[0].ids)
            raise ProbesError(
                f"The input {finder.tokenizer.decode(ids[first:])!r:.120} does not begin with the "
                f"tokens of the steered sentence, {expected!r:.120}. Give that sentence first."
            )
        lacks_start = ids[first : first + len(finder.prefix)] != finder.prefix
        if lacks_start and not self._has_steered:
            log.warning(
                "The probe was trained on text that follows %s, and this input lacks it. Put it "
                "first, or the probe reads vectors unlike those that it knows.",
                finder.tokenizer.decode(finder.prefix),
            )
        return spans

    def _pushed(self, states: Tensor, spans: Sequence[Sequence[Span]]) -> Tensor:
        pushes = [
            at_tokens(self.steering.push(row, words, self.toward, self.away), words, len(row))
            for row, words in zip(states, spans, strict=True)
        ]
        return states + self.dose * torch.stack(pushes).to(states)


def _holds_tokens(cache: Any) -> bool:
    """Whether a cache has been filled. `generate` gives an empty one to its first pass."""
    if not hasattr(cache, "get_seq_length"):  # a bare recurrent state, which a pass has made
        return True
    try:
        return bool(cache.has_previous_state())
    except (ValueError, AttributeError):  # it has no recurrent layer
        return bool(cache.get_seq_length())
