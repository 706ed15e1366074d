import base64
import gzip
import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from probes.cli.main import main
from tests.support import DEMO


def unpacked(packed, size):
    """The distances that the page holds for a sentence, (size, size)."""
    differences = np.zeros((size, size))
    differences[np.tril_indices(size, -1)] = packed
    below = np.zeros((size, size))
    for row in range(1, size):
        below[row, :row] = below[row - 1, :row] + differences[row, :row].cumsum()
    return (below + below.T) / 10


@dataclass
class Page:
    """A written explorer, with the data that it holds."""

    path: Path

    def __post_init__(self):
        self.html = self.path.read_text(encoding="utf-8")
        scripts = dict(re.findall(r'<script id="([\w-]+)"[^>]*>(.*?)</script>', self.html))
        self.overview = json.loads(scripts["overview"])
        self.predictions = json.loads(gzip.decompress(base64.b64decode(scripts["predictions"])))


@pytest.fixture(scope="session")
def explore(tmp_path_factory):
    def run(*arguments):
        path = tmp_path_factory.mktemp("page") / "explorer.html"
        assert main(["explore", *map(str, arguments), "-o", str(path)]) == 0
        return Page(path)

    return run


@pytest.fixture(scope="session")
def train(quick, tmp_path_factory):
    def run(*overrides):
        folder = tmp_path_factory.mktemp("run")
        assert main(["train", *quick, *DEMO, *overrides, f"hydra.run.dir={folder}"]) == 0
        return folder

    return run


@pytest.fixture(scope="session")
def sweep(quick, tmp_path_factory):
    """A polar probe at layers 0 to 2, with another seed and a baseline beside it."""
    folder = tmp_path_factory.mktemp("sweep")
    settings = [["layer=0"], ["layer=1"], ["layer=2"], ["layer=1", "seed=1"], ["control=linear"]]
    for number, own in enumerate(settings):
        place = f"hydra.run.dir={folder / str(number)}"
        assert main(["train", *quick, *DEMO, "probe=polar", *own, place]) == 0
    return folder
