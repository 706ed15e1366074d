"""Reading audio files, a stretch at a time."""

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
    """In seconds. The last sample is decoded, which finds a file that was cut short."""
    with _opened(path) as file:
        if not file.frames:
            raise file_error(path, None, "the audio is empty. Replace the file.")
        file.seek(file.frames - 1)
        file.read(1)
        return float(file.frames / file.samplerate)


def channel_count(path: Path) -> int:
    with _opened(path) as file:
        return int(file.channels)


def is_heard_on(path: Path, channel: int, spans: Iterable[tuple[float, float]]) -> bool:
    """Whether, over these spans of seconds, the channel is within 10 dB of the loudest."""
    with _opened(path) as file:
        energy = np.zeros(file.channels)
        for start, end in spans:
            file.seek(min(round(start * file.samplerate), file.frames))
            energy += (file.read(round(min(end - start, 1) * file.samplerate)) ** 2).sum(0)
    return bool(10 * energy[channel] >= energy.max())


def read_samples(
    path: Path, start: float, count: int, rate: int, channel: int | None = None
) -> np.ndarray:
    """`count` samples of one channel, or their mean, from `start` seconds; zeros past the end."""
    with _opened(path) as file:
        native = file.samplerate
        file.seek(min(round(start * native), file.frames))
        channels = file.read(-(-count * native // rate), dtype="float32", always_2d=True)
    samples = channels.mean(1) if channel is None else channels[:, channel]
    if not np.isfinite(samples).all():
        raise file_error(path, None, "the audio holds samples that are not finite. Replace it.")
    if native != rate:
        samples = soxr.resample(samples, native, rate)
    return np.pad(samples[:count], (0, max(0, count - len(samples))))


def audio_digest(paths: Iterable[str], workspace: Workspace) -> str:
    """Names the content of many files, which are read again only if one has been touched."""
    names = list(paths)
    stats = {name: Path(name).stat() for name in names}

    def compute() -> str:
        checksums = {name: file_checksum(Path(name)) for name in stats}
        return digest([checksums[name] for name in names])

    if any(time.time() - stat.st_ctime < SETTLED_SECONDS for stat in stats.values()):
        return compute()
    marks = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats.values()]
    return str(workspace.remember(["audio", names, marks], compute))


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    if not path.is_file():
        raise file_error(path, None, "the audio file is missing. Put it back, or mend the link.")
    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except (soundfile.SoundFileError, OSError) as error:
        cause = (getattr(error, "error_string", "") or first_line(error)).rstrip(".")
        message = f"the audio is corrupt or not readable ({cause}). Replace it with WAV or FLAC."
        raise file_error(path, None, message) from None
