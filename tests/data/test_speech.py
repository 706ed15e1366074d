import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from probes.core.errors import ProbesError
from probes.core.workspace import Workspace
from probes.data.corpora.base import Request
from probes.data.corpora.speech import LibriSpeech
from probes.data.speech.loading import PASSAGE_SECONDS
from probes.models.frames import LogMelEncoder, recordings_digest
from tests.support import CASES
from tests.support.speech import (
    PHONES,
    conllu,
    evenly,
    load,
    textgrid,
    write_recording,
    write_speakers,
)


def held(corpus, field):
    return {name: {getattr(r, field) for r in s.sentences} for name, s in corpus.splits.items()}


def only(path, target="dependency"):
    return load(target, test=path).splits["test"].sentences


@pytest.mark.parametrize(
    ("count", "unseen"), [(1, set()), (2, set()), (3, {"test"}), (10, {"dev", "test"})]
)
def test_speakers_are_held_out_when_there_are_enough(tmp_path, count, unseen):
    corpus = load(train=write_speakers(tmp_path, count, 4))
    speakers, audio = held(corpus, "speaker"), held(corpus, "audio")
    assert sum(map(len, audio.values())) == len(set().union(*audio.values())) == 4 * count
    for name in ("dev", "test"):
        assert speakers[name].isdisjoint(speakers["train"]) == (name in unseen)
        assert (f"{name} is unseen speakers" in corpus.notes[0]) == (name in unseen)
    assert "unseen recordings" in corpus.notes[0] or len(unseen) == 2


def test_librispeech_speakers_are_not_subsets_or_chapters(tmp_path):
    for speaker, chapter in [(19, 1), (19, 2), (26, 3), (26, 4), (27, 5), (27, 6)]:
        folder = tmp_path / "speech/librispeech" / f"subset{chapter % 2}/{speaker}/{chapter}"
        write_recording(folder / f"{speaker}-{chapter}-0000.flac")
    corpus = LibriSpeech().load(Request(Workspace.at(tmp_path), "phonemes", True))
    assert held(corpus, "speaker")["test"] == {"27"}
    assert corpus.provenance == "automatic"


def test_absent_librispeech_says_where_to_get_it(tmp_path):
    with pytest.raises(ProbesError, match="openslr"):
        LibriSpeech().load(Request(Workspace.at(tmp_path), "phonemes", True))


def test_given_splits_say_whether_speakers_are_shared(tmp_path):
    train, test = write_speakers(tmp_path / "a"), write_speakers(tmp_path / "b", 2, 1)
    assert any("shares speakers" in note for note in load(train=train, test=test).notes)


def test_a_parallel_tree_pairs_recurring_names_by_folder(tmp_path):
    for speaker, word in (("a", "one"), ("b", "two"), ("c", "three")):
        grid = tmp_path / "grids" / speaker / "0.TextGrid"
        write_recording(tmp_path / "audio" / speaker / "0.wav", words=[word], grid=grid)
    (tmp_path / "audio/c/0.wav").unlink()
    corpus = load("wordnet", test=tmp_path / "audio", alignments=tmp_path / "grids")
    found = [(r.speaker, r.forms) for r in corpus.splits["test"].sentences]
    assert found == [("a", ("one",)), ("b", ("two",))]
    assert corpus.counts["all/alignments_without_audio"] == 1


def test_audio_without_a_textgrid_is_counted(tmp_path):
    (write_speakers(tmp_path) / "s0/1.TextGrid").unlink()
    corpus = load(train=tmp_path)
    assert corpus.counts["all/audio_without_alignment"] == 1
    assert any("s0/1.wav" in note for note in corpus.notes)


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda path: path.unlink(), "its audio is missing"),
        (lambda path: path.write_bytes(b"not audio"), "corrupt"),
        (lambda path: path.write_bytes(path.read_bytes()[:-2000]), "corrupt"),
        (lambda path: soundfile.write(path, np.zeros(800), 16000), "longer than its audio"),
    ],
)
def test_bad_audio_is_refused_when_the_corpus_is_read(tmp_path, damage, phrase):
    damage(write_recording(write_speakers(tmp_path) / "s1" / "x.flac"))
    with pytest.raises(ProbesError, match=phrase) as error:
        load(train=tmp_path)
    assert str(error.value).startswith(str(tmp_path / "s1" / "x."))


def test_missing_audio_is_not_taken_from_another_speaker(tmp_path):
    (write_speakers(tmp_path, 2) / "s0/1.wav").unlink()
    with pytest.raises(ProbesError, match=r"s0/1\.TextGrid: its audio is missing"):
        load(train=tmp_path)


def test_a_long_recording_is_cut_into_passages_that_keep_every_phone(tmp_path):
    intervals = evenly((PHONES + [""]) * 90, 0.2)  # noqa: RUF005
    soundfile.write(tmp_path / "a.wav", np.zeros(163 * 1000), 1000)
    (tmp_path / "a.TextGrid").write_text(textgrid({"phones": intervals}))
    passages = only(tmp_path / "a.wav", "phonemes")
    assert [t for each in passages for t in each.times] == [i[:2] for i in intervals if i[2]]
    for each in passages:
        assert each.forms[0] == PHONES[0]  # so it follows a pause
        assert each.clip[0] <= each.times[0][0] < each.times[-1][1] <= each.clip[1]
        assert each.clip[1] - each.clip[0] < PASSAGE_SECONDS + 1


