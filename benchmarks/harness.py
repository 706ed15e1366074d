"""What the benchmarks share: a composed fit, a stopwatch, and a measured command."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from probes.pipeline.config import composing
from probes.pipeline.train import Training


def training(*overrides: str) -> Training:
    """Compose the overrides into a fit, with W&B and figures off. Nothing is run yet."""
    with composing() as composer:
        config = composer.plain("config", ["wandb.mode=disabled", "figures=false", *overrides])
    return Training.of(config)


def seconds(work: Callable[[], object]) -> float:
    """The wall-clock time that `work` takes."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


class Spent(NamedTuple):
    """Wall-clock and CPU time, in seconds."""

    wall: float
    cpu: float

    def __str__(self) -> str:
        return f"{self.wall:.2f} s ({self.cpu:.2f} of CPU)"


def spent(command: list[str]) -> Spent:
    """The seconds that a command takes, with those of its own children."""
    before = os.times()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"Failed: {' '.join(command)}\n{done.stderr}")
    _, _, user, system, wall = (now - then for now, then in zip(os.times(), before, strict=True))
    return Spent(wall, user + system)


@dataclass(frozen=True)
class Measured:
    """The time and peak memory of a command, with the results.json of each run that it wrote."""

    seconds: float
    peak_bytes: int
    peak_private_bytes: int  # without pages that are backed by files
    results: list[dict[str, Any]]


def measure_train(folder: Path, *arguments: str) -> Measured:
    """Run `probes train` in a process of its own, as a user would, with W&B offline."""
    place = f"hydra.{'sweep' if '-m' in arguments else 'run'}.dir={folder}"
    command = [sys.executable, "-m", "probes", "train", *arguments, "wandb.mode=offline", place]
    started = time.perf_counter()
    peak = 0
    private = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss)
            private = max(private, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"Failed: {' '.join(command)}")
    results = [json.loads(path.read_text()) for path in sorted(folder.rglob("results.json"))]
    return Measured(time.perf_counter() - started, peak, private, results)
