"""An analysis of your own: the same trees, with the model reading each sentence backwards."""

from dataclasses import replace

from probes.analyses.base import Analysis
from probes.data.sentence import Sentence, Split
from probes.pipeline.evaluate import Evaluation
from probes.pipeline.outcome import Outcome

COLUMNS = {"uuas": "As written", "reversed_uuas": "Words reversed"}


class Reversed(Analysis):
    # The report shows these columns. Override `sections` for other tables, or for figures.
    caption = "UUAS when the model reads each sentence backwards."
    columns = COLUMNS

    def run(self, evaluation: Evaluation) -> Outcome:
        scored = evaluation.score()
        for name, split in evaluation.splits.items():
            (examples,) = evaluation.examples(Split(name, list(map(backwards, split.sentences))))
            scored[name].metrics["reversed_uuas"] = evaluation.scorer.score(examples).metrics[
                "uuas"
            ]
        return Outcome(scored)


def backwards(sentence: Sentence) -> Sentence:
    heads = tuple(head and len(sentence) + 1 - head for head in reversed(sentence.heads))
    columns = ("forms", "relations", "lemmas", "upos", "xpos", "features")
    return replace(sentence, heads=heads, **{c: getattr(sentence, c)[::-1] for c in columns})
