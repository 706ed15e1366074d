"""A small scorecard during training, for transformers' Trainer and for Lightning's."""

import inspect
import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pytorch_lightning
import torch
import transformers
from pytorch_lightning.utilities.seed import isolate_rng

from probes.api.inputs import Place, as_path, as_settings, public
from probes.api.scorecard import as_overrides
from probes.core.errors import ProbesError, first_line
from probes.models.loaded import Loaded
from probes.pipeline.config import composing
from probes.pipeline.scorecard import Candidate, Scoring
from probes.report.runs import find_runs, same_except
from probes.report.scorecard import run_notes, write_scorecard
from probes.report.scorecard_rows import Row

log = logging.getLogger(__name__)

# Lightning comes in two packages, and each accepts only its own Callback.
_BASES: list[Any] = [transformers.TrainerCallback, pytorch_lightning.Callback]
if find_spec("lightning"):
    import lightning.pytorch

    _BASES.append(lightning.pytorch.Callback)


class ScorecardCallback(*_BASES):  # type: ignore[misc]
    """Score the model every few steps, and at the end, without changing how it trains.

    Give it to transformers' `Trainer` or to Lightning's, in `callbacks=`. The scores go to that
    trainer's logger, as `scorecard/uuas` and so on, and `out/index.html` has their curves. Only
    the main process scores, so the weights must not be sharded. Bad settings are refused when
    training starts; a later failure is a warning, and training goes on.

    Args:
        tokenizer: The model's tokenizer.
        every: The number of optimiser steps between scorecards.
        out: The folder for the page, the tables and the runs.
        size: `small`, `default` or `full`.
        model: The `transformers` model to score, if the trained module holds several.
        settings: As for `scorecard`.
        **keys: As for `scorecard`.

    Examples:
        >>> callback = probes.ScorecardCallback(tokenizer, every=500, out="card")
        >>> transformers.Trainer(model, args, train_dataset=data, callbacks=[callback]).train()
    """

    def __init__(
        self,
        tokenizer: Any,
        every: int = 500,
        out: Place = "scorecard",
        *,
        size: str = "small",
        model: Any = None,
        settings: Mapping[str, Any] | None = None,
        **keys: Any,
    ) -> None:
        if not callable(tokenizer):
            raise ProbesError("ScorecardCallback takes the model's tokenizer first. Pass it.")
        if not isinstance(every, int) or every < 1:
            raise ProbesError(f"every={every!r} is not a number of steps. Give 1 or more.")
        self.tokenizer = tokenizer
        self.every = every
        self.out = as_path(out, "out")
        self.size = size
        self.model = model
        self._overrides = as_overrides(as_settings(settings, keys))
        self._history: _History | None = None  # only in the main process, once training starts

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        """For transformers: check the settings."""
        sharded = bool(args.fsdp) or transformers.integrations.is_deepspeed_zero3_enabled()
        self._start(model, state.global_step, state.is_world_process_zero, sharded)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """For transformers: score and log."""
        # Not in on_train_end, by when the Trainer may have loaded an earlier step's weights.
        is_last = control.should_training_stop or state.global_step >= state.max_steps
        scores = self._scores_if_due(state.global_step, is_last)
        if scores:
            loss_is_due = control.should_log
            _calling_trainer().log(scores)
            control.should_log = loss_is_due  # logging anything resets it

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """For Lightning: check the settings."""
        strategy = trainer.strategy
        sharded = type(strategy).__name__ in ("FSDPStrategy", "ModelParallelStrategy")
        sharded |= getattr(strategy, "zero_stage_3", False)
        self._start(pl_module, trainer.global_step, trainer.is_global_zero, sharded)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        """For Lightning: score and log."""
        self._log_to_lightning(trainer, is_last=False)

    def on_train_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        """For Lightning: score the final weights. transformers calls this too, with its args."""
        if not isinstance(trainer, transformers.TrainingArguments):
            self._log_to_lightning(trainer, is_last=True)

    def _log_to_lightning(self, trainer: Any, is_last: bool) -> None:
        scores = self._scores_if_due(trainer.global_step, is_last)
        for logger in trainer.loggers if scores else ():
            logger.log_metrics(scores, step=trainer.global_step)
            logger.save()

    def _start(self, module: Any, step: int, is_main: bool, sharded: bool) -> None:
        if sharded:
            raise ProbesError(
                "ScorecardCallback runs on one process, and this model is sharded over several. "
                "Run `probes scorecard` on its saved checkpoints instead."
            )
        model = _language_model(module if self.model is None else self.model)
        if is_main:
            self._history = _History(model, self.tokenizer, step)
            self._history.start(self.out, self.size, self._overrides)

    def _scores_if_due(self, step: int, is_last: bool) -> dict[str, float]:
        history = self._history
        if history is None or step == history.step:  # gradients are still accumulating
            return {}
        # A module with several optimisers takes several steps in a batch.
        if is_last or step // self.every > history.step // self.every:
            return history.add(step)
        return {}


