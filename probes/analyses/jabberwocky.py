"""Does the score survive the loss of word meaning? (Hall Maudslay and Cotterell 2021)"""

from collections import Counter
from collections.abc import Iterator, Sequence

from probes.analyses.base import Analysis
from probes.core.errors import ProbesError
from probes.core.parts import Natural
from probes.data.readers import brackets, conll
from probes.data.sentence import Split
from probes.data.stimuli.nonsense import Jabberwocky, check_english
from probes.methods.baselines import TreeOfLength, chain_tree, majority_trees
from probes.metrics.combined import Difference
from probes.metrics.names import MAIN, display_name, listed_metrics
from probes.metrics.statistic import Statistic
from probes.pipeline.evaluate import Evaluation, require_text
from probes.pipeline.outcome import Outcome
from probes.report.blocks import Cell, Section
from probes.report.contrasts import (
    difference_cell,
    headline_split,
    probe_table,
    score_cell,
    seed_groups,
)
from probes.report.runs import Run
from probes.scoring.base import Scored
from probes.scoring.dependency import add_baseline

ABOUT = (
    "Nouns, verbs, adjectives and adverbs are replaced by non-words, and the trees stay the same. "
    "The drop is the part of a score that leans on knowing those words. The chain joins neighbours;"
    " the majority tree has the edges most frequent in training at each sentence length."
)
NOTE = (
    "Jabberwocky: unmarked scores are on the nonsense text; a drop is the ordinary score minus "
    "that one, with an interval from the same resamples."
)


class JabberwockyAnalysis(Analysis):
    seed: Natural = 0

    def check(self, evaluation: Evaluation) -> None:
        require_text(evaluation.experiment, "analysis=jabberwocky")
        experiment = evaluation.experiment
        if not {"relations", "brackets"} & experiment.target.offers:
            raise ProbesError(
                f"analysis=jabberwocky keeps trees and not target={experiment.target.label}. "
                "Use a probe of target=dependency or constituency."
            )
        if experiment.control.own_gold:
            raise ProbesError(
                "A control task is defined by the words that analysis=jabberwocky replaces. "
                "Use a probe trained with control=none."
            )
        for split in evaluation.splits.values():
            check_english(split.sentences)

    def run(self, evaluation: Evaluation) -> Outcome:
        splits, scorer = evaluation.splits, evaluation.scorer
        jabberwocky = Jabberwocky(
            self.seed, [s for each in splits.values() for s in each.sentences]
        )
        counts: dict[str, Counter[str]] = {name: Counter() for name in splits}
        nonsense = [
            Split(name, [jabberwocky.translate(s, counts[name]) for s in split.sentences])
            for name, split in splits.items()
        ]
        ordinary = evaluation.score()
        outcome = Outcome({e.split.name: scorer.score(e) for e in evaluation.examples(*nonsense)})
        with_trees = "uuas" in next(iter(ordinary.values())).metrics
        baselines = _baselines(evaluation) if with_trees else {}
        for split in nonsense:
            scored = outcome.scored[split.name]
            _add_ordinary(scored, ordinary[split.name])
            for name, tree in baselines.items():
                add_baseline(scored, name, tree, split, scorer)
            scored.counts.update(counts[split.name])
            scored.notes.append(NOTE)
            suffix, write = (
                ("conllu", conll.write) if split.sentences[0].heads else ("ptb", brackets.write)
            )
            outcome.files[f"jabberwocky/{split.name}.{suffix}"] = "".join(
                map(write, split.sentences)
            )
        return outcome

    @classmethod
    def sections(cls, runs: Sequence[Run]) -> list[Section]:
        header = ["split", "metric", "Ordinary", "Jabberwocky", "Drop", "Chain", "Majority"]
        caption = "Jabberwocky, with 95% intervals; those of the drop are paired."
        probes = [(seeds[0], list(_rows(seeds))) for seeds in seed_groups(runs)]
        return [
            Section("Jabberwocky", [ABOUT, probe_table("jabberwocky", caption, header, probes)])
        ]


def _rows(seeds: Sequence[Run]) -> Iterator[list[str | Cell]]:
    split = headline_split(seeds[0])
    for metric in listed_metrics(MAIN):
        key, ordinary = f"{split}/{metric}", f"{split}/ordinary_{metric}"
        if key in seeds[0].results.metrics:
            cells = [score_cell(seeds, ordinary), score_cell(seeds, key)]
            cells.append(difference_cell(seeds, ordinary, seeds, key))
            cells += [score_cell(seeds, f"{split}/{b}_{metric}") for b in ("chain", "majority")]
            yield [split, display_name(metric), *cells]


def _add_ordinary(scored: Scored, ordinary: Scored) -> None:
    nonsense, scored.metrics = scored.metrics, {}
    for name, score in nonsense.items():
        before = ordinary.metrics[name]
        scored.metrics[name] = score
        if isinstance(before, Statistic) and isinstance(score, Statistic):
            # A scorer's own baselines read no words, so there is nothing to compare.
            if not name.startswith(("left_", "right_", "ceiling_", "majority_")):
                scored.metrics[f"ordinary_{name}"] = before
                scored.metrics[f"drop_{name}"] = Difference(before, score)
        else:
            scored.metrics[f"ordinary_{name}"] = before


def _baselines(evaluation: Evaluation) -> dict[str, TreeOfLength]:
    try:
        train = evaluation.training_split()
    except ProbesError as error:
        evaluation.setup.notes.append(
            f"There is no majority baseline, because it needs the training data. {error}"
        )
        return {"chain": chain_tree}
    return {"chain": chain_tree, "majority": majority_trees(train.sentences)}
