"""Choose the reader for a file.

A reader is a module with `SUFFIXES`, `read(path)` and `describe(path)`. It may also have
`OPENING`, a regular expression that matches the first line of a file in its format.
"""

import re
from pathlib import Path
from types import ModuleType

from probes.data.readers import brackets, conll, textgrid
from probes.data.readers.text import MARKUP, list_files, read_lines


def reader_for(path: Path) -> ModuleType:
    """Choose a reader by the file's suffix, or else by its first line. The default is CoNLL.

    For a folder, the first file with a known suffix decides.
    """
    readers = (brackets, conll, textgrid)
    suffixes = [suffix for reader in readers for suffix in reader.SUFFIXES]
    file = list_files(path, suffixes)[0]
    for reader in readers:
        if file.name.lower().removesuffix(".gz").endswith(reader.SUFFIXES):
            return reader

    lines = (line.strip() for _, line in read_lines(file))
    first_line = next((line for line in lines if line and not MARKUP.fullmatch(line)), "")
    for reader in readers:
        if hasattr(reader, "OPENING") and re.match(reader.OPENING, first_line):
            return reader
    return conll
