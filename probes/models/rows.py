"""Laying texts out as the rows of a language model's batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probes.models.alignment import Aligner
from probes.models.tokens import Tokens

TRIE_TOKENS = 128  # in a row that holds several texts


@dataclass(frozen=True)
class Donor:
    """The text whose vectors another text takes in an interchange."""

    tokens: Tokens  # its wanted tokens match the other's, one for one
    links: Sequence[tuple[int, int]]  # a token of the other, and the token here that it takes


class Target(NamedTuple):
    """One token that is scored."""

    position: int  # in the row, of the logits that predict it
    token_id: int
    text: int  # which of the texts it is in
    token: int  # its place in that text


@dataclass
class Row:
    """One input to the model, with its start and end tokens."""

    ids: list[int]
    targets: list[Target] = field(default_factory=list)
    paths: list[list[int]] = field(default_factory=list)  # in a trie, each text's positions
    donor: list[int] = field(default_factory=list)  # the ids of the row whose vectors it takes
    links: Sequence[tuple[int, int]] = ()  # a position here, and the donor's position


def trie_rows(texts: Sequence[Tokens], aligner: Aligner) -> list[Row]:
    """For a causal model, rows of several texts each, in which a common prefix is stored once."""
    prefix = aligner.prefix
    scored = [index for index, text in enumerate(texts) if text.wanted]
    rows: list[Row] = []
    for index in sorted(scored, key=lambda index: texts[index].ids):
        text = texts[index]
        ids = [*prefix, *text.ids[: text.wanted[-1]]]
        shared = _shared_positions(rows[-1], ids) if rows else []
        if not rows or len(rows[-1].ids) + len(ids) - len(shared) > TRIE_TOKENS:
            rows.append(Row([]))
            shared = []
        row = rows[-1]
        new = ids[len(shared) :]
        path = [*shared, *range(len(row.ids), len(row.ids) + len(new))]
        row.ids += new
        row.paths.append(path)
        row.targets += [
            Target(path[len(prefix) + token - 1], text.ids[token], index, token)
            for token in text.wanted
        ]
    return rows


def _shared_positions(row: Row, ids: Sequence[int]) -> list[int]:
    """Where the row holds the tokens with which both `ids` and its last text begin."""
    positions = []
    for token, position in zip(ids, row.paths[-1], strict=False):
        if row.ids[position] != token:
            break
        positions.append(position)
    return positions


def plain_rows(
    texts: Sequence[Tokens], aligner: Aligner, masked: bool, donors: Sequence[Donor] | None = None
) -> list[Row]:
    """A row for each text, or for a masked model each wanted token, sorted by length."""
    first = len(aligner.prefix)
    rows = []
    for index, text in enumerate(texts):
        if not text.wanted:
            continue
        shift = first if masked else first - 1  # a causal model predicts from the token before
        targets = [Target(token + shift, text.ids[token], index, token) for token in text.wanted]
        by_row = [[target] for target in targets] if masked else [targets]
        of_text = list(map(Row, _input_ids(text, aligner, masked), by_row))
        if donors:
            donor = donors[index]
            for row, ids in zip(of_text, _input_ids(donor.tokens, aligner, masked), strict=True):
                row.donor = ids
                row.links = [(first + here, first + there) for here, there in donor.links]
        rows += of_text
    return sorted(rows, key=_shape)


def _input_ids(text: Tokens, aligner: Aligner, masked: bool) -> list[list[int]]:
    """For a masked model, each wanted token is masked in turn, with the rest of its word."""
    if not masked:
        return [[*aligner.prefix, *text.ids[: text.wanted[-1]]]]
    mask = aligner.tokenizer.mask_token_id
    rows = []
    for wanted in text.wanted:
        ids = [
            mask if index >= wanted and text.words[index] == text.words[wanted] else token
            for index, token in enumerate(text.ids)
        ]
        rows.append([*aligner.prefix, *ids, *aligner.suffix])
    return rows


def batches(rows: Sequence[Row], batch_tokens: int) -> Iterator[list[Row]]:
    """Only tries are padded. Other rows are batched with their neighbours of the same length."""
    for _, alike in groupby(rows, _shape):
        group = list(alike)
        size = max(1, batch_tokens // max(len(row.ids) for row in group))
        for start in range(0, len(group), size):
            yield group[start : start + size]


def _shape(row: Row) -> tuple[int, int]:
    """Equal for rows that may share a batch."""
    return max(len(row.ids), TRIE_TOKENS if row.paths else 0), len(row.donor)


def model_inputs(rows: Sequence[Row]) -> dict[str, Tensor]:
    """The arguments of a forward pass. In a trie, a token sees only those before it on its path."""
    size = max(len(row.ids) for row in rows)
    ids = torch.tensor([row.ids + row.ids[:1] * (size - len(row.ids)) for row in rows])
    if not rows[0].paths:
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    sees = np.tile(np.eye(size, dtype=bool), (len(rows), 1, 1))
    for in_row, row in zip(sees, rows, strict=True):
        for path in row.paths:
            in_row[np.ix_(path, path)] = np.tri(len(path), dtype=bool)
    mask = torch.from_numpy(np.where(sees, 0, -np.inf).astype("f4"))[:, None]
    positions = torch.from_numpy(sees.sum(2) - 1)
    return {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
