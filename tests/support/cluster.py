"""Stand-ins for a cluster: Slurm's programs, and a job that reports where it was put."""

import json
import os
import sys
import time
from dataclasses import dataclass, replace

from probes.pipeline.sweeps.jobs import Job

_PROGRAMS = {
    "sbatch": """#!/bin/bash
if grep -q partition=nowhere "$1"; then echo "sbatch: invalid partition specified" >&2; exit 1; fi
last=$(sed -n 's/.*--array=0-\\([0-9]*\\).*/\\1/p' "$1")
cp "$1" "$(dirname "$0")/submitted"
for task in $(seq 0 "${last:-0}"); do
  id=$$${last:+_$task}
  [ -n "$last" ] && export SLURM_ARRAY_JOB_ID=$$ SLURM_ARRAY_TASK_ID=$task
  echo "$id|RUNNING|node" >> "$(dirname "$0")/states"
  (SLURM_JOB_ID=$$ bash "$(dirname "$0")/submitted" || echo "$id|OUT_OF_MEMORY|node" \\
    >> "$(dirname "$0")/states") </dev/null >/dev/null 2>&1 &
done
echo "Submitted batch job $$"
""",
    "sacct": '#!/bin/bash\necho "JobID|State|NodeList"; cat "$(dirname "$0")/states"\n',
    # The node has a "GPU" without bf16, and the first task of an array dies at once.
    "srun": f"""#!{sys.executable}
import os, sys
if os.environ.get("SLURM_ARRAY_TASK_ID") == "0":
    sys.exit(137)
import torch
from probes.core import hardware
from submitit.core.submission import process_job
hardware._device = lambda name: dict(cuda=torch.device("cpu"))[name]
hardware._has_native_bf16 = lambda _: False
process_job(sys.argv[-1])
""",
}


def write_slurm(folder):
    folder.mkdir()
    for name, text in _PROGRAMS.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder


@dataclass
class Witness(Job):
    """Its "problem" is its device and the GPUs that it sees, once `crowd` of them are running."""

    device: str = "auto"
    crowd: int = 1

    def __setstate__(self, state):  # in a worker
        import torch

        torch.cuda.device_count = lambda: 2
        vars(self).update(state)

    def on(self, device):
        return replace(self, device=device)

    def attempt(self, sweep):
        if self.title == "dies":
            os._exit(1)
        (self.folder / f"{self.title}.here").touch()
        for _ in range(1200):
            if len(list(self.folder.glob("*.here"))) >= self.crowd:
                break
            time.sleep(0.1)
        return json.dumps([self.device, os.environ.get("CUDA_VISIBLE_DEVICES")])

    def work(self, sweep): ...

    def matches(self, results):
        return False
