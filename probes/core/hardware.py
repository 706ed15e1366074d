"""The device and the precision of matrix products."""

from dataclasses import dataclass
from typing import Literal, Self

import psutil
import torch

from probes.core.errors import ProbesError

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
        if self.device.type == "cuda":
            return torch.cuda.mem_get_info(self.device)[0]
        return int(psutil.virtual_memory().available)


def _device(name: str) -> torch.device:
    present = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        present.append("mps")
    if name == "auto":
        return torch.device(present[min(1, len(present) - 1)])
    indexed = "cuda:0" if name == "cuda" else name
    if indexed not in present:
        raise ProbesError(
            f"device={name} is not available here. Choose from: auto, {', '.join(present)}."
        )
    return torch.device(indexed)


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16", False))
    return False
