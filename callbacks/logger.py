"""Weights & Biases, as Lightning's logger. A failure there never costs a run."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wandb
from pytorch_lightning.loggers import Logger

from probes.core.errors import first_line
from probes.runs.results import NO_PROBE, Results
from probes.runs.tracking import Tracking, server

log = logging.getLogger(__name__)

START_SECONDS = 30


class RunLogger(Logger):
    """A W&B run of its own, even beside one of the caller's. After a failure it logs no more."""

    def __init__(
        self, tracking: Tracking, mode: Any, folder: Path, config: dict[str, Any], job: str
    ) -> None:
        super().__init__()
        self.folder = folder
        self.failed = False
        self.experiment: Any = None  # W&B's run, if it could be started
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        options: dict[str, Any] = tracking.model_dump(exclude={"mode"}) | {
            "name": _run_name(config),
            "dir": str(folder),
            "config": config,
            "job_type": job,
            "reinit": "create_new",
        }
        with self._guarded():
            options["settings"] = wandb.Settings(
                base_url=server(),
                silent=True,
                console="off",
                init_timeout=START_SECONDS,
                disable_git=True,
                x_disable_stats=True,
                x_disable_meta=True,
                x_save_requirements=False,
            )
            try:
                self.experiment = wandb.init(mode=mode, **options)
            except wandb.Error as error:
                if mode == "offline":
                    raise
                log.warning("W&B cannot be reached (%s); logging offline.", first_line(error))
                self.experiment = wandb.init(mode="offline", **options)

    @property
    def name(self) -> str:
        """The logger's name, which Lightning asks for."""
        return "wandb"

    @property
    def version(self) -> str | None:
        """The id of W&B's run."""
        return self.experiment.id if self.experiment else None

    def log_hyperparams(self, params: Any, *args: Any, **named: Any) -> None:
        """Nothing more is logged: the run was started with its whole config."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log values during or after the fit."""
        if not self.failed:
            with self._guarded():
                self.experiment.log({**metrics, **({} if step is None else {"step": step})})

    def log_results(self, results: Results) -> None:
        """Log the final scores, the timings and the figures."""
        images = [self.folder / name for name in results.files if name.endswith(".png")]
        seconds = {f"seconds/{name}": value for name, value in results.seconds.items()}
        axes = {key: results.run[key] for key in ("layer", "rank")}  # for the dashboard
        with self._guarded():
            figures = {f"figures/{image.stem}": wandb.Image(str(image)) for image in images}
            self.log_metrics(results.metrics | axes | seconds | figures)

    def finish(self, succeeded: bool) -> None:
        """End W&B's run."""
        if self.experiment is not None:
            with self._guarded():
                self.experiment.finish(exit_code=0 if succeeded else 1)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.failed:
                log.warning("W&B failed (%s). The run folder is unaffected.", first_line(error))
            self.failed = True


def _run_name(config: Mapping[str, Any]) -> str:
    if config["probe"] == NO_PROBE["probe"]:
        return "{analysis} {model}".format(**config)
    return "{probe} {model} layer {layer} rank {rank} seed {seed}".format(**config)
