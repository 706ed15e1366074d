"""Extraction with BERT-base on part of EWT, beside one sentence at a time in fp32.

Our times include loading the model and writing the store; the baseline's include neither.
Then what the store saves: on a subset, on a learning curve, and on checksums.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from benchmarks.harness import seconds, training
from probes.core.workspace import SETTLED_SECONDS, Workspace
from probes.data.sentence import Split
from probes.data.store.activations import ActivationStore
from probes.data.store.entry import EntryWriter, list_entries, open_entry
from probes.models.base import Encoder

SENTENCES, LAYER = 600, 7


def cpu_seconds(work: Callable[[], object]) -> float:
    """The CPU time that this process spends on `work`."""
    started = time.process_time()
    work()
    return time.process_time() - started


def subsets(encoder: Encoder, split: Split) -> None:
    """Print the time and disk that one store saves when nested subsets of a split are read."""

    def fetch(folder: Path, limit: int) -> float:
        subset = [Split(split.name, split.sentences[:limit])]
        return cpu_seconds(lambda: ActivationStore(folder).fetch(encoder, subset, [LAYER]))

    def megabytes(*folders: Path) -> float:
        return sum(entry.size for folder in folders for entry in list_entries(folder)) / 1e6

    limits = (SENTENCES // 4, SENTENCES // 2, SENTENCES)
    with tempfile.TemporaryDirectory() as name:
        shared = Path(name, "shared")
        separate = [Path(name, str(limit)) for limit in limits]
        apart = list(map(fetch, separate, limits))
        together = sum(fetch(shared, limit) for limit in limits)
        print(f"{limits[1]} sentences: {apart[1]:.2f} CPU s; of {limits[2]} stored: ", end="")
        print(f"{fetch(separate[2], limits[1]):.3f}")
        print(
            f"limits {limits} apart: {sum(apart):.1f} CPU s, {megabytes(*separate):.1f} MB; ",
            end="",
        )
        print(f"in one store: {together:.1f} CPU s, {megabytes(shared):.1f} MB")


def checksums(words: int = 256_000, width: int = 4096) -> None:
    """Time the first and a later opening of an entry as large as a layer of Mistral-7B on EWT."""
    with tempfile.TemporaryDirectory() as name:
        place = Path(name, "entry")
        lengths = np.full(words // 1000, 1000)
        writer = EntryWriter(place, lengths, lengths > 0)
        rows, scales = np.ones((1000, width), "f2"), np.ones(1000, "f4")
        for index in range(len(lengths)):
            writer.write(np.array([index]), rows, scales)
        writer.finish({"counts": {}})
        time.sleep(SETTLED_SECONDS)
        checksum = Workspace.at(cache_dir=name).checksum
        first = cpu_seconds(lambda: open_entry(place, checksum))
        later = cpu_seconds(lambda: open_entry(place, checksum))
    print(f"opening {2 * words * width / 1e9:.1f} GB: {first:.2f} CPU s, and then {later:.3f}")


def main() -> None:
    """Time extraction against the baseline, and then the store."""
    setup = training("device=cpu").setup
    split = Split("dev", setup.corpus.splits["dev"].sentences[:SENTENCES])
    name = setup.encoder.name
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModel.from_pretrained(name)

    @torch.no_grad()
    def plain() -> None:
        for sentence in split.sentences:
            tokens = tokenizer(list(sentence.words), is_split_into_words=True, return_tensors="pt")
            states = model(**tokens, output_hidden_states=True).hidden_states[LAYER][0]
            owners = torch.tensor([-1 if word is None else word for word in tokens.word_ids()])
            torch.stack([states[owners == word].mean(0) for word in range(len(sentence))])

    def ours(layers: list[int]) -> float:
        with tempfile.TemporaryDirectory() as folder:
            store = ActivationStore(Path(folder))
            return seconds(lambda: store.fetch(setup.encoder, [split], layers))

    baseline = seconds(plain)
    one = ours([LAYER])
    last = ours([12])
    every = ours(list(range(13)))
    print(f"{split.words:,} words, {torch.get_num_threads()} threads, {setup.hardware.precision}")
    print(f"one at a time: {baseline:.1f} s; ours: {one:.1f} s; {baseline / one:.1f}x faster")
    print(f"layer 12: {last:.1f} s; all 13 layers: {every:.1f} s; {every / last:.2f}x")
    subsets(setup.encoder, split)
    checksums()


if __name__ == "__main__":
    main()
