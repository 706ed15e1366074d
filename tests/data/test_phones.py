import pytest

from probes.data.lexical.phones import ARPABET, feature_distances, from_ipa, read_labels


def test_distances_are_panphons():
    from panphon import FeatureTable

    table = FeatureTable()
    names = [ipa for ipa in ARPABET.values() if not from_ipa(ipa).is_diphthong]
    expected = [[table.fts(a).hamming_distance(table.fts(b)) for b in names] for a in names]
    assert feature_distances(names).tolist() == expected
    assert feature_distances(["p", "b"])[0, 1] == 1  # voicing


@pytest.mark.parametrize(
    ("label", "ipa"),
    [
        ("AH0", "ə"),
        ("AH1", "ʌ"),
        ("ER", "ɜ˞"),
        ("tʃ", "t͡ʃ"),
        ("g", "ɡ"),
        ("ɚ", "ə˞"),
        ("ˈi:", "iː"),
    ],
)
def test_spellings(label, ipa):
    assert read_labels([label])[label].ipa == ipa


def test_diphthongs_vowels_and_unknown_labels():
    phones = read_labels(["AY1", "aj", "əw", "oʊ", "ɔj", "IY", "n̩", "W", "XX", "st", "?"])
    assert [x for x in ("XX", "st", "?") if phones.pop(x)] == []
    assert {x for x, p in phones.items() if p.is_diphthong} == {"AY1", "aj", "əw", "oʊ", "ɔj"}
    assert {x for x, p in phones.items() if not p.is_vowel} == {"n̩", "W"}


def test_the_other_labels_say_what_y_means():
    assert read_labels(["y", "ø", "ʁ"])["y"].ipa == "y"
    assert read_labels(["y", "hh", "iy", "ng"])["y"].ipa == "j"


@pytest.mark.parametrize(
    ("label", "same"),
    [("tʂ", "ʈ͡ʂ"), ("dʐː", "ɖ͡ʐː"), ("bʱ", "b̤"), ("ǎ", "a"), ("aː˨ˀ˥", "aː"), ("ŋ̍", "ŋ̩")],
)
def test_mfa_spellings_of_panphons_phones(label, same):
    assert from_ipa(label) == from_ipa(same) is not None


@pytest.mark.parametrize(
    ("label", "plain", "distance"),
    [("k͈ʷ", "kʷ", 1), ("tɕ͈ː", "tɕ", 2), ("ᵐb", "b", 1), ("ŋ͡m", "ŋ", 1), ("p̚", "p", 0)],
)
def test_mfa_phones_that_panphon_lacks(label, plain, distance):
    names = [from_ipa(each).ipa for each in (label, plain)]
    assert names[0] != names[1]
    assert feature_distances(names)[0, 1] == distance
