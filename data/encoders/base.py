"""What the activation store asks of any source of vectors."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from torch import Tensor

from probes.core.errors import ProbesError
from probes.core.hardware import Hardware
from probes.core.parts import Natural, Part
from probes.core.workspace import Workspace
from probes.data.sentence import Split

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

    @abstractmethod
    def weights(self) -> dict[str, Any]:
        """Names the model itself. A saved probe is valid only while this stays the same."""

    def settings(self) -> dict[str, Any]:
        """All else, apart from the input, that changes the vectors."""
        return {}

    def fingerprint(self, split: Split) -> str:
        """Names the exact input, and refuses input that this encoder cannot read."""
        return split.text_digest

    @abstractmethod
    def shape(self) -> Shape: ...

    @abstractmethod
    def encode(self, split: Split, layers: Sequence[int], counts: Counter[str]) -> Iterator[Chunk]:
        """Every sentence once, in any order. Whatever is substituted is added to `counts`."""

    def parameters(self) -> int | None:
        """The size of the whole model, if it is known."""
        return None

    def rounding(self, layers: Sequence[int]) -> Rounding | None:
        """None unless a reduced precision could change these layers."""
        return None

    def notes(self) -> list[str]:
        """What a reader of the scores should know about these vectors."""
        return []

    def randomised(self, seed: int) -> "Encoder":
        """The same architecture with seeded random weights."""
        raise ProbesError(f"{self.name} has no weights to randomise. Choose another control.")

    def release(self) -> None:  # noqa: B027
        """Free the loaded model."""


class Model(Part):
    group = "model"
    package = "probes.data.encoders"
    reads_text: ClassVar[bool] = True  # whether it can encode sentences that are in no corpus

    default_layer: Natural | None = None  # None means the middle one
    pooling: Pooling = "mean"

    @abstractmethod
    def encoder(self, workspace: Workspace, hardware: Hardware) -> Encoder: ...

    def hears(self, workspace: Workspace) -> bool:
        """Whether it reads audio, and so can give vectors for phones."""
        return False

    def pinned(self, weights: dict[str, Any]) -> "Model":
        """These settings, made to find the `Encoder.weights` that a probe was trained on."""
        return self
