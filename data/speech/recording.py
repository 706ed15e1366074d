"""A stretch of audio whose units, words or phones, have times."""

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
    clip: Span = (0.0, 0.0)  # all that a model hears
    channel: int | None = None  # None for mono, and for the mean of several

    @property
    def heard(self) -> tuple[float, ...]:
        """The clip and any one channel; without one, stored vectors keep their keys."""
        return self.clip if self.channel is None else (*self.clip, self.channel)

    def content(self) -> object:
        # Zero-argument super() does not work in a dataclass with slots.
        return [Sentence.content(self), self.times, self.phones, self.phone_times, self.heard]

    @property
    def is_phones(self) -> bool:
        return self.forms == self.phones and self.times == self.phone_times

    def as_phones(self) -> Self:
        """The same audio with phones as its units, and so with no annotation of words."""
        return replace(self, forms=self.phones, times=self.phone_times, **_NO_WORD_ANNOTATION)


_NO_WORD_ANNOTATION: dict[str, Any] = dict.fromkeys(
    ("heads", "relations", "lemmas", "upos", "xpos", "features", "misc"), ()
)
