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
        """Which column of tags is predicted."""
        return {"tags": next(iter(self.probe.blueprint.labels))}

    def score(self, examples: Examples) -> Scored:
        """Score accuracy beside the majority tag's, and write the predicted tags."""
        split = examples.split
        [(column, known)] = self.probe.blueprint.labels.items()
        if not has_tags(split.sentences, column):
            raise ProbesError(
                f"{split.sentences[0].place}: this probe predicts {column} tags, and the "
                f"{split.name} data has none. Choose a dataset that has them."
            )
        scored = Scored(len(split.sentences))
        predicted = list(split.sentences)
        for batch, outputs in self.predictions(examples, scored):
            for member, row in zip(batch.members, outputs["tags"].argmax(-1), strict=True):
                found = tuple(known[index] for index in row)
                tags = zip(tags_of(predicted[member], column), found, strict=True)
                pairs = [(gold, guess) for gold, guess in tags if gold != "_"]
                scored.counts["untagged_words"] += len(found) - len(pairs)
                right = sum(gold == guess for gold, guess in pairs)
                scored.tally("accuracy").add(member, right, len(pairs))
                majority_right = sum(gold == known[0] for gold, _ in pairs)
                scored.tally("majority_accuracy").add(member, majority_right, len(pairs))
                for gold, guess in pairs:
                    scored.breakdown("accuracy_by_tag").add(member, gold == guess, 1, gold)
                predicted[member] = _retagged(predicted[member], column, found)

        gold_tags = Counter(
            tag for sentence in split.sentences for tag in tags_of(sentence, column) if tag != "_"
        )
        note_unseen(scored, split.name, gold_tags, known)
        untagged = scored.counts["untagged_words"]
        if untagged:
            scored.notes.append(f"In {split.name}, words with no tag are not scored: {untagged:,}.")

        if "brackets" in self.probe.blueprint.target.offers:
            scored.files[f"predictions/{split.name}.ptb"] = "".join(map(brackets.write, predicted))
        else:
            written = (conll.write(sentence, misc=sentence.misc) for sentence in predicted)
            scored.files[f"predictions/{split.name}.conllu"] = "".join(written)
        return scored


def _retagged(sentence: Sentence, column: str, found: tuple[str, ...]) -> Sentence:
    """The sentence with the predicted tags in place of the gold ones.

    The values of a feature such as Number go in the column that held it, FEATS or MISC, and only on
    the words that have the feature.
    """
    changes: dict[str, Any] = {"upos": (), "xpos": (), "misc": (), column: found}
    if column not in TAG_COLUMNS:
        pairs = zip(sentence.categories, found, strict=True)
        cells = tuple(f"{column}={tag}" if gold else "_" for gold, tag in pairs)
        in_features = any(f"|{column}=" in f"|{cell}" for cell in sentence.features)
        changes = {"features": (), "misc": ()}
        changes["features" if in_features else "misc"] = cells
    return replace(sentence, **changes)


class BracketTagScorer(ConstituencyScorer):
    """Labelled and unlabelled PARSEVAL for the trees that predicted bracket tags decode to."""

    decoders = ("tags",)
    labelled = True

    def choose_decoder(self, wanted: str | None) -> str:
        """Bracket tags have only one decoder."""
        return "tags"

    def trees(self, outputs: Outputs) -> list[Tree]:
        """Decode the likeliest tags of sentences of one length."""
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
        """Score the trees, and note the gold tags that training did not see."""
        scored = super().score(examples)
        labels = self.probe.blueprint.labels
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
    """Scores the labels predicted for gold spans. The spans are given, so this is not PARSEVAL."""

    def conventions(self) -> dict[str, Any]:
        """None: every span is scored, whatever the punctuation setting."""
        return {}

    @torch.no_grad()
    def score(self, examples: Examples) -> Scored:
        """Label every gold span, score the labels, and write the relabelled trees."""
        assert isinstance(self.probe, SpanProbe)
        split = examples.split
        scored = Scored(len(split.sentences))
        predicted = list(split.sentences)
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
        """Tally one sentence's labels, and yield its predicted brackets.

        Each span gets its likeliest label, and any other with a probability over a half.
        """
        known = self.probe.blueprint.labels["phrases"]
        for (span, chain), row in zip(chains(sentence).items(), logits, strict=False):
            gold = set(chain)
            label_count = max(1, (row > 0).sum())
            found = [known[index] for index in np.argsort(-row)[:label_count]]
            matched = len(gold.intersection(found))
            scored.tally("span_f1").add(member, 2 * matched, len(gold) + len(found))
            scored.tally("accuracy").add(member, gold == set(found), 1)
            scored.tally("majority_accuracy").add(member, gold == {known[0]}, 1)
            for label in gold:
                scored.breakdown("span_recall_by_label").add(member, label in found, 1, label)
            yield from ((label, *span) for label in found)
