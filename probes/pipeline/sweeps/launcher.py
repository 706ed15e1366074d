"""Sending a sweep's jobs through whichever launcher Hydra is configured with."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
from hydra._internal.callbacks import Callbacks
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import env_override
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from probes.core.errors import first_line
from probes.core.messages import showing_messages
from probes.pipeline.config import escaped, literal
from probes.pipeline.sweeps.jobs import Job

log = logging.getLogger(__name__)


class HydraLauncher:
    def __init__(self, config: DictConfig, folder: Path, sweep: str) -> None:
        self.config, self.folder, self.sweep = config, folder, sweep
        settings = config.hydra.launcher
        kind = settings._target_.rpartition(".")[2]
        process = psutil.Process()
        cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count()
        cores = cores or 1
        self.shares_cores = kind in ("JoblibLauncher", "LocalLauncher")
        self.threads: int | None = None  # None leaves torch's own choice
        self.at_once: int | None = None
        self.running: AbstractContextManager[None] = nullcontext()  # to enter before launching
        if kind == "JoblibLauncher":
            workers = settings.n_jobs if settings.n_jobs > 0 else cores + 1 + settings.n_jobs
            self.threads = max(1, cores // max(1, workers))
        elif kind in ("LocalLauncher", "SlurmLauncher"):
            self.threads = settings.cpus_per_task or 1
            if kind == "LocalLauncher":  # it starts every job that it is given at once
                self.at_once = max(1, cores // self.threads)
        elif kind == "RayLauncher":
            self.threads = max(1, int(settings.ray.remote.get("num_cpus", 1)))
            options: Any = OmegaConf.to_container(settings.ray.init, resolve=True)
            if not (options.get("address") or os.environ.get("RAY_ADDRESS")):
                self.running = local_ray(options)

    def launch(self, jobs: Sequence[Job]) -> list[str | None]:
        size = self.at_once or len(jobs)
        waves = (jobs[start : start + size] for start in range(0, len(jobs), size))
        return [problem for wave in waves for problem in self._launch_surviving(wave)]

    def _launch_surviving(self, jobs: Sequence[Job]) -> list[str | None]:
        try:
            return self._launch(jobs)
        except Exception as error:  # a worker died, and each launcher has its own error for that
            problem = f"Its worker stopped ({first_line(error)}). Run the sweep again."
        # Here a dead worker takes the whole pool with it, so the rest are tried one by one.
        retry = self.shares_cores and len(jobs) > 1
        return [
            None if job.is_finished() else self._launch_surviving([job])[0] if retry else problem
            for job in jobs
        ]

    def _launch(self, jobs: Sequence[Job]) -> list[str | None]:
        config = self.config
        place = f"hydra.sweep.dir={literal(str(self.folder))}"
        OmegaConf.update(config, "hydra.sweep.dir", escaped(str(self.folder)))
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(GlobalHydra.instance().config_loader(), Callbacks(config)),
            task_function=partial(_work, list(jobs), self.sweep, self.threads),
            config=config,
        )
        overrides = [[f"+job={index}", place] for index in range(len(jobs))]
        return [done.return_value for done in launcher.launch(overrides, initial_job_idx=0)]


def _work(jobs: list[Job], sweep: str, threads: int | None, config: DictConfig) -> str | None:
    if threads:
        torch.set_num_threads(threads)
    job = jobs[config.job]
    with showing_messages():
        if problem := job.attempt(sweep):
            log.warning("%s failed: %s", job.title, problem)
    return problem


@contextmanager
def local_ray(options: dict[str, Any]) -> Iterator[None]:
    """Even with usage statistics off, Ray asks cloud metadata servers where it is running.

    It does not if its home folder holds a cluster file, so it is started in a home of its own,
    and workers get the real one back.
    """
    with tempfile.TemporaryDirectory(prefix="probes-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        runtime = dict(options.get("runtime_env") or {})
        runtime["env_vars"] = {"HOME": str(Path.home()), **runtime.get("env_vars", {})}
        environment = {
            "PYTHONUSERBASE": site.getuserbase(),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),  # otherwise it is a file in the home folder
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # means loopback, on every platform
        }
        with env_override(environment):
            import ray

            with env_override({"HOME": home}):
                ray.init(**options | {"address": "local", "runtime_env": runtime})
            try:
                yield
            finally:
                ray.shutdown()
