"""One layer's share of a grid of layers, 4 ranks and 3 seeds, on stored vectors.

Name a folder to measure the checkout there instead of this one. The command is run twice, and the
second run, which has nothing to fit, gives the start-up and planning that are taken off.
"""

import os
import sys
import tempfile

from benchmarks.harness import Spent, spent, training

GRID = ["probe=distance", "layer=7", "rank=8,32,64,128", "seed=0,1,2"]


def main() -> None:
    """Run the grid twice, and print the difference in time."""
    training("layer=7").examples()  # fills the store
    checkout = os.path.abspath(sys.argv[1] if sys.argv[1:] else ".")
    os.environ["PYTHONPATH"] = checkout
    with tempfile.TemporaryDirectory() as folder:
        settings = ["wandb.mode=offline", "sweep.report=false", f"hydra.sweep.dir={folder}"]
        command = [sys.executable, os.path.join(checkout, "train.py"), "-m", *GRID, *settings]
        whole, idle = spent(command), spent(command)
    layer = Spent(whole.wall - idle.wall, whole.cpu - idle.cpu)
    print(f"the command: {whole}; start-up and planning: {idle}; the layer's 12 fits: {layer}")


if __name__ == "__main__":
    main()
