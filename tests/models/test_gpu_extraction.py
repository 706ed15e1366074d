"""The GPU's way of extracting: its logic on the CPU, and the whole of it where CUDA is present."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from probes.core.hardware import Hardware
from probes.core.workspace import Workspace
from probes.data.sentence import Split
from probes.data.stimuli.grammar import sentences
from probes.data.store import transfer
from probes.data.store.activations import ActivationStore
from probes.data.store.vectors import Vectors
from probes.models.network import CAUSAL_FAMILIES, MASKED_FAMILIES, Network
from probes.models.text import TextModel
from tests.support import sentence
from tests.support.families import encoder_for, save_family

SPLIT, LAYERS = Split("x", [*sentences(30, 0), sentence("a " * 50 + "b")]), [0, 1, 3]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def as_on_gpu(folder, **settings):
    encoder = encoder_for(folder, **settings)
    encoder.on_gpu = True
    return encoder


def stored(encoder, folder):
    (entries,) = ActivationStore(folder).fetch(encoder, [SPLIT], LAYERS)
    return Vectors([entries[layer] for layer in LAYERS]).take(torch.arange(SPLIT.words))


@pytest.fixture
def batches(monkeypatch):
    """The shape of each batch that a model is given."""
    shapes, forward = [], Network.run

    def watched(self, inputs, **options):
        shapes.append(inputs["input_ids"].shape)
        return forward(self, inputs, **options)

    monkeypatch.setattr(Network, "run", watched)
    return shapes


@pytest.mark.parametrize("family", [*MASKED_FAMILIES, *CAUSAL_FAMILIES, "convbert"])
def test_padding_changes_no_vector(tmp_path, batches, family):
    save_family(tmp_path, family, initializer_range=0.3)  # so that attention matters
    expected = stored(encoder_for(tmp_path, window=40), tmp_path / "plain")
    unpadded = len(batches)
    found = stored(as_on_gpu(tmp_path, window=40), tmp_path / "padded")
    torch.testing.assert_close(found, expected, rtol=2e-3, atol=1e-4)
    # ConvBERT's convolutions would take padding in.
    assert (len(batches) == 2 * unpadded) == (family == "convbert")


def test_a_sliding_window_is_obeyed(tmp_path):
    save_family(tmp_path, "mistral", sliding_window=9, initializer_range=0.3)
    found, expected = (
        stored(as_on_gpu(tmp_path), tmp_path / "a"),
        stored(encoder_for(tmp_path), tmp_path / "b"),
    )
    torch.testing.assert_close(found, expected, rtol=2e-3, atol=1e-4)


def test_batches_follow_free_memory_unless_their_size_is_set(tiny_bert, batches, monkeypatch):
    def largest(free, **settings):
        encoder = as_on_gpu(tiny_bert, **settings)
        encoder.network(3)
        with monkeypatch.context() as patch:
            patch.setattr(Hardware, "free_bytes", lambda _: free)
            batches.clear()
            list(encoder.encode(Split("x", [sentence("a b c d")] * 900), LAYERS, Counter()))
        return max(rows for rows, _ in batches)

    assert largest(10**6) < largest(10**7) < largest(10**9) == 900
    assert largest(10**9, batch_tokens=400) == 100


class Syncs(TorchDispatchMode):
    """Counts the operations that make the host wait for a GPU, as their result depends on data."""

    def __init__(self):
        super().__init__()
        self.seen = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name = func.overloadpacket.__name__
        by_tag = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*func.tags}
        if name == "index":  # which waits only for a mask
            by_tag = any(each is not None and each.dtype == torch.bool for each in args[1])
        if by_tag or name in ("item", "is_nonzero", "repeat_interleave"):
            self.seen[name] += 1
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("pooling", ["mean", "last"])
@pytest.mark.parametrize("family", ["bert", "gpt2", "mistral"])
def test_a_batch_waits_for_the_device_once(tmp_path, batches, monkeypatch, family, pooling):
    encoder = as_on_gpu(save_family(tmp_path, family), batch_tokens=64, pooling=pooling)
    encoder.network(3).longest_padded, encoder.capacity, encoder.shape()
    waits, wait = [], transfer.Download.wait
    monkeypatch.setattr(transfer.Download, "wait", lambda d: waits.append(len(batches)) or wait(d))
    with Syncs() as syncs:
        ActivationStore(tmp_path).fetch(encoder, [SPLIT], LAYERS)
        assert not syncs.seen
        bool(torch.ones(2).all())
        assert syncs.seen  # it does count
    assert len(batches) > 3
    # Each wait comes after the next batch has been started.
    assert waits == [*range(2, len(batches) + 1), len(batches)]


@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_nothing_leaves_the_device_before_it_is_packed(tmp_path, pooling):
    """The meta device has no data, so any read of a value or copy to the host would raise."""
    encoder = as_on_gpu(save_family(tmp_path, "mistral"), pooling=pooling)
    network = encoder.network(3)
    assert network.longest_padded
    network.model.to("meta")
    network.hardware = Hardware(torch.device("meta"), "fp32")
    chunks = list(encoder.encode(SPLIT, LAYERS, Counter()))
    assert all(part.is_meta for chunk in chunks for part in transfer.packed(chunk.layers[3]))
    assert sum(len(chunk.layers[3]) for chunk in chunks) == SPLIT.words


def on_cuda(folder, precision="fp32", **settings):
    model = TextModel(name=str(folder), **settings)
    return model.encoder(Workspace.at(), Hardware.choose("cuda", precision))


@pytest.mark.cuda
@needs_cuda
@pytest.mark.parametrize("family", ["bert", "mistral", "convbert"])
@pytest.mark.parametrize("settings", [{}, {"batch_tokens": 40, "pooling": "first"}])
def test_cuda_gives_the_cpus_vectors(tmp_path, family, settings):
    save_family(tmp_path, family)
    expected = stored(encoder_for(tmp_path, **settings), tmp_path / "cpu")
    found = stored(on_cuda(tmp_path, **settings), tmp_path / "cuda")
    torch.testing.assert_close(found, expected, rtol=5e-3, atol=5e-3)
    drawn = (make(tmp_path).randomised(1) for make in (on_cuda, encoder_for))
    found, expected = (stored(each, tmp_path / f"random{i}") for i, each in enumerate(drawn))
    torch.testing.assert_close(found, expected, rtol=5e-3, atol=5e-3)


@pytest.mark.cuda
@needs_cuda
def test_cuda_has_no_hidden_sync_and_gets_its_memory_back(tmp_path):
    stored(on_cuda(save_family(tmp_path, "mistral")), tmp_path / "first")  # cuBLAS keeps some
    before, encoder = torch.cuda.memory_allocated(), on_cuda(tmp_path, batch_tokens=64)
    encoder.network(3)
    torch.cuda.set_sync_debug_mode("error")
    try:
        copies = [transfer.Download(c.layers) for c in encoder.encode(SPLIT, LAYERS, Counter())]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert sum(len(each.wait()[3][0]) for each in copies) == SPLIT.words
    encoder.release()
    assert torch.cuda.memory_allocated() <= before


@pytest.mark.cuda
@needs_cuda
def test_cuda_halves_a_batch_that_does_not_fit(tmp_path):
    encoder = on_cuda(save_family(tmp_path, "bert"), batch_tokens=10**7)
    split = Split("x", [sentence("a " * 99 + "b")] * 4000)  # 52 MB for each set of states
    list(encoder.encode(SPLIT, LAYERS, Counter()))
    room = torch.cuda.memory_reserved() + 200e6
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        done = sum(len(chunk.sentences) for chunk in encoder.encode(split, LAYERS, Counter()))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert done == 4000
    assert encoder.batch_tokens < 400_000
