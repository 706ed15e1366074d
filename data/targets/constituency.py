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
    """These settings shape the tree that is fitted. PARSEVAL is always against the tree as read."""

    offers = frozenset({"distances", "depths", "brackets", "tags"})

    keep_preterminals: bool = False
    keep_unary: bool = False
    binarise: bool = False
    tolerance: Weight = 0.3  # depths closer than this are one level to the decoder

    def select(self, corpus: Corpus, model: "Model", workspace: Workspace) -> Corpus:
        for split in corpus.splits.values():
            if not any(sentence.brackets for sentence in split.sentences):
                raise ProbesError(
                    f"{split.sentences[0].place}: no phrase brackets, which target=constituency "
                    "needs. Choose another target, or a dataset such as gum, craft, demo or ptb."
                )
        return corpus

    def nodes(self, sentence: Sentence) -> list[Span]:
        """The span of each node above the words."""
        distinct = branching_spans(sentence)
        nodes = binarised(distinct) if self.binarise else list(distinct)
        if self.keep_unary:
            nodes += (Counter(b[1:] for b in sentence.brackets) - Counter(distinct)).elements()
        if self.keep_preterminals:
            nodes += [(word, word + 1) for word in range(len(sentence))]
        return nodes

    def gold(self, sentence: Sentence) -> Gold:
        distances, depths = leaf_metric(self.nodes(sentence), len(sentence))
        return {"distances": distances, "depths": depths}
