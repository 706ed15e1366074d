from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from probes.core.hardware import Hardware
from probes.core.workspace import Workspace
from probes.data.sentence import Split
from probes.models.frames import BANDS, Framing, log_mel, unit_vectors
from probes.models.speech import SpeechModel
from tests.support.speech import PHONES, chords, load, save_speech_model, write_recording


def encoder_of(folder, **settings):
    model = SpeechModel(name=str(folder), **settings)
    return model.encoder(Workspace.at(), Hardware.choose("cpu", "fp32"))


def phones_of(path):
    return load(test=path).splits["test"]


def encoded(encoder, split, layer=2):
    return torch.cat([chunk.layers[layer] for chunk in encoder.encode(split, [layer], Counter())])


def test_wav2vec2_frames_are_25_ms_every_20():
    framing = Framing.of_convolutions(16000, (10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2))
    assert (framing.hop, framing.field, framing.frames_in(16000)) == (320, 400, 49)


@given(st.integers(0, 1100), st.integers(0, 90))
def test_spans_hold_the_frames_whose_centres_are_inside(start, length):
    centres = 10 + 20 * np.arange(49)  # in milliseconds, so some lie exactly on a boundary
    times = np.array([[start, start + length]]) / 1000
    (first,), (last,), empty = Framing(16000, 320, 320).spans(times, 49)
    inside = np.flatnonzero((centres >= start) & (centres < start + length)).tolist()
    if inside:
        assert (list(range(first, last)), empty) == (inside, 0)
    else:
        away = abs(centres - start - length / 2)
        assert (away[first], last - first, empty) == (away.min(), 1, 1)


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("wav2vec2", {}),
        ("wav2vec2", {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}),
        ("hubert", {}),
        ("wavlm", {}),
    ],
)
def test_vectors_are_means_of_the_models_own_states(tmp_path, architecture, settings):
    from transformers import AutoModel, Wav2Vec2FeatureExtractor

    folder = save_speech_model(tmp_path / "model", architecture, **settings)
    extractor = Wav2Vec2FeatureExtractor(do_normalize=architecture != "wavlm")
    extractor.save_pretrained(folder)
    split = phones_of(write_recording(tmp_path / "a.wav"))
    inputs = extractor(
        soundfile.read(tmp_path / "a.wav")[0], sampling_rate=16000, return_tensors="pt"
    )
    with torch.no_grad():
        states = AutoModel.from_pretrained(folder)(
            **inputs, output_hidden_states=True
        ).hidden_states
    centres = (160 * np.arange(states[0].shape[1]) + 210) / 16000
    (chunk,) = encoder_of(folder).encode(split, [0, 1, 2], Counter())
    for layer, ours in chunk.layers.items():
        times = split.sentences[0].times
        means = [states[layer][0, (centres >= a) & (centres < b)].mean(0) for a, b in times]
        torch.testing.assert_close(ours, torch.stack(means), atol=1e-4, rtol=1e-4)


def test_a_clip_does_not_depend_on_its_neighbours(tiny_wav2vec2, tmp_path):
    write_recording(tmp_path / "a.wav", PHONES * 3)
    encoder, alone = encoder_of(tiny_wav2vec2), phones_of(write_recording(tmp_path / "b.wav"))
    assert torch.equal(encoded(encoder, phones_of(tmp_path))[-8:], encoded(encoder, alone))


@pytest.mark.parametrize(("rate", "channels"), [(22050, 1), (44100, 2)])
def test_rate_and_channels_hardly_matter(tiny_wav2vec2, tmp_path, rate, channels):
    encoder = encoder_of(tiny_wav2vec2)
    expected = encoded(encoder, phones_of(write_recording(tmp_path / "a.wav")))
    write_recording(tmp_path / "b.flac")
    sound = chords(PHONES, rate)
    soundfile.write(tmp_path / "b.flac", np.stack([0 * sound, sound][-channels:], 1), rate)
    found = encoded(encoder, phones_of(tmp_path / "b.flac"))
    assert (found - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("pooling", ["mean", "first", "last"])
@pytest.mark.parametrize("window", [1, 5, 16])
def test_windows_are_bounded_and_change_no_local_feature(tmp_path, pooling, window):
    (recording,) = phones_of(write_recording(tmp_path / "a.wav")).sentences
    framing, heard, counts = Framing(16000, 160, 400), [], Counter()

    def listen(samples):
        heard.append(len(samples))
        return {0: log_mel(samples)}

    pieces = unit_vectors(recording, framing, listen, window, pooling, counts)[0]
    assert max(heard) < window * 160 + 400
    assert counts["windowed_recordings"] == 1
    whole = unit_vectors(recording, framing, listen, 1000, pooling, counts)[0]
    torch.testing.assert_close(pieces, whole, atol=1e-2, rtol=1e-3)


def test_a_clip_inside_a_file_is_that_audio_alone(tiny_wav2vec2, tmp_path):
    encoder = encoder_of(tiny_wav2vec2)
    (long,) = phones_of(write_recording(tmp_path / "a.wav", PHONES[::-1] + PHONES)).sentences
    part = replace(long, forms=long.forms[8:], times=long.times[8:], clip=(0.64, 1.28))
    expected = encoded(encoder, phones_of(write_recording(tmp_path / "b.wav")))
    torch.testing.assert_close(encoded(encoder, Split("test", [part])), expected, atol=1e-3, rtol=0)


def test_the_key_follows_the_audio_and_the_times_but_not_the_place(tiny_wav2vec2, tmp_path):
    key = encoder_of(tiny_wav2vec2).fingerprint
    split = phones_of(write_recording(tmp_path / "a.wav"))
    before, (recording,) = key(split), split.sentences
    assert key(phones_of(write_recording(tmp_path / "moved" / "b.wav"))) == before
    assert key(Split("test", [replace(recording, times=recording.times[::-1])])) != before
    soundfile.write(tmp_path / "a.wav", chords(PHONES[::-1], 16000), 16000)
    assert key(split) != before


def test_log_mel_peaks_at_a_tone():
    spectrum = log_mel(torch.sin(2 * torch.pi * 1000 * torch.arange(4000) / 16000))
    assert spectrum.shape == (23, BANDS)
    # On Slaney's scale 1 kHz is 15 mel and 8 kHz is 45.25, so 81 steps put it at band 26.
    assert set(spectrum.argmax(1).tolist()) == {26}
