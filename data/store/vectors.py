"""Stored activations as a table of rows, resident on the device or streamed from disk."""

import warnings
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from probes.data.store.entry import Entry, Pieces

# Standardising a near-constant dimension would make it huge, so its scaled mean is capped at this.
_LARGEST_OFFSET = 30
_BLOCK_ROWS = 2048
# Enough rows for a dimension's spread to within about 1%.
_SAMPLE_ROWS = 8192


class Vectors:
    """One row for each word: the entries of one or more layers side by side.

    `scaling`, (width,) or (width, width), multiplies each row. A resident table holds exactly
    the values that streaming computes, so the two give the same fit.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        device: torch.device | str = "cpu",
        dtype: torch.dtype = torch.float32,
        scaling: Tensor | None = None,
    ) -> None:
        self.entries = entries
        self.device = torch.device(device)
        self.dtype = dtype
        self.scaling = None if scaling is None else scaling.to(self.device)
        self.width = sum(entry.values.shape[1] for entry in entries)
        self._layers: list[tuple[Tensor | Pieces, Tensor | None]] = []
        for entry in entries:
            # Scales are usually all 1, and then the multiplication can be skipped.
            scales = None if (entry.scales == 1).all() else torch.tensor(entry.scales)
            self._layers.append((_as_tensor(entry.values), scales))
        self._table: Tensor | None = None

    def __len__(self) -> int:
        return len(self.entries[0].scales) if self.entries else 0

    @property
    def resident_bytes(self) -> int:
        """The memory that `make_resident` would take on the device."""
        return len(self) * self.width * self.dtype.itemsize

    @property
    def is_resident(self) -> bool:
        """Whether the rows are on the device, and not read from disk at each call."""
        return self._table is not None

    def make_resident(self) -> Self:
        """Read and scale every row once, and keep the table on the device."""
        table = torch.empty(len(self), self.width, dtype=self.dtype, device=self.device)
        for start in range(0, len(self), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            table[block] = self._read(block)
        self._table = table
        return self

    def take(self, rows: Tensor | np.ndarray) -> Tensor:
        """Gather rows by their numbers, of any shape (...), giving (..., width)."""
        rows = torch.as_tensor(rows)
        if self._table is not None:
            gathered = self._table.index_select(0, rows.flatten().to(self.device))
        elif self.entries:
            gathered = self._read(rows.flatten().cpu()).to(self.dtype)
        else:  # a baseline that reads no model
            gathered = torch.empty(rows.numel(), 0, device=self.device)
        return gathered.view(*rows.shape, self.width)

    def sample(self, most: int = _SAMPLE_ROWS) -> Tensor:
        """Return up to `most` evenly spaced rows, (rows, width)."""
        return self.take(np.linspace(0, len(self) - 1, min(most, len(self))).astype(np.int64))

    def _read(self, rows: Tensor | slice) -> Tensor:
        """Read rows from the entries, and scale them on the device in float32."""
        parts = []
        for values, scales in self._layers:
            if isinstance(values, Pieces):
                part = torch.from_numpy(values[rows if isinstance(rows, slice) else rows.numpy()])
            else:
                part = values[rows] if isinstance(rows, slice) else values.index_select(0, rows)
            # Move first and widen afterwards, so that the copy is in 16 bits.
            part = part.to(self.device).to(torch.float32, copy=True)
            if scales is not None:
                part.mul_(scales[rows, None].to(self.device))
            parts.append(part)
        joined = parts[0] if len(parts) == 1 else torch.cat(parts, 1)
        if self.scaling is None:
            return joined
        return joined.mul_(self.scaling) if self.scaling.ndim == 1 else joined @ self.scaling


def _as_tensor(values: np.ndarray | Pieces) -> Tensor | Pieces:
    if isinstance(values, Pieces):
        return values
    with warnings.catch_warnings():  # torch has no read-only tensors; nothing writes to this one
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(values)


def input_scaling(sample: Tensor, kind: str) -> Tensor | None:
    """Estimate what to multiply rows by, from a sample (rows, width).

    "standardise" gives 1 / sd, (width,). "whiten" gives (Σ + λI)^(-1/2), (width, width), where λ
    is the mean eigenvalue of the covariance Σ. "none" gives None. Rows are never centred,
    because depth and curvature depend on the origin.
    """
    if kind == "none":
        return None
    sample = sample.double()
    if kind == "whiten":
        covariance = torch.atleast_2d(sample.T.cov(correction=0))
        eigenvalues, axes = torch.linalg.eigh(covariance)
        regularised = (eigenvalues + eigenvalues.mean()).clamp_min(1e-30)
        return ((axes * regularised.rsqrt()) @ axes.T).float()
    variance, mean = torch.var_mean(sample, 0, correction=0)
    spread = torch.maximum(variance.sqrt(), mean.abs() / _LARGEST_OFFSET)
    return torch.where(spread > 0, 1 / spread, 1).float()
