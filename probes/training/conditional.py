"""Conditional probing (Hewitt et al. 2021): one probe on a given layer, and one on two layers.

The difference of their bits is biased unless both are fitted equally well, and a probe learns
faster from an input that it is shown twice. So the second probe is shown only what the given layer
does not predict of the other, which leaves what it can express unchanged. Both start from the same
weights and see the same batches, and each keeps the epoch with its own best dev loss.
"""

import copy

import torch
from pytorch_lightning.loggers import Logger
from torch import Tensor

from probes.core.hardware import Hardware
from probes.data.datamodule import DataMode
from probes.data.examples import Examples
from probes.data.store.vectors import input_scaling
from probes.methods.likelihood import LikelihoodProbe
from probes.training.fit import fit
from probes.training.recipe import Recipe

# A residual below this share of a coordinate's size is the rounding of 16-bit vectors.
ROUNDING = 1e-3


def fit_conditional(
    probe: LikelihoodProbe,
    train: Examples,
    dev: Examples,
    recipe: Recipe,
    hardware: Hardware,
    seed: int,
    data_mode: DataMode = "auto",
    logger: Logger | None = None,
) -> None:
    """Train `probe` and its `baseline` in place. The logger follows the fit on both layers."""
    assert probe.baseline is not None
    scaling = residual_scaling(train.scaling_sample(), probe.given_width, recipe.scaling)
    given_alone = scaling.clone()
    given_alone[:, probe.given_width :] = 0
    joined = copy.deepcopy(probe.baseline)
    fit(probe.baseline, train, dev, recipe, hardware, seed, data_mode, scaling=given_alone)
    fit(joined, train, dev, recipe, hardware, seed, data_mode, logger, scaling=scaling)
    probe.eval().load_state_dict(probe.state_dict() | joined.state_dict())


def residual_scaling(sample: Tensor, given_width: int, kind: str) -> Tensor:
    """The matrix that takes a row [g, h] to [g, h - g A], with each part then scaled by `kind`.

    g A is the regression of h on g. From rows (rows, width), gives (width, width).
    """
    sample = sample.double()
    given, layer = sample[:, :given_width], sample[:, given_width:]
    to_given = torch.eye(sample.shape[1], given_width, dtype=sample.dtype)
    identity = torch.eye(layer.shape[1], dtype=sample.dtype)
    to_residual = torch.cat([-_regression(given, layer), identity])
    explained = (sample @ to_residual).norm(dim=0) <= ROUNDING * layer.norm(dim=0)
    to_residual[:, explained] = 0
    return torch.cat([_scaled(part, sample, kind) for part in (to_given, to_residual)], 1).float()


def _regression(given: Tensor, layer: Tensor) -> Tensor:
    """A, such that `given @ A` is near `layer`; (rows, d), (rows, k d) -> (d, k d).

    A ridge keeps a few rows from seeming to explain everything. It would also leave part of a
    copied layer unexplained, so each coordinate is first regressed on its namesake alone.
    """
    rows, width = given.shape
    sizes = given.norm(dim=0).clamp_min(1e-30)
    unit = given / sizes
    identity = torch.eye(width, dtype=given.dtype)
    namesakes = (unit.T @ layer) * identity.repeat(1, layer.shape[1] // width)
    gram = unit.T @ unit + (width / rows) ** 2 * identity
    others = torch.linalg.solve(gram, unit.T @ (layer - unit @ namesakes))
    return (namesakes + others) / sizes[:, None]


def _scaled(matrix: Tensor, sample: Tensor, kind: str) -> Tensor:
    """`matrix`, followed by the input scaling of the rows that it gives."""
    scaling = input_scaling(sample @ matrix, kind)
    if scaling is None:
        return matrix
    return matrix * scaling if scaling.ndim == 1 else matrix @ scaling.double()
