"""The scores of a split of several treebanks: each one's own, and their mean."""

from collections import Counter
from collections.abc import Collection

import numpy as np

from probes.data.sentence import Corpus, Split
from probes.methods.baselines import chain_tree
from probes.metrics.statistic import Tally
from probes.scoring.base import Scored, Scorer
from probes.scoring.dependency import add_baseline


def score_treebanks(
    scored: Scored, split: Split, corpus: Corpus, scorer: Scorer
) -> dict[str, Scored]:
    """Each treebank's scores, under the names of `split.parts`. `scored` becomes their mean."""
    if scored.sentences is None and (scored.unit, scored.units) != ("sentence", len(split.lengths)):
        return {}  # its items are drawn across the treebanks
    if split.name == "test" and "uuas" in scored.metrics and "chain_uuas" not in scored.metrics:
        add_baseline(scored, "chain", chain_tree, split, scorer)
    parts = _by_treebank(scored, split)
    _average(scored, split, corpus.averaged if split.name == "test" else split.treebanks)
    return parts


def _by_treebank(scored: Scored, split: Split) -> dict[str, Scored]:
    units = np.arange(scored.units) if scored.sentences is None else np.array(scored.sentences)
    homes = np.array([sentence.treebank for sentence in split.sentences])
    found = {}
    for part in split.parts:
        own = homes == part.sentences[0].treebank
        kept, number = own[units], np.cumsum(own[units]) - 1
        each = found[part.name] = Scored(int(kept.sum()), unit=scored.unit)
        each.sentences = (np.cumsum(own) - 1)[units[kept]].tolist()
        for name, score in scored.metrics.items():
            for unit, stratum, top, bottom in score.records if isinstance(score, Tally) else ():
                if kept[unit]:
                    each.tally(name).add(number[unit], top, bottom, stratum)
    return found


def _average(scored: Scored, split: Split, names: Collection[str]) -> None:
    """Make each score the mean over these treebanks, so that a large one counts for no more."""
    units = np.arange(scored.units) if scored.sentences is None else np.array(scored.sentences)
    homes = [split.sentences[index].treebank for index in units.tolist()]
    kept = np.isin(homes, list(names))
    # The rest are no units at all, or the intervals would take their documents for evidence.
    scored.units, scored.sentences = int(kept.sum()), units[kept].tolist()
    number = kept.cumsum() - 1
    scored.counts["averaged_sentences"] = sum(each.treebank in names for each in split.sentences)
    scored.breakdowns = {key: tally.among(kept) for key, tally in scored.breakdowns.items()}
    for key, score in list(scored.metrics.items()):
        if not isinstance(score, Tally):
            if not kept.all():  # it is of all the treebanks, and cannot be taken apart
                del scored.metrics[key]
            continue
        records, mean = score.among(kept).records, Tally(scored.units)
        strata = Counter(home for home, _ in {(homes[unit], s) for unit, s, _, _ in records})
        for unit, stratum, top, bottom in records:
            # A tally is a mean over strata, of which one treebank may have more than another.
            weight = strata.total() / len(strata) / strata[homes[unit]]
            mean.add(number[unit], weight * top, bottom, f"{homes[unit]}/{stratum}")
        scored.metrics[key] = mean
