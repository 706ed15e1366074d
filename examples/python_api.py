"""A tour of the Python API. Usage: python examples/python_api.py RUN

RUN is the folder of a distance, structural or polar probe on a text model, such as the one that
`make demo` prints.
"""

import sys

import numpy as np

import probes


def use_a_saved_probe(run: str) -> None:
    """Load a run's probe, parse a sentence, and look at the projection."""
    probe = probes.load(run)
    sentence = "The baker that the pilots trust follows the nurse."
    tree = probe.parse(sentence)
    print(probe)
    print(tree)
    print("heads:", tree.heads)
    print("B:", probe.B.shape, "points:", probe.project(sentence).shape)


def planted_sentence(
    random: np.random.Generator, rotation: np.ndarray, length: int = 8
) -> tuple[np.ndarray, list[int]]:
    """A random tree, and vectors whose squared distances in a hidden subspace are its paths."""
    heads = [0, *(int(random.integers(word)) + 1 for word in range(1, length))]
    vectors = random.normal(size=(length, len(rotation)))
    vectors[:, :length] = np.eye(length)
    for word in range(1, length):
        vectors[word, :length] += vectors[heads[word] - 1, :length]
    return vectors @ rotation, heads


def fit_your_own_arrays() -> None:
    """Fit a probe to vectors with a planted tree, and check that it finds their subspace."""
    random = np.random.default_rng(0)
    rotation, _ = np.linalg.qr(random.normal(size=(24, 24)))
    vectors, heads = zip(*(planted_sentence(random, rotation) for _ in range(500)), strict=True)
    probe = probes.fit(vectors[:400], heads[:400], probe="distance", rank=8)
    print("held-out UUAS:", probe.score(vectors[400:], heads[400:])["uuas"])
    # The first of the 8 planted directions is the same in every word, so 7 can be found.
    angles = probes.principal_angles(probe, rotation[1:8])
    print("largest angle to the planted subspace:", round(angles.max(), 1))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    use_a_saved_probe(sys.argv[1])
    fit_your_own_arrays()
