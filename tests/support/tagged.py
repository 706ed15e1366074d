"""A treebank of random tags, with stored vectors that hold a known number of their bits."""

import h5py
import numpy as np

from probes.data.readers import conll
from tests.support import sentence

TAGS = np.array(["NOUN", "VERB", "ADJ", "ADV"])
WORDS = 8


def write_tagged(folder, size=400):
    """Settings of a tagger, with each split's vectors (3, words, 4) and tags.

    Layer 0 holds the low bit of a tag's number, layer 1 its high bit, and layer 2 only noise.
    """
    random, vectors, tags = np.random.default_rng(0), {}, {}
    settings = ["probe=pos", "dataset=conllu", "model=hdf5", "figures=false", "precision=fp32"]
    for name, count in (("train", size), ("dev", 100)):
        numbers = random.integers(4, size=count * WORDS)
        vectors[name] = random.normal(size=(3, len(numbers), 4)).astype("f2").astype("f4")
        vectors[name][:2, :, 0] = 2 * np.array([numbers % 2, numbers // 2]) - 1
        tags[name] = TAGS[numbers].tolist()
        with (
            h5py.File(folder / f"{name}.hdf5", "w") as file,
            (folder / f"{name}.conllu").open("w") as text,
        ):
            for index in range(count):
                rows = slice(index * WORDS, (index + 1) * WORDS)
                file[str(index)] = vectors[name][:, rows]
                forms = [f"{name}{index}"] * WORDS
                text.write(conll.write(sentence(forms, upos=tuple(tags[name][rows]))))
        settings += [f"dataset.{name}={folder / name}.conllu", f"model.{name}={folder / name}.hdf5"]
    return [*settings, "recipe.learning_rate=0.2", "recipe.min_steps=100"], vectors, tags
