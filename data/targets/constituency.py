"""Path lengths and depths of words in the constituency tree."""

from collections import Counter
from typing import TYPE_CHECKING

from probes.core.errors import ProbesError
from probes.core.parts import Weight
from probes.core.workspace import Workspace
from probes.data.examples import Gold
from probes.data.sentence import Corpus, Sentence
from probes.data.spans import Span, binarised, branching_spans, leaf_metric
from probes.data.targets.base import Target

if TYPE_CHECKING:
    from probes.models.base import Model


class ConstituencyTarget(Target):
    """`target=constituency`. Its settings change the fitted tree, but not PARSEVAL's gold."""

    offers = frozenset({"distances", "depths", "brackets", "tags"})

    keep_preterminals: bool = False
    keep_unary: bool = False
    binarise: bool = False
    tolerance: Weight = 0.3  # the decoder treats depths closer than this as equal

    def select(self, corpus: Corpus, model: "Model", workspace: Workspace) -> Corpus:
        """Refuse a split that has no phrase brackets."""
        for split in corpus.splits.values():
            if not any(sentence.brackets for sentence in split.sentences):
                raise ProbesError(
                    f"{split.sentences[0].place}: no phrase brackets, which target=constituency "
                    "needs. Choose another target, or a dataset such as gum, craft, demo or ptb."
                )
        return corpus

    def nodes(self, sentence: Sentence) -> list[Span]:
        """List the span of each node above the words. A unary chain repeats its span."""
        distinct = branching_spans(sentence)
        nodes = binarised(distinct) if self.binarise else list(distinct)
        if self.keep_unary:
            all_spans = Counter((start, end) for _, start, end in sentence.brackets)
            nodes += (all_spans - Counter(distinct)).elements()
        if self.keep_preterminals:
            nodes += [(word, word + 1) for word in range(len(sentence))]
        return nodes

    def gold(self, sentence: Sentence) -> Gold:
        """Return the words' `distances` (n, n) and `depths` (n,)."""
        distances, depths = leaf_metric(self.nodes(sentence), len(sentence))
        return {"distances": distances, "depths": depths}
