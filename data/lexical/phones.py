"""Convert phone labels to IPA, with articulatory features from panphon (Mortensen et al. 2016)."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution

import numpy as np

ARPABET = {
    **{"AA": "ɑ", "AE": "æ", "AH": "ʌ", "AH0": "ə", "AO": "ɔ", "AX": "ə", "AXR": "ə˞", "EH": "ɛ"},
    **{"ER": "ɜ˞", "ER0": "ə˞", "IH": "ɪ", "IX": "ɨ", "IY": "i", "UH": "ʊ", "UW": "u", "UX": "ʉ"},
    **{"AW": "aʊ", "AY": "aɪ", "EY": "eɪ", "OW": "oʊ", "OY": "ɔɪ"},
    **{"B": "b", "CH": "t͡ʃ", "D": "d", "DH": "ð", "DX": "ɾ", "EL": "l̩", "EM": "m̩", "EN": "n̩"},
    **{"F": "f", "G": "ɡ", "HH": "h", "JH": "d͡ʒ", "K": "k", "L": "l", "M": "m", "N": "n"},
    **{"NG": "ŋ", "NX": "ɾ̃", "P": "p", "Q": "ʔ", "R": "ɹ", "S": "s", "SH": "ʃ", "T": "t"},
    **{"TH": "θ", "V": "v", "W": "w", "WH": "ʍ", "Y": "j", "Z": "z", "ZH": "ʒ"},
}

# Spellings that panphon's table lacks; stress and tone are not a phone's own features.
_RESPELLED = str.maketrans(
    {"g": "ɡ", "ɝ": "ɜ˞", "ɚ": "ə˞", ":": "ː", "ʧ": "t͡ʃ", "ʤ": "d͡ʒ", "ʦ": "t͡s", "ʣ": "d͡z"}
    | {"\u035c": "\u0361"}
    | dict.fromkeys("ˈˌ˥˦˧˨˩", "")
)
_TIE = "\u0361"  # the bar that joins the two letters of an affricate
# Spellings in the Montreal Forced Aligner's dictionaries, as patterns, and panphon's for each.
_MFA_SPELLINGS = {
    "t\u0361?ʂ": "ʈʂ",
    "d\u0361?ʐ": "ɖʐ",
    "ʱ": "\u0324",  # breathy
    "\u030a": "\u0325",  # voiceless
    "\u030d": "\u0329",  # syllabic
    "(?<=[˥˦˧˨˩])ˀ": "",  # part of a Vietnamese tone
    "(?<=[aeiouyæøœɐɑɒɔəɛɜɨɪɯɵʉʊʌʏː\u0303\u0329])[\u0300-\u0302\u0304\u030c]": "",  # tone accents
}
# Diacritics that panphon's table lacks for some or all phones, and the feature column that each
# sets to 1. With None, the phone keeps the features of the plain one.
_MARKS = {
    "\u0348": 20,  # tense
    "[\u031a\u0339\u031c]": None,  # unreleased, and more or less rounded
    "^[ᵐᶬⁿᶯᶮᵑ]+": 6,  # nasal
    "(?<=ŋ)\u0361?m$": 14,  # labial
    "ː": 21,  # long
    "[\u031d-\u0320\u032a]": None,  # small shifts of place
}
_SYLLABIC, _CONSONANTAL = 0, 2  # columns of the table


@dataclass(frozen=True)
class Phone:
    """A phone in IPA, with its 24 articulatory features."""

    ipa: str
    features: tuple[int, ...]  # each -1, 0 or 1; for a diphthong, those of its first vowel
    is_diphthong: bool = False

    @property
    def is_vowel(self) -> bool:
        """Whether it is a vowel or a diphthong."""
        return _is_vowel(self.ipa[0]) or self.is_diphthong


def read_labels(labels: Iterable[str]) -> dict[str, Phone | None]:
    """Map a corpus's labels to phones, with None for one that is neither ARPAbet nor IPA.

    "y" and "r" mean one thing in IPA and another in lower-case ARPAbet. So lower case is read
    as ARPAbet only if that recognises more of the corpus's labels than IPA does.
    """
    distinct = set(labels)
    as_ipa = {label: from_ipa(_from_arpabet(label) or label) for label in distinct}
    as_arpabet = {label: from_ipa(_from_arpabet(label.upper()) or label) for label in distinct}
    return max(as_ipa, as_arpabet, key=lambda phones: sum(map(bool, phones.values())))


def from_ipa(label: str) -> Phone | None:
    """Look up an IPA label. Return None unless it is one phone or a diphthong."""
    table = _table()
    ipa = unicodedata.normalize("NFD", label)
    for pattern, replacement in _MFA_SPELLINGS.items():
        ipa = re.sub(pattern, replacement, ipa)
    ipa = ipa.translate(_RESPELLED)

    # A phone of the table, perhaps an affricate that is written without its tie.
    tied_spellings = [ipa[:i] + _TIE + ipa[i:] for i in range(1, len(ipa))]
    for spelling in (ipa, *tied_spellings):
        if spelling in table:
            return Phone(spelling, table[spelling])

    # A diphthong: a sequence of vowels and glides.
    segments = _segments(ipa.replace(_TIE, ""))
    vowels = [segment for segment in segments if _is_vowel(segment)]
    if vowels and all(table[segment][_CONSONANTAL] < 0 for segment in segments):
        if all(_is_vowel(segment[0]) or segment[0] in "jwɥ" for segment in segments):
            return Phone(ipa, table[vowels[0]], is_diphthong=True)
        return None

    # A known phone with a diacritic that the table lacks.
    for mark, column in _MARKS.items():
        plain_ipa, replacements = re.subn(mark, "", ipa)
        plain = from_ipa(plain_ipa) if replacements else None
        if plain:
            features = list(plain.features)
            if column is not None:
                features[column] = 1
            return Phone(ipa.replace(_TIE, ""), tuple(features), plain.is_diphthong)
    return None


def feature_distances(names: Sequence[str]) -> np.ndarray:
    """Count the features on which each pair of IPA phones differs, (phones, phones)."""
    features = np.array([phone.features for phone in map(from_ipa, names) if phone])
    return np.asarray((features[:, None] != features).sum(-1), dtype=np.int16)


def _from_arpabet(label: str) -> str | None:
    """Convert ARPAbet to IPA. The stress digit is ignored unless the table lists it, as for AH0."""
    return ARPABET.get(label) or ARPABET.get(re.sub("[012]$", "", label))


def _is_vowel(segment: str) -> bool:
    features = _table().get(segment)
    return features is not None and features[_SYLLABIC] > 0 and features[_CONSONANTAL] < 0


def _segments(ipa: str) -> list[str]:
    """Split greedily into the longest segments of the table. Return [] if a part is unknown."""
    found = []
    while ipa:
        size = next((n for n in range(min(len(ipa), 8), 0, -1) if ipa[:n] in _table()), 0)
        if not size:
            return []
        found.append(ipa[:size])
        ipa = ipa[size:]
    return found


@cache
def _table() -> dict[str, tuple[int, ...]]:
    """Map IPA to features. panphon's CSV is read directly: its FeatureTable takes seconds."""
    path = distribution("panphon").locate_file("panphon/data/ipa_all.csv")
    values = {"+": 1, "0": 0, "-": -1}
    with open(str(path), encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file)
    return {unicodedata.normalize("NFD", ipa): tuple(values[v] for v in row) for ipa, *row in rows}
