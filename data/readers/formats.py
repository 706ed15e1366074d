"""Which reader a file needs.

A reader is a module with `SUFFIXES`, `read(path)` and `describe(path)`, and optionally `OPENING`,
a pattern for how a file in its format begins.
"""

import re
from pathlib import Path
from types import ModuleType

from probes.data.readers import brackets, conll, textgrid
from probes.data.readers.text import MARKUP, list_files, read_lines


def reader_for(path: Path) -> ModuleType:
    """By suffix, else by the first line of text, else CoNLL."""
    readers = (brackets, conll, textgrid)
    file = list_files(path, [suffix for reader in readers for suffix in reader.SUFFIXES])[0]
    for reader in readers:
        if file.name.lower().removesuffix(".gz").endswith(reader.SUFFIXES):
            return reader
    lines = (line.strip() for _, line in read_lines(file))
    first = next((line for line in lines if line and not MARKUP.fullmatch(line)), "")
    return next((r for r in readers if re.match(getattr(r, "OPENING", "(?!)"), first)), conll)
