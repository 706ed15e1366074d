"""What is not work in a warm `train`, against a bare `import torch`; and the light commands."""

import json
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.harness import Spent, spent, training

ROUNDS = 2
LIGHT = (
    ["--help"],
    ["train", "--help"],
    ["inspect", "tests/cases/clean.conllu"],
    ["cache", "list"],
)


def main() -> None:
    training("layer=7").examples()  # fills the store
    probes, ratios = [sys.executable, "-m", "probes"], []
    for _ in range(ROUNDS):
        bare = spent([sys.executable, "-c", "import torch"])
        with tempfile.TemporaryDirectory() as folder:
            settings = ["probe=distance", "layer=7", "wandb.mode=offline"]
            whole = spent([*probes, "train", *settings, f"hydra.run.dir={folder}"])
            seconds = json.loads(Path(folder, "results.json").read_text())["seconds"]
        work = seconds["fit"] + seconds["evaluate"]
        # On a busy machine, work is taken to get the same share of a core as the whole command.
        rest = Spent(whole.wall - work, whole.cpu * (1 - work / whole.wall))
        ratios.append(Spent(rest.wall / bare.wall, rest.cpu / bare.cpu))
        print(f"import torch: {bare}; train: {whole}, of which {rest} is not work")
    wall, cpu = map(median, zip(*ratios, strict=True))
    print(f"not work: {wall:.2f} times import torch ({cpu:.2f} in CPU time, if on one thread)")
    for arguments in LIGHT:
        print(f"probes {' '.join(arguments)}: {min(spent(probes + arguments) for _ in range(3))}")


if __name__ == "__main__":
    main()
