"""A segment of audio with the times of its words or phones."""

from dataclasses import dataclass, replace
from typing import Any, Self

from probes.data.sentence import Sentence

Span = tuple[float, float]  # seconds from the start of the audio file


@dataclass(frozen=True, slots=True)
class Recording(Sentence):
    """What one speaker says in one audio file, or in one sentence or passage of a long one."""

    times: tuple[Span, ...] = ()  # of each form
    phones: tuple[str, ...] = ()
    phone_times: tuple[Span, ...] = ()
    phone_lines: tuple[int, ...] = ()  # where each phone is in `source`
    speaker: str = ""  # empty if unknown
    audio: str = ""
    clip: Span = (0.0, 0.0)  # the part of the file that the model is given
    channel: int | None = None  # None for mono, and for the mean of several

    @property
    def heard(self) -> tuple[float, ...]:
        """What the model hears: the clip's start and end, and the channel if one is chosen.

        No channel is listed for mixed audio, so that the keys of stored vectors stay valid.
        """
        return self.clip if self.channel is None else (*self.clip, self.channel)

    def content(self) -> object:
        """Return all that a score can depend on, as JSON, including the times."""
        # Zero-argument super() does not work in a dataclass with slots.
        return [Sentence.content(self), self.times, self.phones, self.phone_times, self.heard]

    @property
    def is_phones(self) -> bool:
        """Whether the units are phones, and not words."""
        return self.forms == self.phones and self.times == self.phone_times

    def as_phones(self) -> Self:
        """Return a copy whose units are the phones, without the annotation of the words."""
        return replace(self, forms=self.phones, times=self.phone_times, **_NO_WORD_ANNOTATION)


_NO_WORD_ANNOTATION: dict[str, Any] = dict.fromkeys(
    ("heads", "relations", "lemmas", "upos", "xpos", "features", "misc"), ()
)
