"""The LightningDataModule: activations and gold, scaled, placed on the device and batched."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from probes.core.hardware import Hardware
from probes.data.examples import Batch, Batching, Examples, Shelf
from probes.data.store.vectors import Vectors, input_scaling

DataMode = Literal["auto", "resident", "streaming"]

# The share of the device's free memory that resident vectors may take.
RESIDENT_SHARE = 0.4


class ActivationDataModule(LightningDataModule):
    """A torch DataLoader would add nothing: a batch is one gather, and workers would copy it."""

    def __init__(
        self,
        train: Examples,
        dev: Examples,
        batching: Batching,
        scaling: str | Tensor,  # a kind, or the scaling itself
        hardware: Hardware,
        seed: int,
        mode: DataMode = "auto",
        shelf: Shelf | None = None,
    ) -> None:
        super().__init__()
        self.hardware, self.mode, self.shelf = hardware, mode, {} if shelf is None else shelf
        if "train" in self.shelf:
            self.scaling = self.shelf["train"].scaling
        elif isinstance(scaling, str):
            self.scaling = input_scaling(train.scaling_sample(), scaling)
        else:
            self.scaling = scaling
        # fp16 gradients underflow, so that precision is for extraction alone.
        self.dtype = torch.bfloat16 if hardware.precision == "bf16" else torch.float32
        self.train, self._dev = self._place("train", train), dev
        self.batching, self.random = batching, np.random.default_rng(seed)
        groups = self.train.groups(batching, np.random.default_rng(seed))
        self.steps, self.mean_rows = len(groups), self.train.loss_units(groups) / len(groups)

    @cached_property
    def dev(self) -> Examples:
        """Placed only for a recipe that follows the dev loss."""
        return self._place("dev", self._dev)

    def _place(self, name: str, examples: Examples) -> Examples:
        if name not in self.shelf:
            device, free = self.hardware.device, self.hardware.free_bytes()
            vectors = Vectors(examples.vectors.entries, device, self.dtype, self.scaling)
            fits = vectors.resident_bytes < RESIDENT_SHARE * free
            if self.mode == "resident" or (self.mode == "auto" and fits):
                vectors.make_resident()
            self.shelf[name] = vectors
        return examples.with_vectors(self.shelf[name])

    def train_dataloader(self) -> "_Batches":
        """Batches in a new seeded order at each epoch."""
        return _Batches(
            lambda: self.train.batches(self.train.groups(self.batching, self.random)), self.steps
        )

    def val_dataloader(self) -> "_Batches":
        count = sum(1 for _ in self.dev.scoring_batches())
        return _Batches(lambda: self.dev.scoring_batches(), count)

    def release(self) -> None:
        """Let go of the vectors: the Trainer's reference cycles keep this object after a fit."""
        for name in ("train", "dev", "_dev", "shelf"):
            vars(self).pop(name, None)

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        return batch  # it was built there


class _Batches:
    def __init__(self, epoch: Callable[[], Iterator[Batch]], count: int) -> None:
        self.epoch, self.count = epoch, count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Batch]:
        yield from self.epoch()