class _History:
    """The scorecards of one training run."""

    def __init__(self, model: Any, tokenizer: Any, step: int) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.step = step  # at which it was last scored, or training began
        self.rows: list[Row] = []
        self._said: set[str] = set()

    @public
    def start(self, out: Path, size: str, overrides: list[str]) -> None:
        """Check the settings, and set aside any later steps that `out` holds."""
        with self._unnoticed(), composing() as composer:
            self.scoring = Scoring(composer, out, size, overrides)
            self.scoring.check(composer, self._candidate(self.step))
            later = [folder for step, folder in self._stored().items() if step > self.step]
            if later:
                aside = Path(tempfile.mkdtemp(prefix=".earlier-", dir=out))
                for folder in later:
                    folder.rename(aside / folder.name)
                log.warning("%s held steps of an earlier run, which are now in %s.", out, aside)

    @public
    def add(self, step: int) -> dict[str, float]:
        """Score the model as it is now, rewrite the page, and return what is to be logged."""
        self.step = step
        with self._unnoticed():
            try:
                with composing() as composer:
                    row = self.scoring.score(composer, self._candidate(step))
                self.rows = [*(self.rows or self._resumed_rows(row, step)), row]
                report = write_scorecard(self.rows, self.scoring.folder, self.scoring.notes)
            except (ProbesError, OSError, torch.OutOfMemoryError) as error:
                log.warning("Step %d has no scorecard: %s", step, first_line(error))
                return {}
            for note in (*report.warnings, *self.scoring.notes, *run_notes([row])):
                log.warning("%s", note)
        return {
            f"scorecard/{name}": float(value)
            for name, value in row.record().items()
            if isinstance(value, int | float) and not name.endswith(("step", "_low", "_high"))
        }

    def _candidate(self, step: int) -> Candidate:
        # The recorded name lets `probes report` too put the runs in order of their steps.
        recorded_as = f"{self.scoring.folder.name}/step-{step}"
        loaded = Loaded.of(self.model, self.tokenizer)
        return Candidate.in_memory(f"step-{step}", loaded, recorded_as)

    def _stored(self) -> dict[int, Path]:
        """The folder of each step that has one, in order."""
        folders = self.scoring.folder_of("step-0").parent.glob("step-*")
        numbers = {folder: folder.name.removeprefix("step-") for folder in folders}
        return dict(sorted((int(n), folder) for folder, n in numbers.items() if n.isdecimal()))

    def _resumed_rows(self, latest: Row, latest_step: int) -> list[Row]:
        """The steps from before training was resumed, if they were scored as `latest` was."""
        rows = []
        for step, folder in self._stored().items():
            if step >= latest_step or not any(folder.glob("*/results.json")):
                continue
            runs, _ = find_runs(folder)
            fits = [run for run in runs if run.is_fit]
            pairs = next((run for run in runs if not run.is_fit), None)
            row = Row(folder.name, [*fits, *self.scoring.shared_runs], pairs, latest.phenomena)
            if fits and _protocol(row) == _protocol(latest):
                rows.append(row)
            else:
                log.warning("Earlier steps are left out if unfinished or scored otherwise.")
        return rows

    @contextmanager
    def _unnoticed(self) -> Iterator[None]:
        """Keep the random state, hide progress messages, and say each warning once."""
        handlers = logging.getLogger("probes").handlers
        for handler in handlers:
            handler.addFilter(self._is_news)
        try:
            with isolate_rng():
                yield
        finally:
            for handler in handlers:
                handler.removeFilter(self._is_news)

    def _is_news(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.levelno < logging.WARNING or message in self._said:
            return False
        self._said.add(message)
        return True


def _protocol(row: Row) -> tuple[Any, ...]:
    """What rows must share to be compared."""
    items = row.pairs["analysis.items"] if row.pairs else None
    return same_except(row.best[0], "model", "layer", "seed", "precision"), items


def _language_model(module: torch.nn.Module) -> Any:
    """The one transformers model in a module, which may be the module itself."""
    found = _outermost_models(module)
    if len(found) != 1:
        raise ProbesError(
            f"This {type(module).__name__} holds {len(found)} transformers models. "
            "Give ScorecardCallback the one to score, as model=."
        )
    return found[0]


def _outermost_models(module: torch.nn.Module) -> list[Any]:
    if isinstance(module, transformers.PreTrainedModel):
        return [module]
    found = [model for child in module.children() for model in _outermost_models(child)]
    return list(dict.fromkeys(found))


def _calling_trainer() -> Any:
    """transformers gives a callback no way to log, nor its Trainer, so find that on the stack."""
    frame = inspect.currentframe()
    while frame:
        caller = frame.f_locals.get("self")
        if isinstance(caller, transformers.Trainer):
            return caller
        frame = frame.f_back
    raise ProbesError("ScorecardCallback must be run by a Trainer. Pass it in callbacks=.")
