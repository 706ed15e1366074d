"""Many edited copies of a text in one row of a batch, which holds their common start once.

A branch is a text from its edited token on. Under a 4-D mask it sees itself, and the unedited
tokens before the edit. A row with one branch is simply the whole text, which any model can read.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

TRUNK = -1  # in place of a branch's number: an unedited token
# Attention costs more in longer rows, and shorter ones repeat the start of a text more often.
ROW_TOKENS = 192
# The logits of a batch take this many times the vocabulary, in floats.
_MOST_BRANCHES = 512


class Branch(NamedTuple):
    """One edit of one example."""

    number: int
    example: int
    fork: int  # the position of the edited token
    length: int  # of the text


@dataclass
class Row:
    """The tokens of some branches, with those that they share."""

    # For each token: its example, its position in that text, and its branch's number and fork.
    tokens: list[tuple[int, int, int, int]] = field(default_factory=list)
    branches: int = 0
    _shared: dict[int, int] = field(default_factory=dict)  # by example, the trunk's length

    def size_with(self, branch: Branch) -> int:
        """How many tokens it would hold."""
        missing = max(0, branch.fork - self._shared.get(branch.example, 0))
        return len(self.tokens) + missing + branch.length - branch.fork

    def add(self, branch: Branch) -> None:
        """Append what is missing before the fork, and then the branch."""
        number, example, fork, length = branch
        shared = self._shared.get(example, 0)
        self.tokens += [(example, position, TRUNK, position) for position in range(shared, fork)]
        self.tokens += [(example, position, number, fork) for position in range(fork, length)]
        self._shared[example] = max(shared, fork)
        self.branches += 1


@dataclass(frozen=True)
class Batch:
    """Rows, padded to one size. Each array is (rows, tokens), and is as in `Row.tokens`."""

    example: np.ndarray
    position: np.ndarray
    branch: np.ndarray
    fork: np.ndarray
    is_plain: bool  # whether each row is one whole text

    def attention(self, device: torch.device) -> dict[str, Tensor]:
        """The arguments of a forward pass that say which tokens see which."""
        if self.is_plain:
            return {"attention_mask": torch.ones(self.example.shape, dtype=torch.long)}
        example, position, branch, fork = (
            torch.from_numpy(array).to(device)
            for array in (self.example, self.position, self.branch, self.fork)
        )
        # Queries run along the second axis, and keys along the third.
        same_text = example[:, :, None] == example[:, None]
        before_fork = (branch == TRUNK)[:, None] & (position[:, None] < fork[:, :, None])
        same_branch = branch[:, :, None] == branch[:, None]
        not_later = position[:, None] <= position[:, :, None]
        sees = same_text & (before_fork | (same_branch & not_later))
        return {
            "attention_mask": torch.where(sees, 0, -math.inf)[:, None],
            "position_ids": position,
        }


def shared_batches(branches: Sequence[Branch], row_tokens: int, tokens: int) -> Iterator[Batch]:
    """Batches of about `tokens`, in rows of at most `row_tokens`, which every text must fit."""
    pending: list[Branch] = []
    whole = Row()  # the pending branches as one row, to count their tokens
    for branch in sorted(branches, key=lambda branch: branch.example):
        if pending and (whole.size_with(branch) > tokens or len(pending) == _MOST_BRANCHES):
            yield _balanced(pending, len(whole.tokens), row_tokens)
            pending, whole = [], Row()
        pending.append(branch)
        whole.add(branch)
    if pending:
        yield _balanced(pending, len(whole.tokens), row_tokens)


def _balanced(branches: Sequence[Branch], tokens: int, row_tokens: int) -> Batch:
    """Rows of nearly one size, so that little of the batch is padding."""
    longest = max(branch.length for branch in branches)
    count = math.ceil(tokens / max(row_tokens - longest, longest))
    size = min(row_tokens, math.ceil(tokens / count) + longest)
    rows = [Row()]
    for branch in branches:
        if rows[-1].size_with(branch) > size:
            rows.append(Row())
        rows[-1].add(branch)
    return _batch(rows, is_plain=False)


def plain_batches(branches: Sequence[Branch], tokens: int) -> Iterator[Batch]:
    """A row for each branch, among others of its length."""
    by_length = sorted(branches, key=lambda branch: branch.length)
    for length, group in groupby(by_length, lambda branch: branch.length):
        alike = list(group)
        size = min(max(1, tokens // length), _MOST_BRANCHES)
        for start in range(0, len(alike), size):
            rows = []
            for branch in alike[start : start + size]:
                rows.append(Row())
                rows[-1].add(branch)
            yield _batch(rows, is_plain=True)


def _batch(rows: Sequence[Row], is_plain: bool) -> Batch:
    size = max(len(row.tokens) for row in rows)
    # Padding is a first token in a branch of its own, which nothing else sees.
    padding = (rows[0].tokens[0][0], 0, TRUNK - 1, 0)
    table = np.array([row.tokens + [padding] * (size - len(row.tokens)) for row in rows])
    example, position, branch, fork = np.ascontiguousarray(table.transpose(2, 0, 1))
    return Batch(example, position, branch, fork, is_plain)
