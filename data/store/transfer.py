"""Vectors on their way from the device to the store, without making the device wait."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

_PLAIN_RANGE = (2.0**-6, 2.0**15)  # row maxima that float16 holds at full precision


def packed(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """(words, width) -> float16 rows, and scales that are finite only if their rows are."""
    vectors = vectors.detach().float()
    largest = vectors.abs().amax(1)
    plain = (largest == 0) | ((largest >= _PLAIN_RANGE[0]) & (largest < _PLAIN_RANGE[1]))
    scales = (largest.log2().floor() - 8).clamp_min(-120).exp2().masked_fill(plain, 1)
    return (vectors / scales[:, None]).half(), scales


class Download:
    """Packs each layer where it lies. From a GPU, the copy runs beside the next batch."""

    def __init__(self, layers: Mapping[int, Tensor]) -> None:
        self.layers, self._event = list(layers), None
        device = next(iter(layers.values())).device
        parts = [packed(vectors) for vectors in layers.values()]
        tensors = [torch.stack([part[i].to(device) for part in parts]) for i in (0, 1)]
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
        """Each layer's rows and scales. This is a batch's one wait for the device."""
        if self._event is not None:
            self._event.synchronize()
        values, scales = (tensor.numpy() for tensor in self._tensors)
        return {layer: (values[i], scales[i]) for i, layer in enumerate(self.layers)}


@cache
def _copy_stream(device: torch.device) -> Any:
    return torch.cuda.Stream(device)
