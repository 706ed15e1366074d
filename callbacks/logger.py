"""Weights & Biases, as Lightning's logger. A failure there never costs a run."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wandb
from pytorch_lightning.loggers import WandbLogger

from probes.core.errors import first_line
from probes.runs.results import Results
from probes.runs.tracking import Tracking, server

log = logging.getLogger(__name__)

START_SECONDS = 30


class RunLogger(WandbLogger):
    """A W&B run of its own, even beside one of the caller's. It goes quiet at its first failure."""

    def __init__(
        self, tracking: Tracking, mode: Any, folder: Path, config: dict[str, Any], job: str
    ) -> None:
        super().__init__(save_dir=folder)
        self.folder, self.failed = folder, False
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        options: dict[str, Any] = tracking.model_dump(exclude={"mode"}) | {
            "name": "{probe} {model} layer {layer} rank {rank} seed {seed}".format(**config),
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
                self._experiment = wandb.init(mode=mode, **options)
            except wandb.Error as error:
                if mode == "offline":
                    raise
                log.warning("W&B cannot be reached (%s); logging offline.", first_line(error))
                self._experiment = wandb.init(mode="offline", **options)

    @property
    def experiment(self) -> Any:
        return self._experiment  # Lightning's own would start a run where ours has failed to

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        if not self.failed:
            with self._guarded():
                self.experiment.log({**metrics, **({} if step is None else {"step": step})})

    def log_results(self, results: Results) -> None:
        images = [self.folder / name for name in results.files if name.endswith(".png")]
        seconds = {f"seconds/{name}": value for name, value in results.seconds.items()}
        axes = {key: results.run[key] for key in ("layer", "rank")}  # for the dashboard
        with self._guarded(), _without_pandas():
            figures = {f"figures/{image.stem}": wandb.Image(str(image)) for image in images}
            self.log_metrics(results.metrics | axes | seconds | figures)

    def finish(self, succeeded: bool) -> None:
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


@contextmanager
def _without_pandas() -> Iterator[None]:
    """W&B would import pandas, which takes a second, to ask whether each image is a DataFrame."""
    util: Any = sys.modules["wandb.util"]
    before = getattr(util, "pd_available", False)
    util.pd_available = False  # it then goes by the name of the type
    try:
        yield
    finally:
        util.pd_available = before
