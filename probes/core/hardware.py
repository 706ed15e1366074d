"""The device and the precision of matrix products."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Literal, Self

import torch

from probes.core.errors import ProbesError, first_line
from probes.core.files import readable_size
from probes.core.memory import free_memory

Precision = Literal["auto", "fp32", "bf16", "fp16"]
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> Self:
        """The best device, and bf16 only where the hardware multiplies it natively.

        `Setup.hardware` goes on to check that the model at hand can bear it.
        """
        chosen = _device(device)
        if precision == "auto":
            precision = "bf16" if _has_native_bf16(chosen) else "fp32"
        return cls(chosen, precision)

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    def free_bytes(self) -> int:
        """The memory that this process may still take on the device."""
        if self.device.type == "cuda":
            return torch.cuda.mem_get_info(self.device)[0]
        return free_memory()

    def describe(self) -> str:
        """The device, for people."""
        if self.device.type == "cuda":
            card = torch.cuda.get_device_properties(self.device)
            return f"{self.device} ({card.name}, {readable_size(card.total_memory)})"
        threads = torch.get_num_threads()
        return (
            f"cpu ({threads} thread{'s' * (threads > 1)})" if self.device.type == "cpu" else "mps"
        )


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's CPU generator, and restore it afterwards.

    `torch.manual_seed` would also reseed every GPU, whose generators belong to the caller.
    """
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def present_devices() -> list[str]:
    """All that torch sees. It may not be able to use them."""
    found = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    return [*found, "mps"] if torch.backends.mps.is_available() else found


def _device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    present = present_devices()
    indexed = {"auto": present[min(1, len(present) - 1)], "cuda": "cuda:0"}.get(name, name)
    if indexed not in present:
        build = " This torch was built without CUDA." if name[:4] == "cuda" else ""
        raise ProbesError(
            f"device={name} is not available here. Choose from: auto, {', '.join(present)}."
            + ("" if torch.version.cuda else build)
        )
    if indexed != "cpu":
        _require_usable(indexed)
    return torch.device(indexed)


@cache
def _require_usable(name: str) -> None:
    """Torch counts GPUs without starting them, so an old driver or a full card shows only now."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(8, 8, device=name)
            (ones @ ones).sum().item()
    except Exception as error:  # torch's errors here include AssertionError and one of its own
        raise ProbesError(
            f"torch sees {name} but cannot use it ({first_line(error)}). Check with nvidia-smi "
            f"that the card is free and that its driver suits torch {torch.__version__}, "
            "or add device=cpu."
        ) from None


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))
    return False
