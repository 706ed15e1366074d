"""The distance probe on EWT: our fit, a bare projection, and the paper's recipe written plainly.

The plain baseline takes about ten minutes on two cores; `--skip-baseline` leaves it out.
Other arguments are overrides, such as precision=fp32.
"""

import argparse
import math
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks.harness import seconds, training
from probes.data.examples import Examples

Item = tuple[Tensor, Tensor]  # a sentence's vectors and gold distances


def bare_projection(vectors: Tensor, rank: int) -> float:
    """The least time for one epoch of the projection and its gradient, over two batch sizes."""
    weight = torch.randn(rank, vectors.shape[1], dtype=vectors.dtype)

    def epoch(words: int) -> None:
        for batch in vectors.split(words):
            _ = (batch @ weight.T).T @ batch

    return min(seconds(lambda: epoch(words)) for words in (512, 2048) * 3)  # noqa: B023


def plain_loss(weight: Tensor, items: Sequence[Item]) -> Tensor:
    """The mean distance loss of a batch, by way of an n x n x rank tensor of differences."""
    points = pad_sequence([vectors for vectors, _ in items], batch_first=True) @ weight.T
    predicted = (points[:, :, None] - points[:, None]).square().sum(-1)
    gold, scale = torch.zeros_like(predicted), torch.zeros_like(predicted)
    for row, (_, distances) in enumerate(items):
        size = len(distances)
        gold[row, :size, :size], scale[row, :size, :size] = distances, 1 / size**2
    return ((predicted - gold).abs() * scale).sum() / len(items)


def plain_fit(weight: Tensor, train: list[Item], dev: list[Item]) -> None:
    """Train by Hewitt and Manning's recipe, and copy the best matrix into `weight`."""
    torch.manual_seed(0)
    trained = torch.empty_like(weight).uniform_(-0.05, 0.05).requires_grad_()
    optimizer = torch.optim.Adam([trained], 1e-3)
    best = math.inf
    stale = 0  # epochs since the best one
    for _ in range(30):
        for chosen in torch.randperm(len(train)).split(20):
            optimizer.zero_grad()
            plain_loss(trained, [train[index] for index in chosen.tolist()]).backward()
            optimizer.step()
        with torch.no_grad():
            loss = sum(float(plain_loss(trained, dev[i : i + 20])) for i in range(0, len(dev), 20))
            if loss < best:
                best, stale = loss, 0
                weight.copy_(trained)
                continue
        stale += 1
        optimizer.param_groups[0]["lr"] *= 0.1
        if stale == 5:
            return


def items(examples: Examples) -> list[Item]:
    """Each sentence's vectors and gold distances."""
    batches = examples.scoring_batches()
    return [
        pair
        for batch in batches
        for pair in zip(batch.vectors, batch.gold["distances"], strict=True)
    ]


def main() -> None:
    """Time three of our fits, the bare projection and, unless it is skipped, the baseline."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip-baseline", action="store_true")
    options, overrides = parser.parse_known_args()
    fit = training("probe=distance", "device=cpu", *overrides)
    with tempfile.TemporaryDirectory() as folder:
        runs = [fit.run(Path(folder)) for _ in range(3)]
    ours = statistics.median(run.seconds["fit"] for run in runs)
    setup, hardware = fit.setup, fit.setup.hardware
    print(f"{torch.get_num_threads()} threads, {hardware.precision}")
    print(f"our fit: {ours:.2f} s, dev UUAS {100 * (runs[0].metrics['dev/uuas'] or 0):.2f}")
    splits = list(setup.corpus.splits.values())
    print(f"finding and verifying the entries: {seconds(lambda: setup.vectors(splits)):.2f} s")
    train, dev, _ = setup.examples(splits, {})
    vectors = train.vectors.take(torch.arange(len(train.vectors)))
    for dtype in dict.fromkeys((hardware.dtype, torch.float32)):
        bare = bare_projection(vectors.to(dtype), fit.experiment.rank)
        print(f"bare projection in {dtype}: {bare:.2f} s; the fit takes {ours / bare:.1f}x that")
    if not options.skip_baseline:
        data = items(train), items(dev)
        weight = fit.probe.projections()[0].weight
        plain = seconds(lambda: plain_fit(weight, *data))
        uuas = fit.scorer.score(dev).tally("uuas").value() or 0
        print(f"plain baseline: {plain:.0f} s, dev UUAS {100 * uuas:.2f}; {plain / ours:.0f}x ours")


if __name__ == "__main__":
    main()
