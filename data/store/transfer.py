"""Convert vectors to the store's format and copy them to the host, without stalling a GPU."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

_PLAIN_RANGE = (2.0**-6, 2.0**15)  # row maxima that float16 holds at full precision


def packed(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Convert vectors (words, width) to float16 rows and a power-of-two scale each, (words,).

    A scale is not finite if its row is not, so checking the scales checks the vectors.
    """
    vectors = vectors.detach().float()
    largest = vectors.abs().amax(1)
    low, high = _PLAIN_RANGE
    needs_no_scale = (largest == 0) | ((largest >= low) & (largest < high))
    # Bring the row's largest value near 2^8, well inside float16's range.
    exponents = (largest.log2().floor() - 8).clamp_min(-120)
    scales = exponents.exp2().masked_fill(needs_no_scale, 1)
    return (vectors / scales[:, None]).half(), scales


class Download:
    """Packs a batch's layers on their device, and starts to copy them to the host.

    On a GPU the copy has its own stream, so it overlaps with the next batch.
    """

    def __init__(self, layers: Mapping[int, Tensor]) -> None:
        self.layers = list(layers)
        self._event = None
        device = next(iter(layers.values())).device
        parts = [packed(vectors) for vectors in layers.values()]
        # A large model's layers may lie on several devices.
        tensors = [
            torch.stack([values.to(device) for values, _ in parts]),
            torch.stack([scales.to(device) for _, scales in parts]),
        ]
        if device.type != "cuda":
            self._tensors = [tensor.cpu() for tensor in tensors]
            return
        stream = _copy_stream(device)
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.stream(stream):
            self._tensors = [tensor.to("cpu", non_blocking=True) for tensor in tensors]  # pinned
        for tensor in tensors:
            tensor.record_stream(stream)  # or the next batch could be given its memory
        self._event = stream.record_event()

    def wait(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """Wait for the copy, and return each layer's float16 rows and scales."""
        if self._event is not None:
            self._event.synchronize()
        values, scales = (tensor.numpy() for tensor in self._tensors)
        return {layer: (values[i], scales[i]) for i, layer in enumerate(self.layers)}


@cache
def _copy_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)
