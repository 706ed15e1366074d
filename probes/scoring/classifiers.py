"""Scores for tags, for the trees that bracket tags decode to, and for the labels of gold spans."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from probes.core.errors import ProbesError
from probes.data.examples import Batch, Examples
from probes.data.readers import brackets, conll
from probes.data.sentence import Bracket, Sentence
from probes.decoders.constituency import Tags, chains, decode, encode
from probes.methods.classifiers import TAG_COLUMNS, SpanProbe, has_tags, tags_of
from probes.scoring.base import Outputs, Scored, Scorer, note_unseen
from probes.scoring.constituency import ConstituencyScorer, Tree


class TagScorer(Scorer):
    """Accuracy over all tagged words, punctuation included."""

    def conventions(self) -> dict[str, Any]:
        return {"tags": next(iter(self.probe.blueprint.labels))}

    def score(self, examples: Examples) -> Scored:
        ((column, known),), split = self.probe.blueprint.labels.items(), examples.split
        if not has_tags(split.sentences, column):
            raise ProbesError(
                f"{split.sentences[0].place}: this probe predicts {column} tags, and the "
                f"{split.name} data has none. Choose a dataset that has them."
            )
        scored, predicted = Scored(len(split.sentences)), list(split.sentences)
        for batch, outputs in self.predictions(examples, scored):
            for member, row in zip(batch.members, outputs["tags"].argmax(-1), strict=True):
                found = tuple(known[index] for index in row)
                tags = zip(tags_of(predicted[member], column), found, strict=True)
                pairs = [(gold, ours) for gold, ours in tags if gold != "_"]
                scored.counts["untagged_words"] += len(found) - len(pairs)
                scored.tally("accuracy").add(member, sum(a == b for a, b in pairs), len(pairs))
                commonest = sum(gold == known[0] for gold, _ in pairs)
                scored.tally("majority_accuracy").add(member, commonest, len(pairs))
                for gold, ours in pairs:
                    scored.breakdown("accuracy_by_tag").add(member, gold == ours, 1, gold)
                predicted[member] = _retagged(predicted[member], column, found)
        gold_tags = Counter(
            tag for s in split.sentences for tag in tags_of(s, column) if tag != "_"
        )
        note_unseen(scored, split.name, gold_tags, known)
        if untagged := scored.counts["untagged_words"]:
            scored.notes.append(f"In {split.name}, words with no tag are not scored: {untagged:,}.")
        if "brackets" in self.probe.blueprint.target.offers:
            scored.files[f"predictions/{split.name}.ptb"] = "".join(map(brackets.write, predicted))
        else:
            written = (conll.write(sentence, misc=sentence.misc) for sentence in predicted)
            scored.files[f"predictions/{split.name}.conllu"] = "".join(written)
        return scored


def _retagged(sentence: Sentence, column: str, found: tuple[str, ...]) -> Sentence:
    """With the predicted tags. A key's go in its own column, on the words that have that key."""
    changes: dict[str, Any] = {"upos": (), "xpos": (), "misc": (), column: found}
    if column not in TAG_COLUMNS:
        pairs = zip(sentence.categories, found, strict=True)
        cells = tuple(f"{column}={tag}" if gold else "_" for gold, tag in pairs)
        in_features = any(f"|{column}=" in f"|{cell}" for cell in sentence.features)
        changes = {"features": (), "misc": (), "features" if in_features else "misc": cells}
    return replace(sentence, **changes)


class BracketTagScorer(ConstituencyScorer):
    decoders = ("tags",)
    labelled = True

    def choose_decoder(self, wanted: str | None) -> str:
        return "tags"

    def trees(self, outputs: Outputs) -> list[Tree]:
        labels = self.probe.blueprint.labels
        columns = (np.array(labels[name])[outputs[name].argmax(-1)] for name in Tags._fields)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [decode(Tags(*row)) for row in rows]

    def perfect_outputs(self, batch: Batch) -> Outputs:
        """The gold tags, with the commonest in the place of one that training did not see."""
        return {
            name: batch.gold[name].numpy()[..., None] == np.arange(1, len(known) + 1)
            for name, known in self.probe.blueprint.labels.items()
        }

    def score(self, examples: Examples) -> Scored:
        scored, labels = super().score(examples), self.probe.blueprint.labels
        gold = Counter(
            f"{name} {tag!r}"
            for sentence in examples.split.sentences
            for name, row in encode(sentence)._asdict().items()
            for tag in row
        )
        known = {f"{name} {tag!r}" for name, tags in labels.items() for tag in tags}
        note_unseen(scored, examples.split.name, gold, known)
        return scored


class SpanScorer(Scorer):
    """The spans are given, so these scores are not PARSEVAL."""

    def conventions(self) -> dict[str, Any]:
        return {}

    @torch.no_grad()
    def score(self, examples: Examples) -> Scored:
        assert isinstance(self.probe, SpanProbe)
        split = examples.split
        scored, predicted = Scored(len(split.sentences)), list(split.sentences)
        for batch, outputs in self.predictions(examples, scored):
            words = torch.from_numpy(outputs["words"]).float()
            logits = self.probe.classify(words, batch.gold["spans"]).numpy()
            for member, rows in zip(batch.members, logits, strict=True):
                sentence = split.sentences[member]
                found = tuple(self._label(scored, member, sentence, rows))
                predicted[member] = replace(sentence, brackets=found)
        gold = Counter(label for sentence in split.sentences for label, _, _ in sentence.brackets)
        note_unseen(scored, split.name, gold, self.probe.blueprint.labels["phrases"])
        scored.files[f"predictions/{split.name}.ptb"] = "".join(map(brackets.write, predicted))
        return scored

    def _label(
        self, scored: Scored, member: int, sentence: Sentence, logits: np.ndarray
    ) -> Iterator[Bracket]:
        """Each span gets its likeliest label, and any other with a probability over a half."""
        known = self.probe.blueprint.labels["phrases"]
        for (span, chain), row in zip(chains(sentence).items(), logits, strict=False):
            gold = set(chain)
            found = [known[i] for i in np.argsort(-row)[: max(1, (row > 0).sum())]]
            matched = len(gold.intersection(found))
            scored.tally("span_f1").add(member, 2 * matched, len(gold) + len(found))
            scored.tally("accuracy").add(member, gold == set(found), 1)
            scored.tally("majority_accuracy").add(member, gold == {known[0]}, 1)
            for label in gold:
                scored.breakdown("span_recall_by_label").add(member, label in found, 1, label)
            yield from ((label, *span) for label in found)
