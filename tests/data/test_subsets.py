"""Sentences that are stored under one split serve every other."""

import itertools
import json
import shutil
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from probes.core import workspace
from probes.data.sentence import Split
from probes.data.store.activations import ActivationStore
from probes.data.store.entry import list_entries
from probes.data.store.vectors import Vectors
from probes.models.base import Chunk, Encoder, Shape
from probes.models.network import Network
from tests.support import sentence, write_treebank

ITEMS = [sentence([str(number)] * (1 + number % 4)) for number in range(24)]


def rows(items, layer):
    """Known from a sentence alone, exact in 16 bits, and in places in need of a scale."""
    found = [
        [(int(word) + 1) * 2.0 ** (20 * (i % 2)), layer * 2.0**20 * (i % 2), i * 2.0**10]
        for item in items
        for i, word in enumerate(item.forms)
    ]
    return torch.tensor(found)


class Numbers(Encoder):
    name, separable = "numbers", True

    def __init__(self, version=0):
        self.version, self.read = version, []

    def weights(self):
        return {"version": self.version}

    def shape(self):
        return Shape(3, 5)

    def count(self, split):
        return +Counter(long=sum(len(item) == 4 for item in split.sentences))

    def encode(self, split, layers, counts):
        counts.update(self.count(split))
        self.read += split.sentences
        for index, item in reversed(list(enumerate(split.sentences))):
            yield Chunk([index], {layer: rows([item], layer) for layer in layers})


def fetch(folder, encoder, items, layers=(1,), **options):
    """Fetch, and check every row and count."""
    split = Split("train", items)
    (entries,) = ActivationStore(folder).fetch(encoder, [split], layers, **options)
    for layer in layers:
        order = torch.arange(split.words).flip(0)
        for vectors in (Vectors([entries[layer]]), Vectors([entries[layer]]).make_resident()):
            assert torch.equal(vectors.take(order), rows(items, layer)[order])
        assert entries[layer].counts == encoder.count(split)
    return entries


def stored_words(folder):
    return sum(entry.description["words"] for entry in list_entries(folder))


def as_released(folder):
    for path in folder.rglob("sentences.u64"):
        path.unlink()


@pytest.mark.parametrize("limits", list(itertools.permutations([2, 7, 24])))
def test_a_learning_curve_extracts_and_stores_each_sentence_once(tmp_path, limits):
    encoder = Numbers()
    for limit in (*limits, 12, *limits):
        fetch(tmp_path, encoder, ITEMS[:limit])
    assert Counter(encoder.read) == Counter(ITEMS)
    assert stored_words(tmp_path) == sum(map(len, ITEMS))


@given(
    st.lists(
        st.tuples(
            st.lists(st.sampled_from(ITEMS[:8]), min_size=1), st.sets(st.integers(0, 1), min_size=1)
        ),
        max_size=4,
    )
)
def test_any_history_gives_the_right_rows(tmp_path_factory, history):
    folder, encoder = tmp_path_factory.mktemp("store"), Numbers()
    for items, layers in history:
        fetch(folder, encoder, items, sorted(layers))


def test_any_subset_is_served_but_only_for_its_own_model(tmp_path):
    fetch(tmp_path, Numbers(), ITEMS)
    for version, expected in ((0, 0), (1, 8)):
        fetch(tmp_path, encoder := Numbers(version), ITEMS[::-3])
        assert len(encoder.read) == expected


def test_entries_and_pieces_are_joined_without_a_copy(tmp_path):
    parts = [ITEMS[:6], ITEMS[4::-2], ITEMS[20:]]
    joined = ActivationStore(tmp_path).joined([fetch(tmp_path, Numbers(), p)[1] for p in parts])
    expected = rows(itertools.chain(*parts), 1)
    assert torch.equal(Vectors([joined]).take(torch.arange(len(expected))), expected)


def test_a_chance_overlap_is_not_borrowed(tmp_path):
    fetch(tmp_path, Numbers(), ITEMS[:12])
    fetch(tmp_path, Numbers(), ITEMS[11:])
    assert [entry.description["format"] for entry in list_entries(tmp_path)] == [1, 1]


def test_layers_that_lack_different_sentences_share_one_pass(tmp_path):
    fetch(tmp_path, Numbers(), ITEMS[:12])
    fetch(tmp_path, encoder := Numbers(), ITEMS, also=[2])
    fetch(tmp_path, encoder, ITEMS, [1, 2])
    assert encoder.read == ITEMS
    assert stored_words(tmp_path) == 2 * sum(map(len, ITEMS))


