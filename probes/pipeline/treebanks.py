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
    """Return each treebank's scores, keyed as `split.parts`, and make `scored` their mean."""
    if scored.sentences is None and (scored.unit, scored.units) != ("sentence", len(split.lengths)):
        return {}  # its items are drawn across the treebanks
    if split.name == "test" and "uuas" in scored.metrics and "chain_uuas" not in scored.metrics:
        add_baseline(scored, "chain", chain_tree, split, scorer)
    parts = _by_treebank(scored, split)
    _average(scored, split, corpus.averaged if split.name == "test" else split.treebanks)
    return parts


def _by_treebank(scored: Scored, split: Split) -> dict[str, Scored]:
    """Split the tallies by treebank, with units and sentences numbered from 0 in each."""
    unit_sentences = _unit_sentences(scored)
    treebanks = np.array([sentence.treebank for sentence in split.sentences])
    by_name = {}
    for part in split.parts:
        in_treebank = treebanks == part.sentences[0].treebank
        kept = in_treebank[unit_sentences]
        unit_numbers = np.cumsum(kept) - 1
        sentence_numbers = np.cumsum(in_treebank) - 1
        part_scores = Scored(int(kept.sum()), unit=scored.unit)
        part_scores.sentences = sentence_numbers[unit_sentences[kept]].tolist()
        for name, score in scored.metrics.items():
            if not isinstance(score, Tally):
                continue
            for unit, stratum, numerator, denominator in score.records:
                if kept[unit]:
                    part_scores.tally(name).add(unit_numbers[unit], numerator, denominator, stratum)
        by_name[part.name] = part_scores
    return by_name


def _unit_sentences(scored: Scored) -> np.ndarray:
    """The index of each unit's sentence, (units,)."""
    return np.arange(scored.units) if scored.sentences is None else np.array(scored.sentences)


def _average(scored: Scored, split: Split, names: Collection[str]) -> None:
    """Make each score the mean over the named treebanks, so that all of them weigh alike."""
    unit_sentences = _unit_sentences(scored)
    treebanks = [split.sentences[index].treebank for index in unit_sentences.tolist()]
    kept = np.isin(treebanks, list(names))
    # Drop the other treebanks' units, or the intervals would count their documents as evidence.
    scored.units = int(kept.sum())
    scored.sentences = unit_sentences[kept].tolist()
    unit_numbers = kept.cumsum() - 1
    scored.counts["averaged_sentences"] = sum(
        sentence.treebank in names for sentence in split.sentences
    )
    scored.breakdowns = {key: tally.among(kept) for key, tally in scored.breakdowns.items()}
    for key, score in list(scored.metrics.items()):
        if not isinstance(score, Tally):
            if not kept.all():  # this score covers all the treebanks, and cannot be split
                del scored.metrics[key]
            continue
        records = score.among(kept).records
        strata = {(treebanks[unit], stratum) for unit, stratum, _, _ in records}
        strata_counts = Counter(treebank for treebank, _ in strata)
        mean = Tally(scored.units)
        for unit, stratum, numerator, denominator in records:
            treebank = treebanks[unit]
            # A tally is a mean over strata, of which one treebank may have more than another.
            weight = strata_counts.total() / len(strata_counts) / strata_counts[treebank]
            mean.add(unit_numbers[unit], weight * numerator, denominator, f"{treebank}/{stratum}")
        scored.metrics[key] = mean
