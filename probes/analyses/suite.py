"""What the analyses that run a language model on a suite of test items share."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor

from probes.analyses.base import Analysis
from probes.core.errors import ProbesError
from probes.core.files import to_csv
from probes.core.hardware import Hardware, Precision
from probes.core.messages import progress_bar
from probes.core.parts import Natural, Positive
from probes.core.workspace import absolute
from probes.data.sentence import Split
from probes.data.stimuli.items import Item, value
from probes.data.stimuli.suites import CREDITS, Suite, load_suite
from probes.metrics.combined import Draws
from probes.metrics.items import item_scores
from probes.metrics.names import headline_metrics
from probes.metrics.statistic import Statistic, Tally
from probes.models.edits import Edit, ProjectionKind
from probes.models.network import WEIGHT_SHARE
from probes.models.surprisal import LanguageModel
from probes.models.text import TextEncoder
from probes.pipeline.evaluate import Evaluation
from probes.pipeline.outcome import Outcome
from probes.pipeline.subspaces import Trained, text_encoder
from probes.scoring.base import Scored

Dose = Annotated[float, Field(ge=0, le=1)]

# Items are tokenized and scored this many at a time, and only their scores are kept.
CHUNK = 512
_OWN_COLUMNS = ("paradigm", "item", "condition", "correct", "margin")


@dataclass(frozen=True)
class Editing:
    """Edits of one layer towards one vector. None is the intact model."""

    edits: Sequence[Edit | None] = (None,)
    layer: int = 0
    goal: Tensor | None = None


class SuiteAnalysis(Analysis):
    suite: str = "agreement"
    paradigms: tuple[str, ...] = ()
    limit: Positive | None = None
    precision: Precision = "auto"
    items: str = ""  # set by `check`: a digest, so that runs on other items are never pooled
    _suite: Suite
    _model: LanguageModel

    @field_validator("suite")
    @classmethod
    def _paths_are_absolute(cls, suite: str) -> str:
        return suite if suite in CREDITS else str(absolute(suite))

    @field_validator("paradigms", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given or ()

    def check(self, evaluation: Evaluation) -> None:
        """Puts a copy of itself in `evaluation`, with its items, its model and its choices."""
        plain = text_encoder(evaluation.setup, f"analysis={self.label}")
        suite = self.select(
            load_suite(self.suite, evaluation.setup.workspace, self.paradigms, self.limit)
        )
        hardware = Hardware(plain.hardware.device, self._choose_precision(evaluation, plain))
        encoder = TextEncoder(evaluation.experiment.model, plain.workspace, hardware)  # type: ignore[arg-type]
        ready = self.model_copy(
            update={"precision": encoder.hardware.precision, "items": suite.digest}
        )
        ready._suite = suite
        evaluation.analysis = ready.prepared(evaluation)
        ready._model = model = LanguageModel(encoder)
        encoder.release()  # the probe's own vectors may come first, and there is one copy
        for item in suite.items:
            # No tokenizer gives more than a token for each byte, and one for a leading space.
            long = (
                r for r in item.conditions.values() if len(" ".join(r).encode()) >= encoder.capacity
            )
            if (
                size := max((len(model.tokenize(r).ids) for r in long), default=0)
            ) > encoder.capacity:
                raise ProbesError(
                    f"{item.place}: the text has {size:,} tokens, and {encoder.name} reads "
                    f"{encoder.capacity:,} at most. Shorten it."
                )
        model.counts.clear()

    def select(self, suite: Suite) -> Suite:
        return suite

    def prepared(self, evaluation: Evaluation) -> Self:
        return self

    def _choose_precision(self, evaluation: Evaluation, encoder: TextEncoder) -> str:
        """Rounding that a layer bears can still turn a close pair, so fp32 is used if it fits."""
        typed = self.precision if self.precision != "auto" else evaluation.changes.get("precision")
        if evaluation.experiment.model.loaded:
            if typed not in (None, "auto", own := encoder.hardware.precision):
                raise ProbesError(f"A loaded model runs in its own type, {own}. Convert it.")
            return encoder.hardware.precision
        if typed not in (None, "auto"):
            return str(typed)
        size = torch.float32.itemsize * encoder.parameters()
        fits = size <= WEIGHT_SHARE * encoder.hardware.free_bytes()
        return "fp32" if fits else encoder.hardware.precision

    def chunks(self) -> Iterator[list[Item]]:
        items = self._suite.items
        with progress_bar(total=len(items), desc=self.label, unit="item") as bar:
            for start in range(0, len(items), CHUNK):
                yield (some := items[start : start + CHUNK])
                bar.update(len(some))

    def margins(self, editing: Editing) -> np.ndarray:
        """The bits by which each item's weakest prediction holds, (edits, items)."""
        model, found = self._model, []
        for items in self.chunks():
            texts = [
                {
                    name: model.tokenize(item.conditions[name], own)
                    for name, own in item.wanted().items()
                }
                for item in items
            ]
            flat = [text for own in texts for text in own.values()]
            scores = iter(model.bits(flat, editing.edits, editing.layer, editing.goal))
            for item, own in zip(items, texts, strict=True):
                bits = {}
                for name, text in own.items():
                    if not text.ids and any(item.conditions[name]):
                        raise ProbesError(f"{item.place}: {name} gives no tokens. Mend it.")
                    homes = np.equal.outer(text.regions, range(len(item.conditions[name])))
                    bits[name] = next(scores) @ homes
                model.counts["items_with_equal_texts"] += (
                    len({t.ids for t in own.values()}) == 1 < len(own)
                )
                found.append(np.min([value(p, bits) for p in item.predictions], 0))
        return np.array(found).T

    def metric(self, values: np.ndarray) -> Statistic:
        """The mean of one value an item, (items,), or of one a random draw, (draws, items)."""
        return item_scores(values, [item.paradigm for item in self._suite.items])

    def breakdown(self, values: np.ndarray, by: str) -> Tally:
        """The mean of the same values for each "paradigm" or "phenomenon"."""
        means = np.atleast_2d(values).mean(0)
        tally = Tally(len(means))
        for unit, (item, mean) in enumerate(zip(self._suite.items, means, strict=True)):
            if not np.isnan(mean):
                tally.add(unit, mean, 1, getattr(item, by) or item.paradigm)
        return tally

    def add_pair_scores(self, scored: Scored, prefix: str, margins: np.ndarray) -> None:
        """`margins` is (items,), or for random subspaces (draws, items)."""
        scored.metrics[f"{prefix}pair_acc"] = self.metric(margins > 0)
        scored.metrics[f"{prefix}pair_margin"] = self.metric(margins)
        for by in ("paradigm", "phenomenon"):
            scored.breakdowns[f"{prefix}pair_acc_by_{by}"] = self.breakdown(margins > 0, by)

    def items_csv(self, rows: Sequence[tuple[str, np.ndarray, Mapping[str, Any]]]) -> str:
        """For each condition: its name, its margins, and further columns with a value an item."""
        items = self._suite.items
        theirs = list(dict.fromkeys(column for item in items for column in item.columns))
        ours = list(dict.fromkeys(column for *_, more in rows for column in more))
        names = list(theirs)
        for index, name in enumerate(theirs):
            while name in (*_OWN_COLUMNS, *ours, *names[:index], *names[index + 1 :]):
                name = names[index] = f"user_{name}"
        return to_csv(
            [*_OWN_COLUMNS, *names, *ours],
            (
                [
                    *(
                        item.paradigm,
                        item.number,
                        condition,
                        int(margins[i] > 0),
                        float(margins[i]),
                    ),
                    *map(item.columns.get, theirs),
                    *(more[column][i] if column in more else None for column in ours),
                ]
                for condition, margins, more in rows
                for i, item in enumerate(items)
            ),
        )

    def nll(self, split: Split, limit: int | None, editing: Editing, scored: Scored) -> list[Tally]:
        """Nats a token on the corpus's own sentences, for each edit."""
        model, total, skipped = self._model, len(split.sentences), 0
        tallies = [Tally(total) for _ in editing.edits]
        # The first few sentences would come from one document, and give too narrow an interval.
        count = min(total, limit or total)
        chosen = [index * total // count for index in range(count)]
        for start in range(0, count, CHUNK):
            units = chosen[start : start + CHUNK]
            some = zip(
                units, model.tokenize_words([split.sentences[u] for u in units]), strict=True
            )
            texts = {unit: text for unit, text in some if len(text.ids) <= model.encoder.capacity}
            skipped += len(units) - len(texts)
            scores = model.bits(list(texts.values()), editing.edits, editing.layer, editing.goal)
            for (unit, text), bits in zip(texts.items(), scores, strict=True):
                for tally, own in zip(tallies, bits.sum(1), strict=True):
                    tally.add(unit, own * math.log(2), len(text.wanted))
        scored.counts["nll_sentences"] = count - skipped
        if count < total:
            scored.notes.append(
                f"nll is on {count:,} of the {total:,} {split.name} sentences, evenly spaced. "
                "analysis.nll_limit=null takes all."
            )
        if skipped:
            scored.notes.append(f"nll leaves out {skipped:,} sentences that are too long to read.")
        return tallies

    def outcome(self, split: str, scored: Scored, files: dict[str, str | bytes]) -> Outcome:
        model, notes = self._model, scored.notes
        model.encoder.release()
        scored.counts.update(+model.counts, items=len(self._suite.items))
        notes += self._suite.notes
        if count := model.counts["texts_with_unknown_tokens"]:
            notes.append(f"Texts with characters that the tokenizer does not know: {count:,}.")
        if count := model.counts["items_with_equal_texts"]:
            notes.append(
                f"Items whose texts have the same tokens tie, and count as wrong: {count:,}."
            )
        if self.precision != "fp32":
            notes.append(
                f"Surprisals are in {self.precision}, whose rounding can turn close pairs and hide "
                "small effects. If there is room, use precision=fp32 model.always_16_bit=false."
            )
        about = {"head": "masked" if model.masked else "causal", "precision": self.precision}
        extra = {"language_model": about | {"start_token": bool(model.aligner.prefix)}}
        return Outcome({split: scored}, files=files, extra=extra)


class EditingAnalysis(SuiteAnalysis):
    """One that edits the probe's subspace, and always the controls' beside it."""

    projection: ProjectionKind = "least_squares"
    dose: Dose = 1.0
    draws: Annotated[Positive, Field(le=100)] = 8
    seed: Natural = 0
    _trained: Trained

    def prepared(self, evaluation: Evaluation) -> Self:
        self._trained = trained_for(evaluation, self.label)
        return self

    def edits(self, own: str, dose: float) -> dict[str, list[Edit]]:
        """By condition: `own`, random and order."""
        return {
            name: [Edit(subspace, dose) for subspace in subspaces]
            for name, subspaces in (
                {own: [self._trained.subspace(self.projection)]}
                | self._trained.controls(self.projection, self.draws, self.seed)
            ).items()
        }


def trained_for(evaluation: Evaluation, label: str) -> Trained:
    setup = evaluation.setup
    trained = Trained(evaluation.saved, evaluation.experiment, f"analysis={label}", setup.memo)
    setup.notes += trained.setup.notes
    before = evaluation.saved.config["model"].get("start_token", "auto")
    if getattr(evaluation.experiment.model, "start_token", before) is False and before:
        setup.notes.append(
            "This probe was trained with a start token. Without one, first words have vectors "
            "unlike any that it saw, and editing those can do most of the harm."
        )
    return trained


def held_out(evaluation: Evaluation) -> Split:
    """Test, or else the last split that there is."""
    return evaluation.splits.get("test") or [*evaluation.splits.values()][-1]


def condition_score(condition: str, scores: Sequence[Statistic]) -> Statistic:
    """One score from those of a condition's subspaces. Only "random" has several: its draws."""
    return Draws(*scores) if condition == "random" else scores[0]


def split_by(
    values: Sequence[Any] | np.ndarray, groups: Mapping[Any, Sequence[Any]]
) -> dict[Any, list[Any]]:
    """One value for each member of `groups`, in order, grouped in the same way."""
    waiting = iter(values)
    return {name: [next(waiting) for _ in members] for name, members in groups.items()}


def main_metric(scored: Scored, label: str) -> tuple[str, Statistic]:
    """UUAS, or whichever score stands in its place for this probe."""
    for name in headline_metrics(scored.metrics):
        score = scored.metrics[name]
        if isinstance(score, Statistic):
            return name, score
    raise ProbesError(
        f"analysis={label} compares refitted probes by one of {', '.join(headline_metrics())}, "
        "and this probe has none. Use a distance or polar probe."
    )
