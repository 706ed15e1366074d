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
SMALLEST_BYTES, LARGEST_BYTES = 500_000, 200_000_000


def read_conll(path: Path, workspace: Workspace) -> list[Sentence]:
    """What `conll.read` gives. A change to the file, or to the reader's own code, is noticed."""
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
    """The values of each field that is set. Tuples are indices into their distinct items."""
    columns: dict[str, Any] = {}
    for field in fields(Sentence):
        values = [getattr(each, field.name) for each in sentences]
        if all(value == field.default for value in values):
            continue
        if not isinstance(values[0], tuple):
            columns[field.name] = values
            continue
        index = {item: i for i, item in enumerate(dict.fromkeys(chain.from_iterable(values)))}
        kind = np.min_scalar_type(len(index)).newbyteorder("<")
        codes = np.fromiter(map(index.__getitem__, chain.from_iterable(values)), kind)
        packed, sizes = base64.b64encode(codes.tobytes()).decode(), list(map(len, values))
        columns[field.name] = {"items": [*index], "type": kind.str, "codes": packed, "sizes": sizes}
    return columns


def _decode(column: Any) -> list[Any]:
    if isinstance(column, list):
        return column
    items = np.fromiter((tuple(x) if isinstance(x, list) else x for x in column["items"]), object)
    flat = tuple(items[np.frombuffer(base64.b64decode(column["codes"]), column["type"])].tolist())
    return [flat[start:end] for start, end in pairwise(np.cumsum([0, *column["sizes"]]).tolist())]
