"""Does a phrase keep its shape, up to a rigid motion, from one sentence to the next?"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import combinations
from random import Random
from typing import Annotated

import numpy as np
from pydantic import Field

from probes.analyses.base import Analysis
from probes.analyses.phrases import Space, conditions, require_tree_geometry, rows
from probes.core.errors import ProbesError
from probes.core.parts import Natural
from probes.data.sentence import Split
from probes.data.spans import SHORTEST, Occurrence, occurrences, recurring, wording
from probes.data.stimuli.grammar import phrases_in_contexts
from probes.methods.phrases import homogeneity
from probes.pipeline.evaluate import Evaluation, require_text
from probes.pipeline.outcome import Outcome
from probes.scoring.base import Scored

GENERATED = "generated"
MOST_OCCURRENCES = 10  # of one phrase, drawn at random
CONDITIONS = {
    "homogeneity": "Same phrase",
    "other_phrase_homogeneity": "Other phrase",
    "untrained_homogeneity": "Same phrase, untrained B",
    "untrained_other_phrase_homogeneity": "Other phrase, untrained B",
}
COLUMNS = {
    "homogeneity": "Same phrase",
    "other_phrase_homogeneity": "Other phrase",
    "homogeneity_gap": "Gap",
    "untrained_homogeneity": "Same, untrained B",
    "untrained_other_phrase_homogeneity": "Other, untrained B",
}


class Homogeneity(Analysis):
    caption = (
        "How much a phrase's inner distances differ between two sentences; 0 is a rigid motion. "
        "Intervals are over phrases, and the generated ones are synthetic."
    )
    columns = COLUMNS

    # Phrases from the built-in grammar, each in three roles.
    generated: Annotated[Natural, Field(le=10_000)] = 100
    seed: Natural = 0

    def check(self, evaluation: Evaluation) -> None:
        require_tree_geometry(evaluation, "homogeneity")
        if self.generated:
            require_text(
                evaluation.experiment, "analysis=homogeneity, unless analysis.generated=0,"
            )

    def run(self, evaluation: Evaluation) -> Outcome:
        space, scored = Space(evaluation, self.seed), {}
        for name, split in evaluation.splits.items():
            scored[name] = self._score(space, split, occurrences(split.sentences, space.bracketed))
        if self.generated:
            scored[GENERATED] = self._score(space, *self._generate(space.bracketed))
            scored[GENERATED].notes.append("The generated phrases are synthetic English.")
        if not any(each.counts["phrases"] for each in scored.values()):
            raise ProbesError(
                f"No phrase of {SHORTEST} words or more recurs in this data, with another of its "
                "length to compare. Give more sentences, or raise analysis.generated."
            )
        label = "relative difference of inner distances (0: a rigid motion)"
        for name in evaluation.splits:
            shown = (split for split in (name, GENERATED) if split in scored)
            if panels := {s: scored[s].metrics for s in shown if scored[s].counts["phrases"]}:
                scored[name].figures["homogeneity"] = partial(conditions, panels, CONDITIONS, label)
        return Outcome(scored)

    def _generate(self, bracketed: bool) -> tuple[Split, list[Occurrence]]:
        made = phrases_in_contexts(self.generated, self.seed)
        planted = [alone for alone, contexts in made for _ in contexts]
        sentences = [sentence for _, contexts in made for sentence in contexts]
        found = [
            phrase
            for phrase in occurrences(sentences, bracketed)
            if wording(sentences, phrase) == tuple(map(str.lower, planted[phrase.sentence].forms))
        ]
        return Split(GENERATED, sentences), found

    def _score(self, space: Space, split: Split, found: Sequence[Occurrence]) -> Scored:
        """Each phrase is one unit, however often it occurs."""
        groups = recurring(split.sentences, found)
        trials = self._trials(split, found, groups)
        scored = Scored(max(1, len(trials)), unit="phrase")
        scored.counts["phrases"] = len(trials)
        if lonely := len(groups) - len(trials):
            scored.notes.append(
                f"In {split.name}, phrases with no other of their length are left out: {lonely}."
            )
        if not trials:
            scored.metrics = dict.fromkeys(CONDITIONS)
            scored.notes.append(f"No phrase recurs in {split.name}, so it has no homogeneity.")
            return scored
        for prefix, probe in (("", space.probe), ("untrained_", space.untrained(split))):
            positions = space.positions(split, probe)
            for unit, trial in enumerate(trials):
                first, second, rival = positions[trial]
                same = float(homogeneity(space.geometry, first, second).mean())
                other = float(homogeneity(space.geometry, first, rival).mean())
                scored.tally(f"{prefix}homogeneity").add(unit, same, 1)
                scored.tally(f"{prefix}other_phrase_homogeneity").add(unit, other, 1)
                scored.tally(f"{prefix}homogeneity_gap").add(unit, other - same, 1)
        return scored

    def _trials(
        self, split: Split, found: Sequence[Occurrence], groups: list[list[Occurrence]]
    ) -> list[np.ndarray]:
        """For each phrase, the rows of two occurrences and of a rival, (3, pairs, length)."""
        random, sentences, trials = Random(self.seed), split.sentences, []
        by_size = defaultdict(list)
        for phrase in found:
            by_size[phrase.size].append((wording(sentences, phrase), phrase))
        for group in groups:
            own = wording(sentences, group[0])
            if rivals := [phrase for words, phrase in by_size[len(own)] if words != own]:
                pairs = combinations(random.sample(group, min(len(group), MOST_OCCURRENCES)), 2)
                triples = [(*pair, random.choice(rivals)) for pair in pairs]
                trials.append(np.stack([[rows(split, p) for p in each] for each in triples], 1))
        return trials
