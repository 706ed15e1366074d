"""The offset probe against its formula written out, and on planted translations."""

import csv
import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import probes
from probes.core.errors import ProbesError
from probes.data.examples import SentenceExamples
from probes.data.readers import conll
from probes.data.sentence import Split
from probes.data.stimuli.grammar import sentences
from probes.data.store.entry import Entry
from probes.data.store.vectors import Vectors
from probes.data.targets.dependency import DependencyTarget
from probes.decoders.dependency import likeliest_tree
from probes.methods.base import Blueprint
from probes.methods.offset import Offset
from probes.scoring.dependency import DependencyScorer
from tests.support import DEMO, sentence

WIDTH = 6


def random_probe(items, rank=4, known=None, scale=0.3, kind=Offset, **settings):
    method, target = kind(**settings), DependencyTarget()
    labels = {"relations": known} if known else method.labels(items)
    probe = method.build(Blueprint(WIDTH, rank, target, labels)).eval()
    torch.manual_seed(0)
    for name, parameter in probe.named_parameters():
        parameter.data.normal_(0, scale if name == "projection.weight" else scale / 30)
    split = Split("dev", items)
    values = np.random.default_rng(0).normal(size=(split.words, WIDTH)).astype("f4")
    vectors = Vectors([Entry(values, np.ones(len(values), "f4"), {})])
    gold = [target.gold(item) | method.gold(item, target, labels) for item in items]
    return probe, SentenceExamples(split, vectors, gold)


@torch.no_grad()
def written_out(probe, vectors, mirror):
    """For each word, the log-probability of each (head, relation), and of (-1, "root")."""
    z, (offsets, biases, root, root_bias) = probe.projection(vectors).double(), probe.terms()
    heads, dependents = z, z * torch.tensor([1, 1, -1, -1] if mirror else [1, 1, 1, 1])
    for j in range(len(z)):
        scores = {(-1, "root"): float(root.double() @ z[j] + root_bias)}
        for i, (c, name) in itertools.product(
            set(range(len(z))) - {j}, enumerate(probe.blueprint.labels["relations"])
        ):
            scores[i, name] = float(
                biases[c] - (heads[i] - dependents[j] - offsets[c]).square().sum()
            )
        total = float(torch.tensor(list(scores.values()), dtype=torch.float64).logsumexp(0))
        yield {choice: score - total for choice, score in scores.items()}


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("scale", [0.3, 1.0])
def test_loss_and_bits_are_those_of_the_formula(mirror, scale):
    items = [*sentences(4, 0), sentence("yes", relations=("root",))]
    probe, examples = random_probe(items, mirror=mirror, scale=scale)
    nats = 0.0
    for index, item in enumerate(items):
        tables = written_out(probe, examples.batch(np.array([index])).vectors[0], mirror)
        nats -= sum(t[h - 1, r] for t, h, r in zip(tables, item.heads, item.types, strict=True))
    padded = examples.batch(np.arange(len(items)))
    assert probe.loss(padded).item() == pytest.approx(nats, rel=1e-4)
    bits = DependencyScorer(probe, "upos").score(examples).tally("bits").value()
    assert bits == pytest.approx(nats / math.log(2) / examples.split.words, rel=1e-5)


@pytest.mark.parametrize("mirror", [False, True])
def test_each_arc_has_its_likeliest_relation(mirror):
    probe, examples = random_probe(sentences(3, 0), mirror=mirror)
    vectors, known = examples.batch(np.array([0])).vectors, probe.blueprint.labels["relations"]
    outputs = {name: value[0].detach() for name, value in probe.predict(vectors).items()}
    for j, table in enumerate(written_out(probe, vectors[0], mirror)):
        assert outputs["roots"][j] == pytest.approx(table[-1, "root"], abs=1e-4)
        for i in set(range(vectors.shape[1])) - {j}:
            best = max(known, key=lambda name: table[i, name])
            assert known[outputs["types"][j, i]] == best
            assert outputs["arcs"][j, i] == pytest.approx(table[i, best], abs=1e-4)


def test_a_probe_that_knows_nothing_costs_the_uniform_code():
    item = sentence("a b c", (2, 0, 2), relations=("x", "root", "new"))
    probe, examples = random_probe([item], known=["x", "y"], scale=1e-9)
    code = probe.code(examples.batch(np.array([0])))
    # Two other words by two relations, or the root. The unseen relation is left out.
    assert [part.item() for part in code] == pytest.approx([2 * math.log(5), 2 * math.log(5), 2])
    notes = DependencyScorer(probe, "none").score(examples).notes
    assert any("bits leaves out" in note for note in notes)


