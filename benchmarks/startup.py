"""What is not work in a warm `train`, against a bare `import torch`; and the light commands."""

import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.harness import spent, training

ROUNDS = 7
LIGHT = (
    ["--help"],
    ["train", "--help"],
    ["inspect", "tests/cases/clean.conllu"],
    ["cache", "list"],
)


def main() -> None:
    """Print the overhead of `train`, and the time of each light command."""
    training("layer=7").examples()  # fills the store
    probes, ratios = [sys.executable, "-m", "probes"], []
    for _ in range(ROUNDS):
        bare = spent([sys.executable, "-c", "import torch"])
        with tempfile.TemporaryDirectory() as folder:
            settings = ["probe=distance", "layer=7", "wandb.mode=offline"]
            whole = spent([*probes, "train", *settings, f"hydra.run.dir={folder}"])
            seconds = json.loads(Path(folder, "results.json").read_text())["seconds"]
        work = seconds["fit"] + seconds["evaluate"]
        rest = whole.wall - work
        ratios.append(rest / bare.wall)
        print(f"import torch: {bare}; train: {whole}, of which {rest:.2f} s is not work")
    print(f"not work: {median(ratios):.2f} times import torch")
    for arguments in LIGHT:
        print(f"probes {' '.join(arguments)}: {min(spent(probes + arguments) for _ in range(3))}")


if __name__ == "__main__":
    main()
