"""Pool a recording's frames into a vector for each word or phone; and the log-mel baseline."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from probes.core.errors import ProbesError
from probes.core.files import digest
from probes.core.workspace import Workspace
from probes.data.sentence import Split
from probes.data.speech.audio import audio_digest, read_samples
from probes.data.speech.recording import Recording
from probes.models.base import Chunk, Encoder, Shape, pooler, upload, windows

# Samples (count,) -> the states of each layer, (frames, width).
Listen = Callable[[Tensor], dict[int, Tensor]]

BANDS = 80
WINDOW_FRAMES = 6000
_POWER_FLOOR = 1e-6


@dataclass(frozen=True)
class Framing:
    """Frame i is computed from samples `i * hop : i * hop + field`."""

    rate: int
    hop: int
    field: int

    @classmethod
    def of_convolutions(cls, rate: int, kernels: Sequence[int], strides: Sequence[int]) -> Self:
        """The framing of a stack of unpadded convolutions over audio at `rate` Hz."""
        hop, field = 1, 1
        for kernel, stride in zip(kernels, strides, strict=True):
            field += (kernel - 1) * hop
            hop *= stride
        return cls(rate, hop, field)

    def frames_in(self, samples: int) -> int:
        """How many frames this many samples give; at least one."""
        return max(1, (samples - self.field) // self.hop + 1)

    def spans(self, times: np.ndarray, frames: int) -> tuple[np.ndarray, np.ndarray, int]:
        """Find the frames whose centres lie in each unit's time span; `times` is (units, 2).

        Returns each unit's first frame, the frame after its last, and the number of units that hold
        no frame's centre. Such a unit takes the nearest frame.
        """
        positions = (times * self.rate - self.field / 2) / self.hop
        # Rounded first, so that a centre exactly on a boundary always goes to the later unit.
        starts, ends = np.ceil(positions.round(6)).clip(0, frames).astype(np.int64).T
        nearest = positions.mean(1).round().clip(0, frames - 1).astype(np.int64)
        empty = ends <= starts
        starts = np.where(empty, nearest, starts)
        ends = np.where(empty, nearest + 1, ends)
        return starts, ends, int(empty.sum())


def recordings_of(split: Split, listener: str, fix: str) -> list[Recording]:
    """The split's sentences, which must all have audio.

    If one has none, the error names `listener` as what reads audio, and offers `fix`.
    """
    found = [sentence for sentence in split.sentences if isinstance(sentence, Recording)]
    if len(found) < len(split.sentences):
        raise ProbesError(
            f"{listener} reads audio, and this data is text. "
            f"Use dataset=librispeech or dataset=speech, or {fix}."
        )
    return found


def recordings_digest(recordings: Sequence[Recording], workspace: Workspace) -> str:
    """A digest of the audio and the units' times. Labels do not change the vectors."""
    audio = audio_digest((recording.audio for recording in recordings), workspace)
    timings = [digest([recording.heard, recording.times]) for recording in recordings]
    return digest([audio, timings])


