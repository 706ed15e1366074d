"""Tensors that are kept in the cache. Losing them costs only time."""

import contextlib
from pathlib import Path

import safetensors.torch
import torch
import xxhash
from safetensors import SafetensorError
from torch import Tensor

from probes.core.files import write_atomically


def read_memo(path: Path) -> dict[str, Tensor] | None:
    """None if the file is missing or damaged."""
    with contextlib.suppress(OSError, SafetensorError, KeyError):
        found = safetensors.torch.load(path.read_bytes())
        if found.pop("checksum").equal(_checksum(found)):
            return found
    return None


def write_memo(path: Path, tensors: dict[str, Tensor]) -> None:
    """Keep contiguous tensors with their checksum, if the disk allows."""
    with contextlib.suppress(OSError):
        write_atomically(path, safetensors.torch.save(tensors | {"checksum": _checksum(tensors)}))


def _checksum(tensors: dict[str, Tensor]) -> Tensor:
    content = b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors))
    return torch.tensor(list(xxhash.xxh3_128_digest(content)))
