"""What a fit asks of a device. Tensors on torch's `meta` device hold no values, so whatever would
wait for a GPU fails on them. The tests marked `cuda` need a real one."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from torch.utils._python_dispatch import TorchDispatchMode

from probes.core import hardware
from probes.core.hardware import Hardware
from probes.core.kinds import KINDS, find
from probes.data.datamodule import ActivationDataModule
from probes.data.examples import Ragged
from probes.data.spans import branching_spans, merges
from probes.data.stimuli.grammar import sentences
from probes.decoders.dependency import adjacency
from probes.methods.perceptron import spanning_trees
from probes.methods.phrases import merge_loss
from probes.pipeline.config import composing
from probes.pipeline.train import Training
from probes.pipeline.trial import trial_fit
from probes.training.muon import Muon
from tests.support import DEMO, sentence

PROBES = [
    "structural",
    "polar",
    "perceptron",
    "poincare",
    "hyperboloid",
    "gnomonic",
    "pos",
    "offset",
]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Counting(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.calls[function.overloadpacket.__name__] += 1
        from_host = any(
            isinstance(each, torch.Tensor) and each.is_cpu and each.ndim for each in args
        )
        self.calls["copies"] += from_host and getattr(result, "is_meta", False)
        return result


def training(*overrides):
    with composing() as composer:
        return Training.of(composer.plain("config", [*DEMO, *overrides]))


def steps_on(device, fit):
    """An epoch of steps, as a generator, with all that is done once already done."""
    examples, place = fit.examples(), Hardware(torch.device(device), "fp32")
    batching = replace(fit.experiment.recipe.batching, words=128)
    data = ActivationDataModule(*[examples["train"]] * 2, batching, "standardise", place, 0)
    data.train.batch(np.array([0]))
    probe = fit.probe.to(device)
    probe.prepare(data.train, 0)
    optimizer = Muon([each.weight for each in probe.projections()], [], 1e-3, torch.float32)

    def steps():
        for batch in data.train_dataloader():
            probe.loss(batch).backward()
            yield optimizer.step()

    return steps()


@pytest.mark.parametrize("probe", PROBES)
def test_an_epoch_makes_one_copy_and_never_waits(quick, probe, monkeypatch):
    fit, generator = training(*quick, f"probe={probe}", "device=cpu"), torch.Generator
    fit.examples()
    with monkeypatch.context() as patch:
        patch.setattr(torch, "Generator", lambda *_: generator())  # there is none for `meta`
        steps = steps_on("meta", fit)
    with Counting() as counted:
        assert len(list(steps)) > 5
    assert counted.calls["copies"] == 1


def test_the_phrase_losses_never_wait(quick):
    weights = [f"probe.{name}_weight=1" for name in ("merge", "span", "homogeneity")]
    settings = ["probe=poincare", "target=constituency", "dataset.sentences=400", "device=cpu"]
    steps = steps_on("meta", training(*quick, *settings, *weights))
    with Counting() as counted:
        assert len([next(steps) for _ in range(3)]) == 3
    assert counted.calls["copies"] == 1 + 3  # the recurring phrases are drawn on the host


@pytest.mark.parametrize("name", KINDS["geometry"])
def test_merging_without_waiting_gives_the_same_loss_and_gradient(name):
    items = [*sentences(5, 0), sentence("alone", brackets=(("S", 0, 1),))]
    steps = Ragged([merges(branching_spans(s), len(s)) for s in items]).take(np.arange(6))
    geometry, random = find("geometry", name)(4).double(), torch.Generator().manual_seed(0)
    points = torch.randn(6, steps.shape[1] + 1, 4, generator=random).double().requires_grad_()
    both = (merge_loss(geometry, points, steps, h) for h in (None, int(steps[..., 2].max())))
    torch.testing.assert_close(*((x, torch.autograd.grad(x, points)) for x in both))


def test_lightning_adds_no_wait_but_for_the_loss_every_50_steps(quick):
    def waits(steps):
        fit = training(*quick, "probe=polar", "device=cpu", f"recipe.max_steps={steps}")
        examples = fit.examples()
        with Counting() as counted:
            fit.fit(examples)
        return counted.calls["_local_scalar_dense"] + counted.calls["nonzero"]

    assert waits(12) == waits(2)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(0, 99))
def test_spanning_trees_on_a_device_match_scipy(lengths, seed):
    size = max(lengths)
    weights = 1 + np.random.default_rng(seed).random((len(lengths), size, size))
    weights += weights.transpose(0, 2, 1)
    words = np.arange(size) < np.array(lengths)[:, None]
    found = spanning_trees(torch.from_numpy(weights), torch.from_numpy(words)).numpy()
    for parents, matrix, length in zip(found, weights, lengths, strict=True):
        tree = minimum_spanning_tree(np.triu(matrix[:length, :length], 1)).toarray() > 0
        assert (adjacency(parents[:length]) == tree | tree.T).all()
        assert (parents[length:] == -1).all()


@given(
    st.integers(1, 2).flatmap(lambda n: st.lists(st.tuples(*[st.integers(1, 4)] * n), min_size=1))
)
def test_typed_edges_are_found_on_the_host(shapes):
    random = np.random.default_rng(0)
    table = Ragged([random.integers(3, size=shape) for shape in shapes])
    items = random.permutation(len(shapes))
    assert table.nonzero(items).tolist() == table.take(items).flatten().nonzero()[:, 0].tolist()


def test_the_device_and_precision_are_said_once(cli, quick):
    settings = [*quick, *DEMO, "device=cpu", "precision=fp32"]
    sweep = cli("train", "-m", *settings, "seed=0,1", "sweep.report=false")
    assert sweep.err.count("Using cpu (") == sweep.err.count(") in fp32.") == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that does not work")
@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_gpu_that_torch_sees_but_cannot_use(cli, quick, monkeypatch, device):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    cli("train", *quick, *DEMO, f"device={device}").refused("cannot use it", "device=cpu")
    assert hardware.Hardware.choose("cpu").device.type == "cpu"


@pytest.mark.cuda
@needs_cuda
@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_a_planted_fit_on_cuda_matches_the_cpu(precision):
    found = trial_fit(Hardware.choose("cuda", precision))
    assert found == pytest.approx(trial_fit(Hardware.choose("cpu", "fp32")), rel=0.1)


@pytest.mark.cuda
@needs_cuda
@pytest.mark.parametrize("probe", PROBES)
def test_no_step_on_cuda_waits(quick, probe):
    steps = steps_on("cuda", training(*quick, f"probe={probe}", "device=cpu"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(steps)) > 5
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
@needs_cuda
@pytest.mark.parametrize(
    "setting", ["probe=polar", "probe=perceptron", "recipe=paper", "data_mode=streaming"]
)
def test_a_run_on_cuda_matches_the_cpu(cli, quick, setting):
    settings = ["train", *quick, *DEMO, "precision=fp32", setting]
    on_cpu, on_cuda = cli(*settings, "device=cpu"), cli(*settings, "device=cuda")
    assert "Using cuda:0 (" in on_cuda.err
    assert on_cuda.metrics["dev/loss"] == pytest.approx(on_cpu.metrics["dev/loss"], rel=0.02)
