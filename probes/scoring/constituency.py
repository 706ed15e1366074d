"""Scores for constituency trees. docs/reference/metrics.md defines each one."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from probes.core.errors import ProbesError
from probes.data.examples import Batch, Examples
from probes.data.punctuation import scored_words
from probes.data.readers import brackets
from probes.data.sentence import Bracket, Sentence
from probes.data.spans import Span, parent_first
from probes.data.targets.constituency import ConstituencyTarget
from probes.decoders import merging
from probes.decoders.constituency import best_spans, meeting_depths, span_scores, top_down
from probes.figures import constituency as figures
from probes.figures.dependency import choose_examples
from probes.figures.disk import disk_figures
from probes.geometry.base import Geometry
from probes.methods.distance import DistanceProbe
from probes.metrics import parseval
from probes.metrics.statistic import Tally
from probes.scoring.base import Outputs, Scored, Scorer, add_correlations, length_band

Tree = tuple[Bracket, ...]

UNLABELLED = "X"


class ConstituencyScorer(Scorer):
    """Decodes constituency trees, and scores them by PARSEVAL beside branching baselines."""

    decoders: ClassVar[Sequence[str]] = ("top_down", "chart", "neighbour_joining", *merging.RULES)
    labelled: ClassVar[bool] = False

    def choose_decoder(self, wanted: str | None) -> str | None:
        """Default to `top_down` if the probe predicts depths, and else to `neighbour_joining`.

        Returns None if the probe predicts no distances.
        """
        outputs = self.probe.predict(torch.zeros(1, 2, self.probe.blueprint.width)).keys()
        if "distances" not in outputs:
            if wanted:
                raise ProbesError(
                    f"decoder={wanted} needs distances, which this probe does not predict. "
                    "Use probe=euclidean."
                )
            return None
        if wanted in ("top_down", "chart") and "depths" not in outputs:
            raise ProbesError(
                f"decoder={wanted} needs depths, which this probe does not predict. "
                "Use decoder=neighbour_joining, or train with probe.depth=true."
            )
        has_geometry = isinstance(self.probe, DistanceProbe)
        if wanted == "midpoint" and "points" in outputs and not has_geometry:
            raise ProbesError(
                "decoder=midpoint needs a geometry in which to find midpoints, and this probe has "
                "none. Use decoder=average, or probe=distance with probe.geometry=your.module."
            )
        return wanted or ("top_down" if "depths" in outputs else "neighbour_joining")

    def conventions(self) -> dict[str, Any]:
        """Which punctuation is left out. For PARSEVAL, `ptb` means evalb's list."""
        return {"punctuation": "evalb" if self.punctuation == "ptb" else self.punctuation}

    def kept(self, sentence: Sentence) -> list[bool]:
        """Which words PARSEVAL counts."""
        return [bool(kept) for kept in scored_words(sentence, self.punctuation, parseval=True)]

    def parse(self, sentences: list[Sentence], outputs: Outputs) -> list[Sentence]:
        """Return sentences of one length with their predicted brackets."""
        if self.decoder is None:
            raise ProbesError("This probe predicts no tree. Use a run of probe=euclidean.")
        pairs = zip(sentences, self.trees(outputs), strict=True)
        return [replace(sentence, brackets=tree) for sentence, tree in pairs]

    def trees(self, outputs: Outputs) -> list[Tree]:
        """Decode sentences of one length. Punctuation takes part, so no tag is needed."""
        whole = 0, outputs["distances"].shape[1]
        return [
            tuple((UNLABELLED, *span) for span in parent_first({whole, *spans}))
            for spans in self._spans(outputs)
        ]

    def perfect_outputs(self, batch: Batch) -> Outputs:
        """The outputs of a probe that makes no error. Decoding them gives the decoder's ceiling."""
        return {name: batch.gold[name].numpy().astype(float) for name in ("distances", "depths")}

    def score(self, examples: Examples) -> Scored:
        """Score PARSEVAL and the correlations, write the trees, and choose some to draw."""
        sentences = examples.split.sentences
        scored = Scored(len(sentences))
        predicted = list(sentences)
        for batch, outputs in self.predictions(examples, scored):
            if self.decoder is not None:
                members = batch.members.tolist()
                trees = self.parse([sentences[member] for member in members], outputs)
                ceilings = self.trees(self.perfect_outputs(batch))
                for member, tree, ceiling in zip(members, trees, ceilings, strict=True):
                    self._add_parseval(scored, member, sentences[member], tree.brackets, ceiling)
                    predicted[member] = tree
            add_correlations(scored, batch, outputs)
        if self.decoder is None:
            return scored
        written = "".join(map(brackets.write, predicted))
        scored.files[f"predictions/{examples.split.name}.ptb"] = written
        shown = choose_examples(sentences)
        if shown:
            pairs = [(sentences[i], predicted[i], self.kept(sentences[i])) for i in shown]
            scored.figures["trees"] = partial(figures.trees, pairs, self.labelled)
            scored.figures |= disk_figures(self.probe, examples, shown[0])
        return scored

    def _spans(self, outputs: Outputs) -> list[list[Span]]:
        """Run the chosen decoder on a batch."""
        distances = outputs["distances"]
        target = self.probe.blueprint.target
        assert isinstance(target, ConstituencyTarget)
        if self.decoder == "top_down":
            return top_down(distances, outputs["depths"], target.tolerance)
        if self.decoder == "chart":
            meet = torch.from_numpy(meeting_depths(distances, outputs["depths"]))
            scores = span_scores(meet, torch.ones(meet.shape[:2])).numpy()
            return best_spans(scores - target.tolerance)
        if self.decoder == "neighbour_joining":
            return merging.neighbour_joining(distances)
        if self.decoder == "midpoint" and "points" in outputs:
            geometry = self._geometry
            positions = _on_arrays(geometry.place)(outputs["points"])
            separation = _on_arrays(geometry.separation)
            midpoint = _on_arrays(geometry.midpoint)
            return merging.merge_midpoints(positions, separation, midpoint)
        return merging.merge_closest(distances, str(self.decoder))

    @cached_property
    def _geometry(self) -> Geometry:
        assert isinstance(self.probe, DistanceProbe)
        return copy.deepcopy(self.probe.geometry).double().requires_grad_(False)

    def _add_parseval(
        self, scored: Scored, member: int, sentence: Sentence, tree: Tree, ceiling: Tree
    ) -> None:
        """Tally one sentence's PARSEVAL scores, baselines and breakdowns."""
        keep = self.kept(sentence)
        gold = parseval.scored_spans(_unlabelled(sentence.brackets), keep)
        found = parseval.scored_spans(_unlabelled(tree), keep)
        matches = {"parseval": parseval.match_spans(gold, found)}
        if self.labelled:
            matches["labelled"] = parseval.match_labelled(sentence.brackets, tree, keep)
        for name, match in matches.items():
            _add_f1(scored.tally(f"{name}_f1"), member, match)
            scored.tally(f"{name}_precision").add(member, match.matched, match.predicted)
            scored.tally(f"{name}_recall").add(member, match.matched, match.gold)
        references = {
            "right_branching": parseval.right_branching(sum(keep)),
            "left_branching": parseval.left_branching(sum(keep)),
            "ceiling": parseval.scored_spans(_unlabelled(ceiling), keep),
        }
        for name, spans in references.items():
            _add_f1(scored.tally(f"{name}_parseval_f1"), member, parseval.match_spans(gold, spans))
        by_length = scored.breakdown("parseval_f1_by_sentence_length")
        _add_f1(by_length, member, matches["parseval"], length_band(len(sentence)))
        for label, start, end in dict.fromkeys(sentence.brackets):
            span = sum(keep[:start]), sum(keep[:end])
            if span in gold:
                scored.breakdown("parseval_recall_by_label").add(member, span in found, 1, label)


def _unlabelled(tree: Tree) -> list[Span]:
    return [(start, end) for _, start, end in tree]


def _add_f1(tally: Tally, member: int, match: parseval.Match, stratum: str = "") -> None:
    tally.add(member, 2 * match.matched, match.gold + match.predicted, stratum)


def _on_arrays(function: Callable[..., Tensor]) -> Callable[..., np.ndarray]:
    """Wrap a function of tensors so that it takes and returns NumPy arrays."""
    return lambda *arrays: function(*map(torch.from_numpy, arrays)).numpy()
