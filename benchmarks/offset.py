"""The offset probe's fit time as a multiple of the polar probe's, on EWT.

Arguments are overrides, such as precision=fp32.
"""

import statistics
import sys
import time

import torch

from benchmarks.harness import training
from probes.training.fit import fit

REPEATS = 3


def compare_fits(probes: tuple[str, str], overrides: list[str], repeats: int = REPEATS) -> None:
    """Time two probes' fits, and print their dev scores and the second's time over the first's."""
    spent: dict[str, list[float]] = {name: [] for name in probes}
    # In turns and in CPU seconds, so that other work on the machine weighs on both alike.
    for repeat in range(repeats):
        for name in probes:
            run = training(f"probe={name}", "dataset=ewt", "device=cpu", *overrides)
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
    first, second = (statistics.median(spent[name]) for name in probes)
    print(f"{torch.get_num_threads()} threads, {hardware.precision}")
    print(
        f"{probes[0]} {first:.1f} and {probes[1]} {second:.1f} CPU seconds: {second / first:.2f}x"
    )


def main() -> None:
    """The offset probe against the polar probe, on BERT-base."""
    compare_fits(("polar", "offset"), ["layer=7", *sys.argv[1:]])


if __name__ == "__main__":
    main()
