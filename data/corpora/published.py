"""Published treebanks, found in `data_dir` or downloaded; and the built-in synthetic corpus."""

import hashlib
import logging
import tempfile
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Literal

from probes.core.errors import ProbesError
from probes.core.files import download, write_atomically
from probes.core.parts import Natural, Positive
from probes.data.corpora.base import SPLITS, Dataset, Request, hold_out
from probes.data.readers import brackets
from probes.data.readers.remembered import read_conll
from probes.data.readers.text import read_lines
from probes.data.sentence import Corpus
from probes.data.stimuli.grammar import sentences

log = logging.getLogger(__name__)


class PublishedTreebank(Dataset):
    folder: str
    url: str  # with {split} in it
    sha256: dict[str, str]

    def read(self, request: Request) -> Corpus:
        splits, notes = {}, []
        for split in SPLITS if request.training else SPLITS[1:]:
            url = self.url.replace("{split}", split)
            path = request.workspace.data_dir / self.folder / url.rpartition("/")[2]
            if not path.exists():
                download(url, self.sha256[split], path, _by_hand(path))
            splits[split] = read_conll(path, request.workspace)
            if hashlib.sha256(path.read_bytes()).hexdigest() != self.sha256[split]:
                notes.append(f"{path.name} differs from the published file; it is used as it is.")
        return self.corpus(splits, notes)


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
        by_hand = _by_hand(path)
        listing = resources.files("probes.data.corpora") / "documents" / f"{self.folder}.txt"
        if not listing.is_file():
            raise ProbesError(f"dataset.folder={self.folder} cannot be downloaded. {by_hand}")
        rows = map(str.split, listing.read_text().splitlines())
        names = [name for home, name in rows if home == split]
        log.info("Downloading %d documents from %s", len(names), self.url)
        urls = (self.url.replace("{document}", name) for name in names)
        with tempfile.TemporaryDirectory() as folder:
            files = [
                download(url, None, Path(folder, str(i)), by_hand) for i, url in enumerate(urls)
            ]
            documents = [file.read_text("utf-8-sig", "replace").strip() for file in files]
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


def _by_hand(path: Path) -> str:
    return (
        f"Put the file at {path}, and the other splits beside it, or set data_dir. "
        "dataset=demo needs no download."
    )


class DemoCorpus(Dataset):
    provenance: Literal["synthetic"] = "synthetic"
    sentences: Positive = 1500
    grammar_seed: Natural = 0

    def read(self, request: Request) -> Corpus:
        generated = [
            replace(sentence, name=f"demo-{position + 1}", position=position)
            for position, sentence in enumerate(sentences(self.sentences, self.grammar_seed))
        ]
        return self.corpus(hold_out(generated, ["dev", "test"], self.grammar_seed))
