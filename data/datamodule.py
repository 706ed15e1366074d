"""The LightningDataModule: it scales stored vectors, places them on the device and batches them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from probes.core.hardware import Hardware
from probes.data.examples import Batch, Batching, DeviceCache, Examples
from probes.data.store.vectors import Vectors, input_scaling

DataMode = Literal["auto", "resident", "streaming"]

# The share of the device's free memory that resident vectors may take.
RESIDENT_SHARE = 0.4


class ActivationDataModule(LightningDataModule):
    """Serves the batches of one fit.

    It has no torch DataLoader: a batch is one gather on the device, which workers would only copy.
    Fits on the same vectors can pass one `device_cache`, so that they are scaled and placed once.
    """

    def __init__(
        self,
        train: Examples,
        dev: Examples,
        batching: Batching,
        scaling: str | Tensor,  # a kind, or the scaling itself
        hardware: Hardware,
        seed: int,
        mode: DataMode = "auto",
        device_cache: DeviceCache | None = None,
    ) -> None:
        super().__init__()
        self.hardware = hardware
        self.mode = mode
        self.device_cache = {} if device_cache is None else device_cache
        if "train" in self.device_cache:
            self.scaling = self.device_cache["train"].scaling
        elif isinstance(scaling, str):
            self.scaling = input_scaling(train.scaling_sample(), scaling)
        else:
            self.scaling = scaling
        # fp16 gradients underflow, so that precision is for extraction alone.
        self.dtype = torch.bfloat16 if hardware.precision == "bf16" else torch.float32
        self.train = self._place("train", train)
        self._dev = dev
        self.batching = batching
        self.random = np.random.default_rng(seed)
        # A separate generator, so that counting the batches does not change their order.
        groups = self.train.groups(batching, np.random.default_rng(seed))
        self.steps = len(groups)  # in an epoch
        self.mean_rows = self.train.loss_units(groups) / len(groups)  # in a batch

    @cached_property
    def dev(self) -> Examples:
        """The dev examples. They are placed on first use, since most recipes never need them."""
        return self._place("dev", self._dev)

    def _place(self, name: str, examples: Examples) -> Examples:
        """Scale a split's vectors, and keep them on the device if `mode` and its memory allow."""
        if name not in self.device_cache:
            device = self.hardware.device
            free = self.hardware.free_bytes()
            vectors = Vectors(examples.vectors.entries, device, self.dtype, self.scaling)
            fits = vectors.resident_bytes < RESIDENT_SHARE * free
            if self.mode == "resident" or (self.mode == "auto" and fits):
                vectors.make_resident()
            self.device_cache[name] = vectors
        return examples.with_vectors(self.device_cache[name])

    def train_dataloader(self) -> "_Batches":
        """Return the training batches, in a new seeded order at each epoch."""
        return _Batches(
            lambda: self.train.batches(self.train.groups(self.batching, self.random)), self.steps
        )

    def val_dataloader(self) -> "_Batches":
        """Return the dev batches, in a fixed order."""
        count = sum(1 for _ in self.dev.scoring_batches())
        return _Batches(lambda: self.dev.scoring_batches(), count)

    def release(self) -> None:
        """Free the vectors. The Trainer's reference cycles keep this object alive after a fit."""
        for name in ("train", "dev", "_dev", "device_cache"):
            vars(self).pop(name, None)

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        """Return the batch unchanged, because it was built on the device."""
        return batch


class _Batches:
    """An iterable of known length that calls `epoch` for new batches each time."""

    def __init__(self, epoch: Callable[[], Iterator[Batch]], count: int) -> None:
        self.epoch = epoch
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        yield from self.epoch()
