"""Read audio files, one segment at a time."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from probes.core.errors import file_error, first_line
from probes.core.files import digest, file_checksum
from probes.core.workspace import SETTLED_SECONDS, Workspace

SUFFIXES = (".wav", ".flac", ".ogg", ".mp3")


def duration(path: Path) -> float:
    """Return the length in seconds. The last sample is decoded, to detect a truncated file."""
    with _opened(path) as file:
        if not file.frames:
            raise file_error(path, None, "the audio is empty. Replace the file.")
        file.seek(file.frames - 1)
        file.read(1)
        return float(file.frames / file.samplerate)


def channel_count(path: Path) -> int:
    """Return the number of channels."""
    with _opened(path) as file:
        return int(file.channels)


def is_heard_on(path: Path, channel: int, spans: Iterable[tuple[float, float]]) -> bool:
    """Whether a channel is within 10 dB of the loudest during `spans`, which are in seconds."""
    with _opened(path) as file:
        energy = np.zeros(file.channels)
        for start, end in spans:
            file.seek(min(round(start * file.samplerate), file.frames))
            seconds = min(end - start, 1)  # the first second of each span is enough
            samples = file.read(round(seconds * file.samplerate))
            energy += (samples**2).sum(0)
    return bool(10 * energy[channel] >= energy.max())


def read_samples(
    path: Path, start: float, count: int, rate: int, channel: int | None = None
) -> np.ndarray:
    """Read `count` samples at `rate` Hz from `start` seconds, padded with zeros past the end.

    With no `channel`, the channels are averaged.
    """
    with _opened(path) as file:
        file_rate = file.samplerate
        file.seek(min(round(start * file_rate), file.frames))
        frames = (count * file_rate + rate - 1) // rate  # rounded up
        channels = file.read(frames, dtype="float32", always_2d=True)
    samples = channels.mean(1) if channel is None else channels[:, channel]
    if not np.isfinite(samples).all():
        raise file_error(path, None, "the audio holds samples that are not finite. Replace it.")
    if file_rate != rate:
        samples = soxr.resample(samples, file_rate, rate)
    return np.pad(samples[:count], (0, max(0, count - len(samples))))


def audio_digest(paths: Iterable[str], workspace: Workspace) -> str:
    """Hash the content of audio files. The hash is cached until one of them is modified."""
    names = list(paths)
    stats = {name: Path(name).stat() for name in names}

    def compute() -> str:
        checksums = {name: file_checksum(Path(name)) for name in stats}
        return digest([checksums[name] for name in names])

    # A file that was just written could change again without getting a new timestamp.
    if any(time.time() - stat.st_ctime < SETTLED_SECONDS for stat in stats.values()):
        return compute()
    versions = [
        (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats.values()
    ]
    return str(workspace.remember(["audio", names, versions], compute))


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    if not path.is_file():
        raise file_error(path, None, "the audio file is missing. Put it back, or fix the link.")
    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except (soundfile.SoundFileError, OSError) as error:
        cause = (getattr(error, "error_string", "") or first_line(error)).rstrip(".")
        message = f"the audio is corrupt or not readable ({cause}). Replace it with WAV or FLAC."
        raise file_error(path, None, message) from None
