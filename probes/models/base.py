"""What the activation store asks of any source of vectors."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from probes.core.errors import ProbesError
from probes.core.hardware import Hardware
from probes.core.parts import Natural, Part
from probes.core.workspace import Workspace
from probes.data.sentence import Split

if TYPE_CHECKING:
    from probes.models.loaded import Loaded


Pooling = Literal["mean", "first", "last"]


@dataclass(frozen=True)
class Shape:
    width: int
    last_layer: int  # layers run from 0 to this


@dataclass(frozen=True)
class Chunk:
    """Vectors for some whole sentences: for each layer, their words in order, (words, width)."""

    sentences: Sequence[int]
    layers: dict[int, Tensor]


@dataclass(frozen=True)
class Rounding:
    """What a reduced precision does to a model's vectors."""

    precision: str
    error: float | None  # relative to fp32, at the worst layer; None if fp32 does not fit in memory
    saved_as: str  # the precision of the checkpoint itself


class Encoder(ABC):
    """Gives one vector for each word. Only `encode` and `rounding` may load a model."""

    name: str
    # True if a sentence's vectors depend only on the `fingerprint` of that sentence alone. The
    # store then serves it from any split that has it, and asks `count` for the counts.
    separable: ClassVar[bool] = False

    @abstractmethod
    def weights(self) -> dict[str, Any]:
        """Names the model itself. A saved probe is valid only while this stays the same."""

    def holds(self, weights: Mapping[str, Any], settings: Mapping[str, Any]) -> bool:
        """Whether it is the model that a probe knows by other `weights`, and by these settings."""
        return False

    def settings(self) -> dict[str, Any]:
        """All else, apart from the input, that changes the vectors."""
        return {}

    def fingerprint(self, split: Split) -> str:
        """Names the exact input, and refuses input that this encoder cannot read."""
        return split.text_digest

    @abstractmethod
    def shape(self) -> Shape: ...

    def check(self, layers: Sequence[int]) -> None:  # noqa: B027
        """Refuse any of these layers, all within `shape`, that cannot be read."""

    @abstractmethod
    def encode(self, split: Split, layers: Sequence[int], counts: Counter[str]) -> Iterator[Chunk]:
        """Every sentence once, in any order. Whatever is substituted is added to `counts`."""

    def count(self, split: Split) -> Counter[str]:
        """What `encode` would add to its counts, found without running the model."""
        return Counter()

    def parameters(self) -> int | None:
        """The size of the whole model, if it is known."""
        return None

    def rounding(self, layers: Sequence[int]) -> Rounding | None:
        """None unless a reduced precision could change these layers."""
        return None

    def notes(self) -> list[str]:
        """What a reader of the scores should know about these vectors."""
        return []

    def under_earlier_key(self) -> "Encoder | None":
        """Itself with the `settings` that earlier versions stored its vectors under, if others."""
        return None

    def randomised(self, seed: int) -> "Encoder":
        """The same architecture with seeded random weights."""
        raise ProbesError(f"{self.name} has no weights to randomise. Choose another control.")

    def release(self) -> None:  # noqa: B027
        """Free the loaded model."""


class Model(Part):
    group = "model"
    reads_text: ClassVar[bool] = True  # whether it can encode sentences that are in no corpus

    default_layer: Natural | None = None  # None means the middle one
    pooling: Pooling = "mean"
    _loaded: Any = None

    @property
    def loaded(self) -> "Loaded | None":
        """The caller's own model, if these settings stand for one in memory."""
        return self._loaded

    def using(self, loaded: "Loaded") -> "Model":
        raise ProbesError(f"model={self.label} is no transformers model, so none can stand for it.")

    @abstractmethod
    def encoder(self, workspace: Workspace, hardware: Hardware) -> Encoder: ...

    def hears(self, workspace: Workspace) -> bool:
        """Whether it reads audio, and so can give vectors for phones."""
        return False

    def pinned(self, weights: dict[str, Any]) -> "Model":
        """These settings, made to find the `Encoder.weights` that a probe was trained on."""
        return self


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy to a GPU from ordinary memory would wait for all the work before it."""
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def pooler(
    starts: Tensor, ends: Tensor, pooling: str, device: torch.device
) -> Callable[[Tensor], Tensor]:
    """`pool` for many layers. The rows are worked out on the host, and sent once."""
    if pooling != "mean":
        chosen = upload(starts if pooling == "first" else ends - 1, device)
        return lambda states: states[chosen.to(states.device)].float()
    sizes = (ends - starts).numpy()
    firsts = sizes.cumsum() - sizes
    places = (starts.numpy() - firsts).repeat(sizes) + np.arange(sizes.sum())
    rows, offsets = (upload(torch.from_numpy(each), device) for each in (places, firsts))
    return lambda states: embedding_bag(
        rows.to(states.device), states.float(), offsets.to(states.device), mode="mean"
    )


def pool(states: Tensor, starts: Tensor, ends: Tensor, pooling: str) -> Tensor:
    """One fp32 vector for each half-open span of rows, (tokens, width) -> (spans, width)."""
    return pooler(starts.cpu(), ends.cpu(), pooling, states.device)(states)


@dataclass(frozen=True)
class Window:
    """Read positions `start:end`, and keep `keep_start:keep_end` of them."""

    start: int
    end: int
    keep_start: int
    keep_end: int


def windows(length: int, size: int) -> Iterator[Window]:
    """Half-overlapping windows. Each position is kept from the one in which it is most central."""
    starts = [*range(0, length - size, max(1, size // 2)), max(0, length - size)]
    kept = 0
    for start, following in zip(starts, [*starts[1:], None], strict=True):
        keep_end = length if following is None else (start + following + size) // 2
        yield Window(start, min(length, start + size), kept, keep_end)
        kept = keep_end
