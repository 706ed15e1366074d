"""Extraction from speech against the model's bare forward passes over the same clips.

Extraction also decodes and normalises the audio, pools 13 layers to phones and writes the store.
Both sides have the model loaded and take turns every few clips, so drift hits them alike.
"""

import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModel

from probes.core.hardware import Hardware
from probes.core.workspace import Workspace
from probes.data.corpora.base import Request
from probes.data.corpora.speech import LibriSpeech
from probes.data.sentence import Split
from probes.data.speech.audio import read_samples
from probes.data.store.activations import ActivationStore
from probes.models.frames import normalised, recordings_of
from probes.models.speech import SpeechModel

MODEL = "facebook/wav2vec2-base-960h"
CLIPS_A_TURN, TURNS = 3, 4
LIMIT = 1.2


def main() -> None:
    """Time both sides on a few LibriSpeech clips, and print their ratio."""
    workspace = Workspace.at()
    hardware = Hardware.choose("cpu")
    corpus = LibriSpeech().load(Request(workspace, "phonemes", training=True))
    recordings = recordings_of(corpus.splits["test"], MODEL, "")
    encoder = SpeechModel(name=MODEL).encoder(workspace, hardware)
    layers = range(encoder.shape().last_layer + 1)
    bare = encoder.checkpoint.load(AutoModel, dtype=hardware.dtype).eval()
    bare_seconds = our_seconds = audio_seconds = 0.0
    with tempfile.TemporaryDirectory() as folder:
        store = ActivationStore(Path(folder))
        for turn in range(TURNS):
            batch = recordings[turn * CLIPS_A_TURN : (turn + 1) * CLIPS_A_TURN]
            clips = [
                read_samples(Path(recording.audio), 0, round(recording.clip[1] * 16000), 16000)
                for recording in batch
            ]
            inputs = [normalised(torch.from_numpy(clip))[None].to(hardware.dtype) for clip in clips]
            # The first pass is not timed, because it compiles kernels for each new length.
            for timed in (False, True):
                started = time.perf_counter()
                with torch.inference_mode():
                    for waveform in inputs:
                        bare(waveform)
                bare_seconds += timed * (time.perf_counter() - started)
            encoder.network(layers[-1])  # the store releases it after each fetch
            started = time.perf_counter()
            store.fetch(encoder, [Split("test", batch)], layers)
            our_seconds += time.perf_counter() - started
            audio_seconds += sum(map(len, clips)) / 16000
    print(f"{audio_seconds:.0f} s of audio, {MODEL}, {hardware.precision}")
    print(f"bare forward passes {bare_seconds:.1f} s, extraction {our_seconds:.1f} s")
    print(f"extraction / bare = {our_seconds / bare_seconds:.2f} (at most {LIMIT})")


if __name__ == "__main__":
    main()