def unit_vectors(
    recording: Recording,
    framing: Framing,
    listen: Listen,
    window: int,
    pooling: str,
    counts: Counter[str],
) -> dict[int, Tensor]:
    """Pool frames into one vector for each word or phone: for each layer, (units, width).

    `listen` turns samples into frames. At most `window` frames of audio are in memory at once.
    """
    begin, end = recording.clip
    samples = max(round((end - begin) * framing.rate), framing.field)
    frames = framing.frames_in(samples)
    starts, ends, empty = framing.spans(np.array(recording.times) - begin, frames)
    counts["units_without_frames"] += empty
    counts["windowed_recordings"] += frames > window
    if pooling != "mean":
        starts = starts if pooling == "first" else ends - 1
        ends = starts + 1
    vectors: dict[int, Tensor] = {}
    for part in windows(frames, window):
        # Each unit's frames within the part of this window that is kept.
        low = np.maximum(starts, part.keep_start)
        high = np.minimum(ends, part.keep_end)
        units = np.flatnonzero(low < high)
        if not len(units):
            continue
        first = part.start * framing.hop
        last = samples if part.end == frames else (part.end - 1) * framing.hop + framing.field
        offset = begin + first / framing.rate
        waveform = read_samples(
            Path(recording.audio), offset, last - first, framing.rate, recording.channel
        )
        spans = torch.from_numpy(np.stack([low[units], high[units]]) - part.start)
        # A unit that straddles two windows takes its share of frames from each.
        shares = torch.from_numpy((high - low)[units] / (ends - starts)[units]).float()
        by_layer = listen(torch.from_numpy(waveform))
        if not by_layer:
            continue
        device = next(iter(by_layer.values())).device
        pool = pooler(spans[0], spans[1], "mean", device)
        rows = upload(torch.from_numpy(units), device)
        shares = upload(shares, device)
        for layer, states in by_layer.items():
            if len(states) != part.end - part.start:
                raise ProbesError(
                    f"The model gave {len(states)} frames where its strides imply "
                    f"{part.end - part.start}, so they cannot be timed. Choose a model of the "
                    "wav2vec 2.0, HuBERT or WavLM families."
                )
            if layer not in vectors:
                vectors[layer] = torch.zeros(len(recording), states.shape[1], device=device)
            vectors[layer].index_add_(0, rows, pool(states).to(device) * shares[:, None])
    return vectors


def normalised(samples: Tensor) -> Tensor:
    """Zero mean and unit variance, with the epsilon that wav2vec 2.0 was trained with."""
    variance, mean = torch.var_mean(samples, correction=0)
    return (samples - mean) / (variance + 1e-7).sqrt()


FRAMING = Framing(rate=16000, hop=160, field=400)


class LogMelEncoder(Encoder):
    """Log-mel spectra, pooled over each word or phone. There is one layer, numbered 0."""

    name = "log-mel"

    def __init__(self, workspace: Workspace, pooling: str) -> None:
        self.workspace = workspace
        self.pooling = pooling

    def weights(self) -> dict[str, Any]:
        """The number of mel bands, since there are no weights."""
        return {"log_mel_bands": BANDS}

    def settings(self) -> dict[str, Any]:
        """How frames are pooled."""
        return {"pooling": self.pooling}

    def fingerprint(self, split: Split) -> str:
        """A digest of the audio and the units' times."""
        return recordings_digest(self._recordings(split), self.workspace)

    def shape(self) -> Shape:
        """One layer, with a dimension for each mel band."""
        return Shape(BANDS, 0)

    def encode(self, split: Split, layers: Sequence[int], counts: Counter[str]) -> Iterator[Chunk]:
        """Yield the pooled spectra, one recording at a time."""

        def listen(samples: Tensor) -> dict[int, Tensor]:
            return {0: log_mel(normalised(samples))}

        for index, recording in enumerate(self._recordings(split)):
            vectors = unit_vectors(recording, FRAMING, listen, WINDOW_FRAMES, self.pooling, counts)
            yield Chunk([index], vectors)

    def _recordings(self, split: Split) -> list[Recording]:
        return recordings_of(split, "control=log_mel", "choose another control")


def log_mel(samples: Tensor) -> Tensor:
    """Log power of 25 ms Hann windows, every 10 ms, (samples,) -> (frames, BANDS)."""
    frames = samples.unfold(0, FRAMING.field, FRAMING.hop) * torch.hann_window(FRAMING.field)
    power: Tensor = torch.fft.rfft(frames).abs().square()
    return (power @ _filters()).clamp_min(_POWER_FLOOR).log()


@cache
def _filters() -> Tensor:
    """The mel filter bank, (frequency bins, BANDS)."""
    from transformers.audio_utils import mel_filter_bank

    bins, rate = FRAMING.field // 2 + 1, FRAMING.rate
    bank = mel_filter_bank(bins, BANDS, 0, rate / 2, rate, norm="slaney", mel_scale="slaney")
    return torch.from_numpy(bank).float()
