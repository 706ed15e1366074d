"""The number of articulatory features on which two spoken phones differ."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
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
    offers = frozenset({"distances"})
    within_sentences = False

    vowels_only: bool = False
    diphthongs: bool = False  # if kept, each has the features of its first vowel
    unknown: Literal["refuse", "skip"] = "refuse"

    def select(self, corpus: Corpus, model: "Model", workspace: Workspace) -> Corpus:
        """Every phone is extracted and some are then marked, so these settings share one entry."""
        recordings = {name: _recordings(split) for name, split in corpus.splits.items()}
        if not model.hears(workspace):
            raise ProbesError(
                f"target=phonemes needs a speech model, and model={model.label} reads text. "
                "Add model=wav2vec2 or model=wav2vec2-960h."
            )
        phones = read_labels(p for some in recordings.values() for r in some for p in r.phones)
        splits, counts = {}, dict(corpus.counts)
        total: Counter[str] = Counter()
        for name, some in recordings.items():
            tally = Counter(dict.fromkeys(("phones", *_LEFT_OUT), 0))
            splits[name] = Split(name, [self._marked(each, phones, tally) for each in some])
            if tally["phones"] < FEWEST_ITEMS:
                raise ProbesError(
                    f"{some[0].source}: the {name} split has {tally['phones']} usable phones, too "
                    "few to pair. Give more recordings, or check the target's settings."
                )
            counts |= {f"{name}/{key}": count for key, count in tally.items()}
            total += tally
        skipped = [f"{total[key]:,} {what}" for key, what in _LEFT_OUT.items() if total[key]]
        notes = [f"Left out of {total.total():,} phones: {', '.join(skipped)}."] if skipped else []
        if unknown := sorted(label for label, phone in phones.items() if phone is None):
            notes.append(f"The unknown phones include {', '.join(map(repr, unknown[:10]))}.")
        return replace(corpus, splits=splits, counts=counts, notes=(*corpus.notes, *notes))

    def gold(self, sentence: Sentence) -> Gold:
        return {}  # distances are between recordings as well, so each batch makes its own

    def examples(
        self, split: Split, vectors: Vectors, gold: Sequence[Gold], workspace: Workspace
    ) -> PairExamples:
        names, categories, rows = categorised(split)
        table = feature_distances(names)
        recordings = np.searchsorted(split.starts, rows, side="right")
        items = Items(
            names,
            categories,
            rows,
            units=np.unique(recordings, return_inverse=True)[1],
            distances=lambda some: table[some[:, None], some],
            groups=["vowel" if p and p.is_vowel else "consonant" for p in map(from_ipa, names)],
            occurrences=np.bincount(categories),
        )
        return PairExamples(split, vectors, items)

    def recipe_defaults(self) -> dict[str, Any]:
        schedule = {"learning_rate": 1e-3, "batch_words": 256, "epochs": 2, "min_steps": 300}
        return schedule | {"scaling": "whiten"}

    def _marked(
        self, recording: Recording, phones: Mapping[str, Phone | None], tally: Counter[str]
    ) -> Recording:
        categories = []
        for label, line in zip(recording.phones, recording.phone_lines, strict=True):
            phone = phones[label]
            if phone is None and self.unknown == "refuse":
                message = f"the phone {label[:20]!r} is neither ARPAbet nor IPA that panphon knows."
                fix = "Mend the label, or add target.unknown=skip to leave such phones out."
                raise file_error(recording.source, line, f"{message} {fix}")
            fate = self._fate(phone)
            tally[fate] += 1
            categories.append(phone.ipa if phone and fate == "phones" else "")
        return replace(recording.as_phones(), categories=tuple(categories))

    def _fate(self, phone: Phone | None) -> str:
        if phone is None:
            return "skipped_unknown_phones"
        if phone.is_diphthong and not self.diphthongs:
            return "skipped_diphthongs"
        return "skipped_consonants" if self.vowels_only and not phone.is_vowel else "phones"


def _recordings(split: Split) -> list[Recording]:
    found = [sentence for sentence in split.sentences if isinstance(sentence, Recording)]
    if len(found) < len(split.sentences):
        raise ProbesError(
            "target=phonemes needs audio and a speech model, and this dataset is text. Use "
            "dataset=librispeech or dataset=speech, with model=wav2vec2 or model=wav2vec2-960h."
        )
    return found
