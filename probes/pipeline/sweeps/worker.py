"""What a launcher calls for each job, in whichever process it runs."""

import itertools
import logging
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import torch
from filelock import BaseFileLock, FileLock, Timeout
from omegaconf import DictConfig

from probes.core.messages import showing_messages
from probes.pipeline.sweeps.jobs import Job

log = logging.getLogger(__name__)

ANY_GPU = ("auto", "cuda")
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


@dataclass
class Worker:
    """The function that a launcher calls. It holds all the jobs, and runs one by its number."""

    jobs: list[Job]
    sweep: str
    threads: int | None
    seats: Path | None = None  # lock files by which one machine's workers take a GPU each
    environment: dict[str, str | None] = field(default_factory=dict)  # None unsets

    def __call__(self, config: DictConfig) -> str | None:
        """Run the job whose number is `config.job`."""
        return self.run(self.jobs[config.job])

    def run(self, job: Job) -> str | None:
        """Set up this process and run one job. Returns an error message if the job failed."""
        for name, value in self.environment.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
        if self.threads:
            torch.set_num_threads(self.threads)
        if self.seats and job.device in ANY_GPU and torch.cuda.device_count() > 1:
            number, _ = _seat(self.seats)
            job = job.on(f"cuda:{number % torch.cuda.device_count()}")
        with showing_messages():
            problem = job.attempt(self.sweep)
            if problem:
                log.warning("%s failed: %s", job.title, problem)
        return problem


@lru_cache(maxsize=1)
def _seat(folder: Path) -> tuple[int, BaseFileLock]:
    """Take the lowest number that no other living worker holds, and return it with its lock.

    The cache keeps the lock alive, so that a process keeps its number from job to job.
    """
    for number in itertools.count():
        lock = FileLock(folder / str(number))
        with suppress(Timeout):
            lock.acquire(timeout=0)
            break
    return number, lock
