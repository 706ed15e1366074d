"""A published constituency treebank, found in `data_dir` or downloaded document by document."""

import hashlib
import logging
from dataclasses import replace
from importlib import resources
from pathlib import Path

from probes.core.errors import ProbesError
from probes.core.files import write_atomically
from probes.data.corpora.base import SPLITS, Dataset, Request
from probes.data.download import fetch
from probes.data.readers import brackets
from probes.data.readers.text import read_lines
from probes.data.sentence import Corpus

log = logging.getLogger(__name__)


class PublishedBrackets(Dataset):
    own_files_kind = "ptb"

    folder: str  # in data_dir; documents/<folder>.txt lists each split's documents
    url: str  # with {document} in it
    sha256: dict[str, str]  # the `checksum` of each split

    def read(self, request: Request) -> Corpus:
        splits, notes = {}, []
        for split in SPLITS if request.training else SPLITS[1:]:
            path = request.workspace.data_dir / self.folder / f"{split}.ptb"
            if not path.exists():
                self._download(split, path)
            splits[split] = brackets.read(path)
            if checksum("\n".join(line for _, line in read_lines(path))) != self.sha256[split]:
                notes.append(f"{path.name} differs from the published trees; it is used as it is.")
                # The listing may no longer say which tree is whose.
                splits[split] = [replace(sentence, document="") for sentence in splits[split]]
        return self.corpus(splits, notes)

    def _download(self, split: str, path: Path) -> None:
        by_hand = (
            f"Put the {split} trees at {path}, and the other splits beside it, or set data_dir. "
            "dataset=demo target=constituency needs no download."
        )
        listing = resources.files(self.package) / "documents" / f"{self.folder}.txt"
        if not listing.is_file():
            raise ProbesError(f"dataset.folder={self.folder} cannot be downloaded. {by_hand}")
        rows = map(str.split, listing.read_text().splitlines())
        names = [name for home, name in rows if home == split]
        log.info("Downloading %d documents from %s", len(names), self.url)
        urls = (self.url.replace("{document}", name) for name in names)
        documents = [fetch(url, by_hand).decode("utf-8-sig", "replace").strip() for url in urls]
        text = "\n\n".join(documents) + "\n"
        if (found := checksum(text)) != self.sha256[split]:
            raise ProbesError(
                f"The download of {self.label}'s {split} split was cut short or altered (SHA-256 "
                f"checksum {found[:12]}, expected {self.sha256[split][:12]}), and was not kept. "
                f"Try again. {by_hand}"
            )
        index = path.with_name(brackets.DOCUMENTS)
        lines = [line for _, line in read_lines(index)] if index.exists() else []
        lines = [line for line in lines[1:] if not line.startswith(f"{split}\t")]
        for name, document in zip(names, documents, strict=True):
            trees = list(brackets.trees(enumerate(document.split("\n"), 1), name))
            lines.append(f"{split}\t{name}\t{len(trees)}")
        write_atomically(index, "\n".join(["split\tdocument\ttrees", *lines, ""]))
        write_atomically(path, text)


def checksum(text: str) -> str:
    """SHA-256 of the tokens joined by spaces, so that it holds however documents are joined."""
    return hashlib.sha256(" ".join(brackets.tokens(text)).encode()).hexdigest()