def test_a_tree_takes_its_times_from_the_textgrid(tmp_path):
    spoken = ["we", "don't", "have", "twenty", "one", "dogs", "at", "home"]
    write_recording(tmp_path / "a.wav", words=spoken)
    forms = ["We", "do", "n't", "have", "21", "dogs", ",", "at", "home"]
    heads = [4, 4, 4, 0, 6, 4, 4, 9, 7]
    rows = [
        (i, form, "PUNCT" if form == "," else "X", head, "_")
        for i, (form, head) in enumerate(zip(forms, heads, strict=True), 1)
    ]
    (tmp_path / "a.conllu").write_text(conllu(rows))
    (tree,) = only(tmp_path)
    assert tree.forms == ("We", "do", "n't", "have", "21", "dogs", "at", "home")
    assert tree.heads == (4, 4, 4, 0, 6, 4, 8, 4)  # "home" moves up from the comma
    assert np.array(tree.times)[1:5].ravel() == pytest.approx(
        [0.08, 0.12, 0.12, 0.16, 0.16, 0.24, 0.24, 0.4]
    )


def test_a_tree_of_other_words_is_not_given_times(tmp_path):
    write_recording(tmp_path / "a.wav", words=["dog", "runs"])
    rows = [(1, "cats", "X", 2, "_"), (2, "sleep", "X", 0, "_")]
    (tmp_path / "a.conllu").write_text(conllu(rows))
    with pytest.raises(ProbesError, match=r"no usable recording.*a\.conllu:1"):
        only(tmp_path)


def test_times_inside_conllu_cut_sentences_out_of_one_file(tmp_path):
    soundfile.write(tmp_path / "talk.wav", np.zeros(9000), 1000)
    about = "# sound_url = http://example.org/talk.mp3\n# speaker_id = Sp1\n"
    first = [("1-2", "du", "_", "_", "AlignBegin=1000|AlignEnd=1400")]
    first += [(1, "de", "ADP", 3, "_"), (2, "le", "DET", 3, "_")]
    first += [(3, "pain", "NOUN", 0, "AlignBegin=1400|AlignEnd=2000"), (4, ".", "PUNCT", 3, "_")]
    second = [(1, "oui", "INTJ", 0, "AlignBegin=8000|AlignEnd=8900")]
    untimed = [(1, "non", "INTJ", 0, "_")]
    text = "".join(conllu(rows, about) for rows in (first, second, untimed))
    (tmp_path / "trees.conllu").write_text(text)
    corpus = load("dependency", test=tmp_path)
    one, two = corpus.splits["test"].sentences
    assert one.times == ((1.0, 1.2), (1.2, 1.4), (1.4, 2.0))
    assert (one.clip, two.clip, one.speaker) == ((0.75, 2.25), (7.75, 9.0), "Sp1")
    assert corpus.counts["all/untimed_sentences"] == corpus.counts["all/unspoken_words"] == 1


@pytest.mark.parametrize(
    ("misc", "phrase"),
    [
        ("AlignBegin=0.1|AlignEnd=0.5", "in milliseconds"),
        ("AlignBegin=500|AlignEnd=100", r"a\.conllu:1: AlignBegin"),
        ("AlignBegin=0|AlignEnd=5000", "longer than its audio"),
    ],
)
def test_bad_times_in_conllu_are_refused(tmp_path, misc, phrase):
    write_recording(tmp_path / "a.wav")
    (tmp_path / "a.conllu").write_text(conllu([(1, "dog", "NOUN", 0, misc)]))
    with pytest.raises(ProbesError, match=phrase):
        only(tmp_path)


def test_the_real_excerpts_are_read_whole(corpora):
    for name, words, phones in (("librispeech", 2673, 10102), ("ljspeech", 495, 1962)):
        for target, count in (("wordnet", words), ("phonemes", phones)):
            assert sum(map(len, only(corpora / "speech" / name, target))) == count


def test_each_speaker_is_heard_on_a_channel_of_their_own(tmp_path):
    def vectors(corpus):
        chunks = LogMelEncoder(Workspace.at(), "mean").encode(corpus.splits["test"], [0], Counter())
        return [chunk.layers[0].numpy() for chunk in chunks]

    corpus = load(test=CASES / "stereo_speakers.wav")
    first, _ = corpus.splits["test"].sentences
    assert held(corpus, "document") == {"test": {"A", "B"}}
    assert corpus.counts["all/separate_channels"] == 1
    keys = {recordings_digest([replace(first, channel=c)], Workspace.at()) for c in (None, 0, 1)}
    assert len(keys) == 3
    sound, rate = soundfile.read(CASES / "stereo_speakers.wav")
    shutil.copy(CASES / "stereo_speakers.TextGrid", tmp_path / "a.TextGrid")
    for channel, found in enumerate(vectors(corpus)):
        soundfile.write(tmp_path / "a.wav", sound[:, channel], rate)
        assert np.allclose(found, vectors(load(test=tmp_path))[channel], atol=1e-3)
    soundfile.write(tmp_path / "a.wav", sound * [1, 0], rate)  # one microphone for both
    assert "channels were mixed" in load(test=tmp_path).notes[0]


def test_times_are_found_in_any_declared_column(tmp_path):
    write_recording(tmp_path / "a.wav")
    rows = ["AlignBegin=0|AlignEnd=200\t2\tdog\t1", "AlignBegin=200|AlignEnd=500\t0\truns\t2"]
    (tmp_path / "a.conllup").write_text("\n".join(["# global.columns = MISC HEAD FORM ID", *rows]))
    (found,) = only(tmp_path)
    assert (found.forms, found.heads, found.times) == (
        ("dog", "runs"),
        (2, 0),
        ((0, 0.2), (0.2, 0.5)),
    )
