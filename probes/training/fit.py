"""From stored activations to a trained probe that reads raw activations."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch
from lightning_fabric.plugins.environments import LightningEnvironment
from pytorch_lightning import Callback, Trainer

from probes.callbacks.fitting import Listener, LossMonitor, PlateauSchedule, require_finite
from probes.core.hardware import Hardware
from probes.data.datamodule import ActivationDataModule
from probes.data.examples import Examples
from probes.data.vectors import Vectors
from probes.methods.base import Probe
from probes.training.module import ProbeModule
from probes.training.recipe import Recipe
from probes.training.scaling import input_scaling

DataMode = Literal["auto", "resident", "streaming"]

# The share of the device's free memory that resident vectors may take.
RESIDENT_SHARE = 0.4


def fit(
    probe: Probe,
    train: Examples,
    dev: Examples,
    recipe: Recipe,
    hardware: Hardware,
    seed: int,
    data_mode: DataMode = "auto",
    listener: Listener = lambda _: None,
) -> None:
    """Train `probe` in place, and leave it on the CPU."""
    scaling = input_scaling(train.scaling_sample(), recipe.scaling)
    # fp16 gradients underflow, so that precision is for extraction alone.
    dtype = torch.bfloat16 if hardware.precision == "bf16" else torch.float32
    train, dev = (
        each.with_vectors(Vectors(each.vectors.entries, hardware.device, dtype, scaling))
        for each in (train, dev)
    )
    fits = train.vectors.resident_bytes < RESIDENT_SHARE * hardware.free_bytes()
    if data_mode == "resident" or (data_mode == "auto" and fits):
        train.vectors.make_resident()
    _initialise(probe, recipe, seed)
    probe.to(hardware.device).prepare(train, seed)
    data = ActivationDataModule(train, dev, recipe.batching, seed)
    steps = recipe.total_steps(len(data.epochs))
    callbacks: list[Callback] = [LossMonitor(steps, listener)]
    if recipe.follows_dev:
        decay = 0.1 if recipe.schedule == "plateau" else 1
        callbacks.append(PlateauSchedule(recipe.patience, listener, decay))
    with _quiet_lightning():
        trainer = _trainer(hardware.device, steps, recipe.follows_dev, callbacks)
        trainer.fit(
            ProbeModule(probe, recipe, steps, data.epochs.mean_rows, dtype), datamodule=data
        )
    probe.to(hardware.device).eval().finish(train)
    probe.cpu()
    if scaling is not None:
        probe.fold(scaling)
    for name, values in probe.state_dict().items():
        require_finite(float(values.sum()), f"The probe's {name}")


@torch.no_grad()
def _initialise(probe: Probe, recipe: Recipe, seed: int) -> None:
    generator = torch.Generator().manual_seed(seed)
    for projection in probe.projections():
        # The scaled bound starts squared norms near 0.1 on unit-variance input, at any size.
        bound = 0.05 if recipe.start == "uniform" else (0.3 / projection.weight.numel()) ** 0.5
        projection.weight.uniform_(-bound, bound, generator=generator)


def _trainer(
    device: torch.device, steps: int, validate: bool, callbacks: list[Callback]
) -> Trainer:
    return Trainer(
        accelerator=device.type,
        devices=[device.index] if device.type == "cuda" else 1,
        # A fit is one process, even inside a Slurm job that Lightning would otherwise take over.
        plugins=[LightningEnvironment()],
        max_steps=steps,
        max_epochs=-1,
        limit_val_batches=None if validate else 0,
        num_sanity_val_steps=0,
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hide Lightning's tips, and undo its turning Ctrl-C and SIGTERM into plain exits."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    interrupt_handler = signal.getsignal(signal.SIGINT)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        try:
            yield
        except SystemExit as stop:
            signal.signal(signal.SIGINT, interrupt_handler)
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise KeyboardInterrupt from None
            raise SystemExit(stop.code or 128 + signal.SIGTERM) from None