def test_entries_with_no_index_are_recognised(tmp_path):
    fetch(tmp_path, encoder := Numbers(), ITEMS[:12])
    as_released(tmp_path)
    fetch(tmp_path, encoder, ITEMS[:5], wholes=lambda: [Split("train", ITEMS)])
    fetch(tmp_path, encoder, ITEMS[3:9])
    as_released(tmp_path)
    fetch(tmp_path, encoder, ITEMS)
    assert encoder.read == ITEMS


@pytest.mark.parametrize("name", ["vectors.f16", "rest.f16", "sentences.u64", "entry.json", None])
def test_a_damaged_or_removed_piece_is_extracted_again(tmp_path, name):
    fetch(tmp_path, Numbers(), ITEMS[:12])
    (first,) = list_entries(tmp_path)
    fetch(tmp_path, Numbers(), ITEMS)
    for path in tmp_path.rglob(name) if name else ():
        content = path.read_bytes()
        path.write_bytes(content[:9] + bytes([content[9] ^ 1]) + content[10:])
    if not name:
        shutil.rmtree(first.folder)
    fetch(tmp_path, encoder := Numbers(), ITEMS)
    assert encoder.read
    fetch(tmp_path, encoder := Numbers(), ITEMS)
    assert not encoder.read


def test_vectors_are_verified_once_and_again_when_touched(tmp_path, monkeypatch):
    verified, checksum = [], workspace.file_checksum
    monkeypatch.setattr(workspace, "SETTLED_SECONDS", 0)
    monkeypatch.setattr(workspace, "file_checksum", lambda p: verified.append(p) or checksum(p))
    for items in (ITEMS, ITEMS, ITEMS[:3]):
        entries = fetch(tmp_path, Numbers(), items)
    assert entries[1].values.mode == "r"  # a copy-on-write map must fit in memory
    (path,) = verified
    path.write_bytes(path.read_bytes()[::-1])
    fetch(tmp_path, encoder := Numbers(), ITEMS)
    assert encoder.read == ITEMS


def test_a_limit_after_a_full_run(cli, quick, tmp_path, monkeypatch):
    path = write_treebank(tmp_path / "a.conllu")
    path.write_text(path.read_text().replace("\tthe\t", "\tthé\t"))  # an unknown token
    data = ["dataset=conllu", f"dataset.train={path}", "model.window=12", "precision=fp32"]
    cold = cli("train", *quick, *data, "dataset.limit=5", f"cache_dir={tmp_path / 'cold'}").results
    cache = tmp_path / "cache"
    full = cli("train", *quick, *data, f"cache_dir={cache}").results
    as_released(cache)
    before = stored_words(cache)
    monkeypatch.setattr(Network, "__init__", None)
    warm = cli("train", *quick, *data, "dataset.limit=5", f"cache_dir={cache}").results
    assert stored_words(cache) == before
    assert (warm["counts"], warm["notes"]) == (cold["counts"], cold["notes"])
    name = "train/words_with_unknown_tokens"
    assert 0 < warm["counts"][name] < full["counts"][name]
    # Other batches round the vectors differently, and one edge of so few would move UUAS.
    assert warm["metrics"]["dev/loss"] == pytest.approx(cold["metrics"]["dev/loss"], rel=0.01)


def test_a_sweep_over_limits_and_layers(cli, quick, tmp_path):
    data = ["dataset=conllu", f"dataset.train={write_treebank(tmp_path / 'a.conllu')}"]
    grid = ["dataset.limit=20,5,48", "layer=1,2", "sweep.report=false"]
    done = cli("train", "-m", *quick, *data, *grid, f"cache_dir={tmp_path}")
    assert done.err.count("Extracting") == 2
    counts = [json.loads(p.read_text())["counts"] for p in done.folder.glob("*/results.json")]
    largest = max(sum(each[f"{s}/words"] for s in ("train", "dev", "test")) for each in counts)
    assert stored_words(tmp_path) == 2 * largest


def test_a_subset_of_recordings(cli, hearing, speakers, tmp_path, monkeypatch):
    arguments = [
        "train",
        *hearing,
        f"dataset.train={speakers}",
        "target=phonemes",
        "probe=distance",
        "model.window=20",
    ]
    cold = cli(*arguments, "dataset.limit=3", f"cache_dir={tmp_path / 'cold'}").results
    assert cli(*arguments, f"cache_dir={tmp_path / 'cache'}").status == 0
    monkeypatch.setattr(Network, "__init__", None)
    warm = cli(*arguments, "dataset.limit=3", f"cache_dir={tmp_path / 'cache'}").results
    assert warm["counts"]["train/windowed_recordings"] == 3
    assert (warm["counts"], warm["metrics"]) == (cold["counts"], cold["metrics"])