@given(st.integers(1, 5), st.integers(0, 1000))
def test_the_likeliest_tree_is_the_best_of_all_trees(size, seed):
    random = np.random.default_rng(seed)
    arcs, roots = random.normal(size=(size, size)), 3 * random.normal(size=size)

    def is_tree(parents):
        nodes = list(range(size))
        for _ in range(size):
            nodes = [parents[node] for node in nodes if node >= 0]
        return parents.count(-1) == 1 and all(node < 0 for node in nodes)

    def total(parents):
        return sum(roots[j] if i < 0 else arcs[j, i] for j, i in enumerate(parents))

    best = max(filter(is_tree, itertools.product(range(-1, size), repeat=size)), key=total)
    assert tuple(likeliest_tree(arcs, roots, np.ones(size, bool))) == best


def test_a_training_step_never_waits_for_the_device():
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            called.add(function.overloadpacket.__name__)
            return function(*arguments, **(keywords or {}))

    probe, examples = random_probe(sentences(4, 0))
    probe.train().prepare(examples, 0)
    batch, called = examples.batch(np.arange(4)), set()
    with Recorder():
        probe.loss(batch).backward()
    assert "bmm" in called
    assert not called & {"nonzero", "_local_scalar_dense", "index", "index_put", "masked_select"}


@pytest.mark.parametrize("mirror", [False, True])
def test_planted_translations_are_read_back(mirror, tmp_path):
    random, names = np.random.default_rng(0), ["a", "b", "c", "d", "e", "f"]
    turn = np.linalg.qr(random.normal(size=(12, 12)))[0]

    def planted():
        """Each relation is a step along its own axis; the root is marked, and the rest is noise."""
        heads, relations, points = [0], ["root"], np.zeros((6, 12))
        for word, axis in enumerate(random.permutation(6)[:5], 1):
            heads.append(int(random.integers(word)) + 1)
            relations.append(names[axis])
            points[word] = points[heads[-1] - 1] - np.eye(12)[axis]
        points[:, :6] += 0.1 * random.normal(size=6)
        points[0, 6], points[:, 7:] = 1, random.normal(size=(6, 5))
        return points @ turn, heads, relations

    train, test = (list(zip(*(planted() for _ in range(n)), strict=True)) for n in (150, 30))
    probe = probes.fit(*train, probe="offset", rank=16, settings={"probe.mirror": mirror})
    assert probe.score(*test)["tree_las"] > 0.95
    probe.save(tmp_path)
    loaded = probes.load(tmp_path)
    tree = loaded.parse(test[0][0])
    assert (list(tree.heads), list(tree.relations)) == (test[1][0], test[2][0])
    assert loaded.B.shape == (16, 12)
    with pytest.raises(ProbesError, match="needs relation labels"):
        probes.fit(*train[:2], probe="offset")


def test_a_run_agrees_with_its_files_and_repeats(cli, quick):
    run = cli("train", *quick, *DEMO, "probe=offset", "figures=true")
    metrics = run.metrics
    with (run.folder / "scores" / "dev-words.csv").open() as file:
        rows = list(csv.DictReader(file))
    scored = [row for row in rows if row["scored"] == "1"]
    attached = [row for row in scored if row["head"] == row["gold_head"]]
    labelled = [row for row in attached if row["relation"] == row["gold_relation"]]
    arcs = {(row["sentence"], row["word"], row["head"]) for row in rows}
    turned = [r for r in scored if (r["sentence"], r["gold_head"], r["word"]) in arcs]
    roots = [row["head"] == "0" for row in rows if row["gold_head"] == "0"]
    assert metrics["dev/uuas"] == pytest.approx(np.mean([int(row["found"]) for row in scored]))
    assert metrics["dev/uuas"] == pytest.approx((len(attached) + len(turned)) / len(scored))
    assert metrics["dev/tree_uas"] == pytest.approx(len(attached) / len(scored))
    assert metrics["dev/tree_las"] == pytest.approx(len(labelled) / len(scored))
    assert metrics["dev/root_acc"] == pytest.approx(np.mean(roots))
    assert conll.read(run.folder / "predictions" / "dev.conllu")  # which refuses all but trees
    figures = {path.stem for path in (run.folder / "figures").iterdir()}
    assert figures >= {"trees", "edge_pca", "type_cosines"}
    assert cli("evaluate", f"run={run.folder}", "figures=false").metrics == metrics
    assert cli("train", *quick, *DEMO, "probe=offset").metrics == metrics
    assert "root" in cli("parse", run.folder, "The dog sleeps.").out


@pytest.mark.parametrize(
    ("setting", "phrase"),
    [
        ("decoder=sign", "decoder=arborescence"),
        ("target=constituency", "relations"),
        ("target=enhanced", "one head"),
    ],
)
def test_refusals(cli, quick, setting, phrase):
    cli("train", *quick, *DEMO, "probe=offset", setting).refused(phrase)
