import gc
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_lightning import Trainer

from probes.callbacks.fitting import PlateauSchedule
from probes.core.hardware import Hardware
from probes.data.examples import Batching, Ragged, SentenceExamples
from probes.data.sentence import Split
from probes.data.stimuli.grammar import sentences
from probes.data.store.entry import Entry
from probes.data.store.vectors import Vectors
from probes.data.targets.dependency import DependencyTarget
from probes.geometry.base import squared_distances
from probes.losses import angular_loss, depth_loss, distance_loss
from probes.methods.base import Blueprint
from probes.methods.distance import Distance
from probes.scoring.dependency import DependencyScorer
from probes.training.fit import fit
from probes.training.muon import orthogonalise
from probes.training.recipe import Recipe
from tests.scoring.test_dependency import perfect_points
from tests.support import DEMO

generators = st.integers(0, 2**32 - 1).map(torch.Generator().manual_seed)


@given(generators)
def test_squared_distances_match_the_difference_tensor(generator):
    points = torch.randn(2, 6, 4, generator=generator, dtype=torch.float64)
    found = squared_distances(points)
    torch.testing.assert_close(found, (points[:, :, None] - points[:, None]).square().sum(-1))
    assert not found.diagonal(dim1=1, dim2=2).any()


@given(generators)
def test_the_angular_loss_matches_the_sum_over_pairs(generator):
    edges = torch.randn(9, 4, generator=generator)
    types = torch.randint(3, (9,), generator=generator)
    cosines = torch.cosine_similarity(edges[:, None], edges[None], dim=-1)
    expected = (cosines - (types[:, None] == types).float()).square().mean()
    torch.testing.assert_close(angular_loss(edges, types, 5), expected)


def test_losses_weigh_sentences_alike_and_ignore_padding():
    mask = torch.tensor([[1.0, 1, 1], [1, 1, 0]])
    assert distance_loss(
        torch.full((2, 3, 3), 2.0), torch.zeros(2, 3, 3), mask, "squared"
    ) == pytest.approx(8)
    assert (
        depth_loss(torch.tensor([[3.0, 0, 0], [1, 1, 99]]), torch.zeros(2, 3), mask, "absolute")
        == 2
    )


@pytest.mark.parametrize("shape", [(8, 40), (40, 8), (1, 5)])
def test_orthogonalising_keeps_directions_and_levels_sizes(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalise(matrix, torch.float32) @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < core.diag().min() <= core.diag().max() < 1.25


def planted(count, seed):
    """Perfect tree embeddings, hidden by a rotation and by scales from 0.01 to 100."""
    items = [item for item in sentences(count, seed) if len(item) <= 12]
    points = np.array(perfect_points(items))
    points = np.pad(points, ((0, 0), (0, 12 - points.shape[1])))
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12)))[0]
    values = (points @ rotation * np.logspace(-2, 2, 12)).astype(np.float16)
    vectors = Vectors([Entry(values, np.ones(len(values), np.float32), {})])
    return SentenceExamples(Split("x", items), vectors, list(map(DependencyTarget().gold, items)))


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "muon"},
        {"learning_rate": 1e-2},
        {"learning_rate": 2e-2, "schedule": "plateau"},
    ],
)
def test_a_planted_tree_metric_is_recovered_from_raw_vectors(settings):
    train, dev = planted(400, 0), planted(100, 1)
    probe = Distance(depth=True).build(Blueprint(12, 16, DependencyTarget()))
    recipe = Recipe(min_steps=300, batch_words=128, **settings)
    fit(probe, train, dev, recipe, Hardware.choose("cpu", "fp32"), seed=0)
    scored = DependencyScorer(probe, "none").score(dev)
    assert scored.metrics["uuas"].value() > 0.99
    assert scored.metrics["root_acc"].value() == 1
    assert scored.metrics["loss"] < 0.3


@pytest.mark.parametrize("schedule", [{}, {"schedule": "plateau"}])
def test_a_fit_keeps_no_vectors_for_the_garbage_collector_to_find(schedule):
    probe, device_cache = Distance().build(Blueprint(12, 4, DependencyTarget())), {}
    settings = Recipe(max_steps=3, batch_words=128, **schedule), Hardware.choose("cpu", "fp32")
    gc.disable()
    try:
        fit(probe, planted(100, 0), planted(20, 1), *settings, seed=0, device_cache=device_cache)
        placed = list(map(weakref.ref, device_cache.values()))
        del device_cache
        assert [each() for each in placed] == [None] * (1 + len(schedule))
    finally:
        gc.enable()


@pytest.mark.parametrize("batching", [Batching(64), Batching(1), Batching(64, sentences=7)])
def test_an_epoch_holds_each_sentence_once(batching):
    examples = planted(100, 0)
    groups = examples.groups(batching, np.random.default_rng(0))
    assert sorted(np.concatenate(groups)) == list(range(len(examples.gold)))
    for batch in map(examples.batch, groups):
        assert batch.mask.sum(1).tolist() == examples.split.lengths[batch.members].tolist()
        assert batching.sentences or len(batch.mask) == 1 or batch.mask.numel() <= batching.words


@given(
    st.integers(0, 3).flatmap(
        lambda rank: st.lists(st.tuples(*[st.integers(0, 3)] * rank), min_size=1)
    )
)
def test_gold_of_any_shapes_is_padded_with_zeros(shapes):
    arrays = [np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape) for shape in shapes]
    chosen = np.arange(len(arrays))[::-2].copy()
    for found, index in zip(Ragged(arrays).take(chosen).numpy(), chosen, strict=True):
        assert (found[tuple(map(slice, shapes[index]))] == arrays[index]).all()
        assert found.sum() == arrays[index].sum()


def test_the_papers_schedule():
    module, trainer = torch.nn.Linear(1, 1), Trainer(logger=False)
    trainer.optimizers = [torch.optim.Adam(module.parameters(), 1.0)]
    schedule, stops = PlateauSchedule(2), []
    for epoch, loss in enumerate([3, 4, 2, 2, 5]):
        module.bias.data.fill_(epoch)
        schedule.sum, schedule.rows = loss, 1
        schedule.on_validation_end(trainer, module)
        stops.append(trainer.should_stop)
    schedule.on_train_end(trainer, module)
    assert stops == [False] * 4 + [True]
    assert trainer.optimizers[0].param_groups[0]["lr"] == pytest.approx(1e-3)
    assert module.bias.item() == 2


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_streaming_and_resident_give_the_same_scores_and_seeds_differ(cli, quick, precision):
    def metrics(*overrides):
        return cli("train", *quick, *DEMO, f"precision={precision}", *overrides).metrics

    assert metrics("data_mode=streaming") == metrics("data_mode=resident") != metrics("seed=1")


def test_a_loss_that_is_not_finite_stops_the_run(cli, quick):
    cli("train", *quick, *DEMO, "recipe.learning_rate=1e30").refused("not finite", "learning_rate")


def test_a_slurm_job_is_not_mistaken_for_distributed_training(cli, quick, monkeypatch):
    expected = cli("train", *quick, *DEMO).metrics
    for name, value in {"NTASKS": "4", "JOB_NAME": "x", "PROCID": "2", "LOCALID": "2"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert cli("train", *quick, *DEMO).metrics == expected
