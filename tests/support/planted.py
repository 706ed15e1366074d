"""Vectors that hold their trees exactly, from the example script."""

import runpy

import numpy as np

from tests.support import ROOT

EXAMPLE = ROOT / "examples" / "python_api.py"


def planted_trees():
    make, random = runpy.run_path(str(EXAMPLE))["planted_sentence"], np.random.default_rng(0)
    vectors, heads = zip(*(make(random, np.eye(12)) for _ in range(260)), strict=True)
    return [each.astype("f4") for each in vectors], heads
