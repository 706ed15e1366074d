"""Lightning callbacks that follow the training loss, and stop a fit when dev stops improving."""

import copy
import math
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from probes.core.errors import ProbesError
from probes.core.messages import progress_bar

# Reading the loss waits for the device, so it is done only this often.
REPORT_EVERY = 50

Curve = dict[int, float]  # the training loss by step


class LossMonitor(Callback):
    """Shows progress, logs the running loss, and stops a fit whose loss is not finite."""

    def __init__(self) -> None:
        self.losses: dict[int, list[float]] = {}  # by step, for each probe
        self.sum: Any = 0.0
        self.steps = 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        """Open the progress bar."""
        self.bar = progress_bar(total=trainer.max_steps, desc="fit", leave=False)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        """Add up the losses, and report their mean every `REPORT_EVERY` steps."""
        self.sum = self.sum + outputs["losses"]
        self.steps += 1
        if self.steps == REPORT_EVERY:
            self._report(trainer)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Report the remaining steps, and close the progress bar."""
        if self.steps:
            self._report(trainer)
        self.bar.close()

    def _report(self, trainer: Trainer) -> None:
        losses = [total / self.steps for total in self.sum.tolist()]
        self.losses[trainer.global_step] = losses
        loss = sum(losses)
        require_finite(loss, f"The training loss by step {trainer.global_step}")
        self.bar.update(self.steps)
        _log(trainer, {"train/loss": loss})
        self.sum = 0.0
        self.steps = 0


class PlateauSchedule(Callback):
    """Hewitt and Manning's schedule.

    After each epoch without a better dev loss the rate is multiplied by `decay`. The fit stops
    after `patience` such epochs in a row, and keeps the best weights.
    """

    def __init__(self, patience: int, decay: float = 0.1) -> None:
        self.patience = patience
        self.decay = decay
        self.best = math.inf
        self.stale = 0  # epochs since the best one
        self.best_weights: dict[str, Any] = {}
        self.sum: Any = 0.0
        self.rows = 0

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        module: LightningModule,
        outputs: Any,
        batch: Any,
        index: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Add up the dev loss on the device, in float64 where the device has it."""
        self.sum += outputs if outputs.is_mps else outputs.double()
        self.rows += len(batch.mask)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Keep the weights if the dev loss is the best yet, and else lower the rate or stop."""
        loss = float(self.sum) / self.rows
        self.sum = 0.0
        self.rows = 0
        require_finite(loss, f"The dev loss at step {trainer.global_step}")
        _log(trainer, {"dev/epoch_loss": loss})
        if loss < self.best:
            self.best = loss
            self.stale = 0
            self.best_weights = copy.deepcopy(module.state_dict())
            return
        self.stale += 1
        trainer.should_stop = self.stale >= self.patience
        for group in trainer.optimizers[0].param_groups:
            group["lr"] *= self.decay

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Restore the weights of the best epoch."""
        if self.best_weights:
            module.load_state_dict(self.best_weights)


def _log(trainer: Trainer, values: dict[str, float]) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(values, trainer.global_step)


def require_finite(value: float, what: str) -> None:
    """Stop the fit with an error that names `what`, if its value is NaN or infinite."""
    if not math.isfinite(value):
        raise ProbesError(
            f"{what} is not finite, so no results were written. "
            "Lower recipe.learning_rate, or use precision=fp32."
        )
