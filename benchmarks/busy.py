"""A default fit on an idle machine and beside busy processes, with each way of using threads.

Arguments are overrides, such as model=gpt2. Run it on a quiet machine: it makes its own load.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from probes.core.threads import usable_cores

SETTINGS = ["probe=distance", "dataset=ewt", "dataset.limit=2000", "layer=6", "device=cpu"]

# The first fit only warms up.
FIT = """
import sys
from benchmarks.harness import training
from probes.core.threads import sharing_cores

for steps in (5, 100):
    run = training(*sys.argv[1:], f"recipe.max_steps={steps}")
    with sharing_cores():
        seconds = run.fit(run.examples())
print(seconds)
"""
CASES = {
    "one thread": {"OMP_NUM_THREADS": "1"},
    # torch's own behaviour: libgomp reads this as unset, and `sharing_cores` leaves it alone.
    "spinning threads": {"OMP_WAIT_POLICY": ""},
    "sleeping threads": {"OMP_WAIT_POLICY": "passive"},
    "default": {},
}


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    """Keep `count` cores busy."""
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def fit_seconds(variables: dict[str, str]) -> float:
    """The wall time of one fit, in a new process."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "MKL_"))}
    command = [sys.executable, "-c", FIT, *SETTINGS, *sys.argv[1:]]
    done = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return float(done.stdout.split()[-1])


def main() -> None:
    """Time each case on an idle machine, and then with half and all of its cores busy."""
    cores = len(usable_cores())
    for load in (0, cores // 2, cores):
        print(f"{load} busy processes on {cores} cores")
        with busy_processes(load):
            for name, variables in CASES.items():
                print(f"  {name}: {fit_seconds(variables):.2f} s", flush=True)


if __name__ == "__main__":
    main()
