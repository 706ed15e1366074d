"""A large CoNLL file is parsed and checked once, and after that read from the cache.

On EWT this saves about 1.4 seconds, which is over a tenth of a fit whose vectors are stored.
"""

import base64
from dataclasses import fields
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from probes.core.files import file_checksum
from probes.core.workspace import Workspace
from probes.data import sentence
from probes.data.readers import conll, text
from probes.data.sentence import Sentence

FORMAT = 1
# A smaller file is quick anyway, and a larger one would take too much memory to encode.
SMALLEST_BYTES = 500_000
LARGEST_BYTES = 200_000_000


def read_conll(path: Path, workspace: Workspace) -> list[Sentence]:
    """Read as `conll.read` does, from the cache unless the file or the reader's code changed."""
    try:
        if not (path.is_file() and SMALLEST_BYTES <= path.stat().st_size <= LARGEST_BYTES):
            return conll.read(path)
        code = [file_checksum(Path(str(module.__file__))) for module in (conll, text, sentence)]
        key = ["sentences", FORMAT, code, str(path), file_checksum(path)]
    except OSError:  # the reader says what is wrong
        return conll.read(path)
    columns = workspace.remember(key, lambda: _encode(conll.read(path)))
    rows = zip(*map(_decode, columns.values()), strict=True)
    return [Sentence(**dict(zip(columns, row, strict=True))) for row in rows]


def _encode(sentences: list[Sentence]) -> dict[str, Any]:
    """Convert sentences to JSON, with a column for each field that is not at its default."""
    columns: dict[str, Any] = {}
    for field in fields(Sentence):
        values = [getattr(parsed, field.name) for parsed in sentences]
        if all(value == field.default for value in values):
            continue
        columns[field.name] = _encode_tuples(values) if isinstance(values[0], tuple) else values
    return columns


def _encode_tuples(tuples: list[tuple[Any, ...]]) -> dict[str, Any]:
    """Store each distinct item once, and the tuples as their sizes and base64 item numbers."""
    items = list(dict.fromkeys(chain.from_iterable(tuples)))
    number_of = {item: number for number, item in enumerate(items)}
    dtype = np.min_scalar_type(len(items)).newbyteorder("<")
    codes = np.fromiter(map(number_of.__getitem__, chain.from_iterable(tuples)), dtype)
    return {
        "items": items,
        "type": dtype.str,
        "codes": base64.b64encode(codes.tobytes()).decode(),
        "sizes": list(map(len, tuples)),
    }


def _decode(column: Any) -> list[Any]:
    """Return a column's value for each sentence."""
    if isinstance(column, list):
        return column
    # JSON has turned items that were tuples into lists.
    restored = (tuple(item) if isinstance(item, list) else item for item in column["items"])
    items = np.fromiter(restored, object)
    codes = np.frombuffer(base64.b64decode(column["codes"]), column["type"])
    flat = tuple(items[codes].tolist())
    offsets = np.cumsum([0, *column["sizes"]]).tolist()
    return [flat[start:end] for start, end in pairwise(offsets)]
