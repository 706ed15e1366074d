"""The user's own files: CoNLL, bracketed trees and raw text."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Literal

from probes.data.corpora.base import SPLITS, FileDataset, Request, UserPath
from probes.data.readers import brackets
from probes.data.readers.parsing import Layout, Parser, parse_files
from probes.data.readers.remembered import read_conll
from probes.data.readers.text import list_files
from probes.data.sentence import Corpus

WSJ_SPLITS = dict.fromkeys(range(2, 22), "train") | {22: "dev", 23: "test"}

_WSJ_FILE = re.compile(r"wsj_(\d\d)\d\d\.", re.IGNORECASE)


class ConlluFiles(FileDataset):
    """`dataset=conllu`: CoNLL-U, CoNLL-U Plus or CoNLL-X files."""

    def read(self, request: Request) -> Corpus:
        """Read the named files."""
        return self.read_files(request, lambda path: read_conll(path, request.workspace))


class BracketFiles(FileDataset):
    """`dataset=ptb`: any bracketed trees, or the Penn Treebank with its standard split."""

    own_files_kind = "ptb"

    def read(self, request: Request) -> Corpus:
        """Split by WSJ section if one folder has train, dev and test sections; else by file."""
        if self.dev or self.test:
            return self.read_files(request, brackets.read)
        root = Path(self.train) if self.train else request.workspace.data_dir / "ptb"
        files = list_files(root, brackets.SUFFIXES) if root.is_dir() else []
        files_by_split: dict[str | None, list[Path]] = defaultdict(list)
        for file in files:
            files_by_split[WSJ_SPLITS.get(wsj_section(file))].append(file)
        if not all(files_by_split[name] for name in SPLITS):
            return self.read_files(request, brackets.read)
        splits = {
            name: brackets.read_files(files_by_split[name], root)
            for name in (SPLITS if request.training else SPLITS[1:])
        }
        note = (
            f"{root} has the standard WSJ split: sections 02-21 for train, 22 for dev and 23 for "
            f"test. {len(files_by_split[None]):,} files lie outside them and are not used."
        )
        missing = sorted(WSJ_SPLITS.keys() - set(map(wsj_section, files)))
        if missing:
            listed = ", ".join(f"{section:02}" for section in missing)
            note += f" These sections are missing: {listed}."
        return self.corpus(splits, [note])


def wsj_section(file: Path) -> int:
    """Return the section of a file named like wsj_2201.mrg or in a folder like 22, or else -1."""
    match = _WSJ_FILE.match(file.name)
    if match:
        return int(match[1])
    return int(file.parent.name) if re.fullmatch("[0-9]{2}", file.parent.name) else -1


class RawText(FileDataset):
    """`dataset=text`: plain text, which Stanza tokenises, tags and parses."""

    own_files_kind = "text"

    provenance: Literal["automatic"] = "automatic"
    language: str = "en"
    layout: Layout = "paragraphs"
    stanza_dir: UserPath | None = None  # None means Stanza's own folder

    def read(self, request: Request) -> Corpus:
        """Parse the named files, or fetch their parses from the cache."""
        workspace = request.workspace
        parser = Parser(self.language, request.target, workspace, self.stanza_dir, self.layout)
        return self.read_files(request, lambda path: parse_files(path, parser))
