"""The number of articulatory features on which two spoken phones differ."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from probes.core.errors import ProbesError, file_error
from probes.core.workspace import Workspace
from probes.data.examples import Gold
from probes.data.lexical.phones import Phone, feature_distances, from_ipa, read_labels
from probes.data.sentence import Corpus, Sentence, Split
from probes.data.speech.recording import Recording
from probes.data.store.vectors import Vectors
from probes.data.targets.base import Target
from probes.data.targets.pairs import FEWEST_ITEMS, Items, PairExamples, categorised

if TYPE_CHECKING:
    from probes.models.base import Model

_LEFT_OUT = {
    "skipped_unknown_phones": "unknown phones",
    "skipped_diphthongs": "diphthongs",
    "skipped_consonants": "consonants",
}


class PhonemeTarget(Target):
    """`target=phonemes`: the items are phone tokens, paired across recordings."""

    offers = frozenset({"distances"})
    within_sentences = False

    vowels_only: bool = False
    diphthongs: bool = False  # if kept, each has the features of its first vowel
    unknown: Literal["refuse", "skip"] = "refuse"

    def select(self, corpus: Corpus, model: "Model", workspace: Workspace) -> Corpus:
        """Make phones the units, and mark the usable ones with their IPA as a category.

        Unusable phones are extracted too, so that all settings share one store entry.
        """
        by_split = {name: _recordings(split) for name, split in corpus.splits.items()}
        if not model.hears(workspace):
            raise ProbesError(
                f"target=phonemes needs a speech model, and model={model.label} reads text. "
                "Add model=wav2vec2 or model=wav2vec2-960h."
            )
        all_recordings = chain.from_iterable(by_split.values())
        phones = read_labels(label for recording in all_recordings for label in recording.phones)

        splits = {}
        counts = dict(corpus.counts)
        total: Counter[str] = Counter()
        for name, recordings in by_split.items():
            tally = Counter(dict.fromkeys(("phones", *_LEFT_OUT), 0))
            marked = [self._marked(recording, phones, tally) for recording in recordings]
            splits[name] = Split(name, marked)
            if tally["phones"] < FEWEST_ITEMS:
                raise ProbesError(
                    f"{recordings[0].source}: the {name} split has {tally['phones']} usable phones,"
                    " too few to pair. Give more recordings, or check the target's settings."
                )
            counts |= {f"{name}/{key}": count for key, count in tally.items()}
            total += tally

        notes = list(corpus.notes)
        skipped = [f"{total[key]:,} {what}" for key, what in _LEFT_OUT.items() if total[key]]
        if skipped:
            notes.append(f"Left out of {total.total():,} phones: {', '.join(skipped)}.")
        unknown = sorted(label for label, phone in phones.items() if phone is None)
        if unknown:
            notes.append(f"The unknown phones include {', '.join(map(repr, unknown[:10]))}.")
        return replace(corpus, splits=splits, counts=counts, notes=tuple(notes))

    def gold(self, sentence: Sentence) -> Gold:
        """Return nothing: pairs cross recordings, so each batch computes its own distances."""
        return {}

    def examples(
        self, split: Split, vectors: Vectors, gold: Sequence[Gold], workspace: Workspace
    ) -> PairExamples:
        """Make an item of each marked phone token. Intervals resample their recordings."""
        names, categories, rows = categorised(split)
        table = feature_distances(names)
        recordings = np.searchsorted(split.starts, rows, side="right")
        phones = map(from_ipa, names)
        items = Items(
            names,
            categories,
            rows,
            units=np.unique(recordings, return_inverse=True)[1],
            distances=lambda chosen: table[chosen[:, None], chosen],
            groups=["vowel" if phone and phone.is_vowel else "consonant" for phone in phones],
            occurrences=np.bincount(categories),
        )
        return PairExamples(split, vectors, items)

    def recipe_defaults(self) -> dict[str, Any]:
        """Return this target's defaults for the fast recipe."""
        schedule = {"learning_rate": 1e-3, "batch_words": 256, "epochs": 2, "min_steps": 300}
        return schedule | {"scaling": "whiten"}

    def _marked(
        self, recording: Recording, phones: Mapping[str, Phone | None], tally: Counter[str]
    ) -> Recording:
        """Give each usable phone its IPA as a category, and count every phone in `tally`."""
        categories = []
        for label, line in zip(recording.phones, recording.phone_lines, strict=True):
            phone = phones[label]
            if phone is None and self.unknown == "refuse":
                message = f"the phone {label[:20]!r} is neither ARPAbet nor IPA that panphon knows."
                fix = "Correct the label, or add target.unknown=skip to leave such phones out."
                raise file_error(recording.source, line, f"{message} {fix}")
            count_name = self._count_name(phone)
            tally[count_name] += 1
            categories.append(phone.ipa if phone and count_name == "phones" else "")
        return replace(recording.as_phones(), categories=tuple(categories))

    def _count_name(self, phone: Phone | None) -> str:
        """Name the count that a phone belongs to: "phones" if it is used, or else the reason."""
        if phone is None:
            return "skipped_unknown_phones"
        if phone.is_diphthong and not self.diphthongs:
            return "skipped_diphthongs"
        return "skipped_consonants" if self.vowels_only and not phone.is_vowel else "phones"


def _recordings(split: Split) -> list[Recording]:
    recordings = [sentence for sentence in split.sentences if isinstance(sentence, Recording)]
    if len(recordings) < len(split.sentences):
        raise ProbesError(
            "target=phonemes needs audio and a speech model, and this dataset is text. Use "
            "dataset=librispeech or dataset=speech, with model=wav2vec2 or model=wav2vec2-960h."
        )
    return recordings
