"""The offset probe's fit time as a multiple of the polar probe's, on EWT.

Arguments are overrides, such as precision=fp32.
"""

import statistics
import sys
import time

import torch

from benchmarks.harness import training
from probes.training.fit import fit

PROBES = ("polar", "offset")
REPEATS = 3


def main() -> None:
    """Time both probes' fits, and print their dev scores and the ratio of their times."""
    spent: dict[str, list[float]] = {name: [] for name in PROBES}
    # In turns and in CPU seconds, so that other work on the machine weighs on both alike.
    for repeat in range(REPEATS):
        for name in PROBES:
            run = training(f"probe={name}", "dataset=ewt", "layer=7", "device=cpu", *sys.argv[1:])
            recipe, seed = run.experiment.recipe, run.experiment.seed
            examples = run.examples()
            hardware = run.setup.hardware
            started = time.process_time()
            fit(run.probe, examples["train"], examples["dev"], recipe, hardware, seed)
            spent[name].append(time.process_time() - started)
            if not repeat:
                run.scorer.tune(examples["dev"])
                score = run.scorer.score(examples["dev"]).tally("tree_las").value() or 0
                print(f"{name}: dev tree LAS {100 * score:.2f}")
    polar, offset = (statistics.median(spent[name]) for name in PROBES)
    print(f"{torch.get_num_threads()} threads, {hardware.precision}")
    print(f"polar {polar:.1f} and offset {offset:.1f} CPU seconds: {offset / polar:.2f}x")


if __name__ == "__main__":
    main()
