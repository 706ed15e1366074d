"""Do a phrase's points stay where they were when its words change and its structure does not?"""

from collections import defaultdict
from functools import partial
from random import Random

from probes.analyses.base import Analysis
from probes.analyses.phrases import Space, conditions, require_tree_geometry, rows
from probes.core.errors import ProbesError
from probes.core.parts import Natural, Positive
from probes.data.sentence import Sentence, Split
from probes.data.spans import SHORTEST, Occurrence, occurrences
from probes.data.stimuli.swaps import KINDS, Swapper
from probes.methods.phrases import inner_distances
from probes.pipeline.evaluate import Evaluation, require_text
from probes.pipeline.outcome import Outcome
from probes.scoring.base import Scored

Trial = tuple[Occurrence, dict[str, Sentence]]

CONDITIONS = {
    "same_tag_displacement": "Words with the same tags",
    "other_tag_displacement": "Words with other tags",
    "other_tree_displacement": "A phrase with another tree",
}
COLUMNS = {
    "same_tag_displacement": "Same tags",
    "other_tag_displacement": "Other tags",
    "other_tree_displacement": "Other tree",
    "other_tree_displacement_gap": "Gap to other tree",
}


class Substitution(Analysis):
    caption = (
        "How far a phrase's points move when its words are swapped, over the mean distance "
        "between them."
    )
    columns = COLUMNS

    phrases: Positive = 200  # the most for each split, each from a sentence of its own
    seed: Natural = 0

    def check(self, evaluation: Evaluation) -> None:
        require_tree_geometry(evaluation, "substitution")
        require_text(evaluation.experiment, "analysis=substitution")

    def run(self, evaluation: Evaluation) -> Outcome:
        space, splits = Space(evaluation, self.seed), evaluation.splits
        trials = {name: self._trials(split, space.bracketed) for name, split in splits.items()}
        scored = {name: _score(space, split, trials[name]) for name, split in splits.items()}
        label = "how far the phrase's points move, over the mean distance between them"
        for name, each in scored.items():
            each.figures["substitution"] = partial(
                conditions, {name: each.metrics}, CONDITIONS, label
            )
        return Outcome(scored)

    def _trials(self, split: Split, bracketed: bool) -> list[Trial]:
        found, random = occurrences(split.sentences, bracketed), Random(self.seed)
        swapper, by_sentence = Swapper(split.sentences, found, self.seed), defaultdict(list)
        for phrase in found:
            by_sentence[phrase.sentence].append(phrase)
        trials: list[Trial] = []
        for phrases in random.sample(list(by_sentence.values()), len(by_sentence)):
            for phrase in random.sample(phrases, len(phrases)):
                if variants := swapper.variants(phrase):
                    trials.append((phrase, variants))
                    break
            if len(trials) == self.phrases:
                break
        if not trials:
            raise ProbesError(
                f"{split.sentences[0].place}: analysis=substitution finds no phrase of {SHORTEST} "
                f"words or more in {split.name} whose content words can be swapped. Give more "
                "sentences, with universal or Penn Treebank tags."
            )
        return trials


def _score(space: Space, split: Split, trials: list[Trial]) -> Scored:
    swapped = Split(f"{split.name}_swapped", [each[kind] for _, each in trials for kind in KINDS])
    before, after = space.positions(split), space.positions(swapped)
    scored = Scored(len(trials), unit="phrase", sentences=[each.sentence for each, _ in trials])
    scored.counts["phrases"] = len(trials)
    for unit, (phrase, _) in enumerate(trials):
        original, moves = before[rows(split, phrase)], {}
        size = inner_distances(space.geometry, original).mean().clamp_min(1e-12)
        for copy, kind in enumerate(KINDS, unit * len(KINDS)):
            moved = after[rows(swapped, phrase._replace(sentence=copy))]
            moves[kind] = float(space.geometry.separation(original, moved).mean() / size)
            scored.tally(f"{kind}_displacement").add(unit, moves[kind], 1)
        for kind in KINDS[1:]:
            scored.tally(f"{kind}_displacement_gap").add(unit, moves[kind] - moves[KINDS[0]], 1)
    return scored
