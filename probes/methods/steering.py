"""Pushing a model's vectors toward arcs that a probe can score (after Tucker et al. 2021).

Let s be the probe's score of the arcs `toward` less that of the arcs `away`, and g its gradient in
the word vectors, (words, width). Each word's tokens gain its row of dose * m * g / |g|, where m is
the mean of |h - mean h| over training words.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from probes.core.errors import ProbesError, suggest
from probes.data.sentence import Sentence, Split
from probes.methods.arcs import LATER, ROOT, Arc
from probes.methods.base import Probe
from probes.methods.incremental import IncrementalProbe
from probes.methods.offset import OffsetProbe
from probes.models.alignment import Aligner, Alignment
from probes.models.base import pool
from probes.models.sites import Site
from probes.models.text import TextEncoder

Span = tuple[int, int]  # a word's tokens, half-open

# Training sentences on which m is measured. On EWT they hold about 3,000 words.
SAMPLE_SENTENCES = 200


def steering_probe(probe: Probe, purpose: str) -> OffsetProbe:
    """Refuse a probe that cannot steer."""
    if not isinstance(probe, OffsetProbe) or probe.baseline is not None:
        raise ProbesError(
            f"{purpose} needs the scores of arcs from one layer. Use a run of probe=offset or "
            "probe=incremental, without probe.given."
        )
    return probe


def arc_fault(arc: Arc, words: int, relations: Sequence[str]) -> str:
    """Why a sentence of this many words cannot have the arc, or else ""."""
    if not 1 <= arc.word <= words:
        return f"has no word {arc.word}. Words count from 1 to {words}."
    if not LATER <= arc.head <= words or arc.head == arc.word:
        return (
            f"cannot have the head {arc.head}. Give another word from 1 to {words}, 0 for the "
            "root, or -1 for a word still to come."
        )
    if (arc.head == ROOT) != (arc.relation == "root"):
        return "must have both head 0 and the relation root, or neither."
    if arc.head != ROOT and arc.relation not in relations:
        return f"has a relation that the probe does not know. {suggest(arc.relation, relations)}"
    return ""


@dataclass(frozen=True)
class Steering:
    """A float64 probe on the CPU, with where it reads and the size m of a dose of 1."""

    probe: OffsetProbe
    site: Site
    pooling: str
    size: float

    @classmethod
    def measured(cls, probe: OffsetProbe, encoder: TextEncoder, train: Split) -> Self:
        """Runs the model over some evenly spaced training sentences."""
        (layer,) = probe.blueprint.layers
        every = max(1, len(train.sentences) // SAMPLE_SENTENCES)
        sample = Split("sample", train.sentences[::every][:SAMPLE_SENTENCES])
        chunks = encoder.encode(sample, [layer], Counter())
        vectors = torch.cat([chunk.layers[layer].cpu().double() for chunk in chunks])
        size = (vectors - vectors.mean(0)).norm(dim=1).mean()
        return cls(probe, encoder.site_at(layer), encoder.pooling, float(size))

    @property
    def knows_later(self) -> bool:
        """Whether the probe can score a head that is still to come."""
        return isinstance(self.probe, IncrementalProbe)

    def push(
        self, states: Tensor, spans: Sequence[Span], toward: Sequence[Arc], away: Sequence[Arc]
    ) -> Tensor:
        """m g / |g| for one input's vectors; (tokens, width) -> (words, width), on the CPU."""
        starts, ends = torch.tensor(spans).T
        pooled = pool(states.detach(), starts, ends, self.pooling).cpu()
        # The caller's pass may run with no gradients.
        with torch.inference_mode(False), torch.enable_grad():
            vectors = pooled.double().clone().requires_grad_()
            points = self.probe.projection(vectors)
            scores = [self.probe.arc_score(points, arc) for arc in toward]
            scores += [-self.probe.arc_score(points, arc) for arc in away]
            (gradient,) = torch.autograd.grad(torch.stack(scores).sum(), vectors)
        return (self.size * gradient / gradient.norm().clamp_min(1e-300)).float()


def at_tokens(push: Tensor, spans: Sequence[Span], tokens: int) -> Tensor:
    """Each word's row at each of its tokens, and 0 elsewhere; (words, width) -> (tokens, width)."""
    spread = push.new_zeros(tokens, push.shape[1])
    for row, (start, end) in zip(push, spans, strict=True):
        spread[start:end] += row
    return spread


class WordFinder:
    """Finds a sentence's words at the start of an input, whether or not it spaces punctuation."""

    def __init__(self, encoder: TextEncoder) -> None:
        other_spacing = "text" if encoder.spacing == "words" else "words"
        self.aligners = [encoder.aligner, Aligner(encoder.checkpoint, False, other_spacing)]
        self.tokenizer = encoder.aligner.tokenizer
        self.prefix = encoder.aligner.prefix

    def spellings(self, sentence: Sentence) -> list[Alignment]:
        """The sentence's tokens under each spacing."""
        found = [aligner.align([sentence], Counter())[0] for aligner in self.aligners]
        return [self._with_masks(sentence, alignment) for alignment in found]

    def _with_masks(self, sentence: Sentence, alignment: Alignment) -> Alignment:
        """The aligner spells a word such as [MASK] out, and here it means the token itself."""
        ids, starts, ends = list(alignment.ids), list(alignment.starts), list(alignment.ends)
        for index, word in enumerate(sentence.words):
            if word != self.tokenizer.mask_token:
                continue
            removed = ends[index] - starts[index] - 1
            ids[starts[index] : ends[index]] = [self.tokenizer.mask_token_id]
            starts[index + 1 :] = [start - removed for start in starts[index + 1 :]]
            ends[index:] = [end - removed for end in ends[index:]]
        return Alignment(ids, starts, ends)

    def find(self, spellings: Sequence[Alignment], ids: list[int], first: int) -> list[Span] | None:
        """Each word's tokens, if the sentence or a start token before it is at `ids[first]`."""
        starts = [first]
        # A caller may add a start token where the tokenizer adds one too.
        while self.prefix and ids[starts[-1] :][: len(self.prefix)] == self.prefix:
            starts.append(starts[-1] + len(self.prefix))
        for start in reversed(starts):
            for spelling in spellings:
                if ids[start : start + len(spelling.ids)] == spelling.ids:
                    spans = zip(spelling.starts, spelling.ends, strict=True)
                    return [(start + a, start + b) for a, b in spans]
        return None
