"""Published treebanks, found in `data_dir` or downloaded, and the built-in synthetic corpus."""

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
    """A treebank that is published as one CoNLL-U file for each split, such as EWT."""

    folder: str
    url: str  # with {split} in it
    sha256: dict[str, str]

    def read(self, request: Request) -> Corpus:
        """Read the splits, downloading missing files and noting any that have been changed."""
        splits, notes = {}, []
        for split in SPLITS if request.training else SPLITS[1:]:
            url = self.url.replace("{split}", split)
            path = request.workspace.data_dir / self.folder / url.rpartition("/")[2]
            if not path.exists():
                download(url, self.sha256[split], path, _manual_download_advice(path))
            splits[split] = read_conll(path, request.workspace)
            if hashlib.sha256(path.read_bytes()).hexdigest() != self.sha256[split]:
                notes.append(f"{path.name} differs from the published file; it is used as it is.")
        return self.corpus(splits, notes)


class PublishedBrackets(Dataset):
    """A bracketed treebank that is published as one file for each document, such as GUM."""

    own_files_kind = "ptb"

    folder: str  # in data_dir; documents/<folder>.txt lists each split's documents
    url: str  # with {document} in it
    sha256: dict[str, str]  # the `checksum` of each split

    def read(self, request: Request) -> Corpus:
        """Read the splits, downloading missing files and noting any that have been changed."""
        splits, notes = {}, []
        for split in SPLITS if request.training else SPLITS[1:]:
            path = request.workspace.data_dir / self.folder / f"{split}.ptb"
            if not path.exists():
                self._download(split, path)
            splits[split] = brackets.read(path)
            text = "\n".join(line for _, line in read_lines(path))
            if checksum(text) != self.sha256[split]:
                notes.append(f"{path.name} differs from the published trees; it is used as it is.")
                # documents.tsv may no longer match the trees.
                splits[split] = [replace(sentence, document="") for sentence in splits[split]]
        return self.corpus(splits, notes)

    def _download(self, split: str, path: Path) -> None:
        """Download a split's documents, check them, and join them into the file at `path`."""
        advice = _manual_download_advice(path)
        listing = resources.files("probes.data.corpora") / "documents" / f"{self.folder}.txt"
        if not listing.is_file():
            raise ProbesError(f"dataset.folder={self.folder} cannot be downloaded. {advice}")
        rows = map(str.split, listing.read_text().splitlines())
        names = [name for listed_split, name in rows if listed_split == split]

        log.info("Downloading %d documents from %s", len(names), self.url)
        documents = []
        with tempfile.TemporaryDirectory() as folder:
            for number, name in enumerate(names):
                url = self.url.replace("{document}", name)
                file = download(url, None, Path(folder, str(number)), advice)
                documents.append(file.read_text("utf-8-sig", "replace").strip())
        text = "\n\n".join(documents) + "\n"
        actual = checksum(text)
        if actual != self.sha256[split]:
            raise ProbesError(
                f"The download of {self.label}'s {split} split was cut short or altered (SHA-256 "
                f"checksum {actual[:12]}, expected {self.sha256[split][:12]}), and was not kept. "
                f"Try again. {advice}"
            )

        # Replace this split's rows in documents.tsv, and keep those of the other splits.
        index = path.with_name(brackets.DOCUMENTS)
        old_lines = [line for _, line in read_lines(index)] if index.exists() else []
        lines = [line for line in old_lines[1:] if not line.startswith(f"{split}\t")]
        for name, document in zip(names, documents, strict=True):
            trees = list(brackets.trees(enumerate(document.split("\n"), 1), name))
            lines.append(f"{split}\t{name}\t{len(trees)}")
        write_atomically(index, "\n".join(["split\tdocument\ttrees", *lines, ""]))
        write_atomically(path, text)


def checksum(text: str) -> str:
    """Return the SHA-256 of the trees' tokens, which does not depend on spacing or line breaks."""
    return hashlib.sha256(" ".join(brackets.tokens(text)).encode()).hexdigest()


def _manual_download_advice(path: Path) -> str:
    return (
        f"Put the file at {path}, and the other splits beside it, or set data_dir. "
        "dataset=demo needs no download."
    )


class DemoCorpus(Dataset):
    """`dataset=demo`: sentences from the built-in grammar, with both kinds of tree."""

    provenance: Literal["synthetic"] = "synthetic"
    sentences: Positive = 1500
    grammar_seed: Natural = 0

    def read(self, request: Request) -> Corpus:
        """Generate the sentences, and hold out a tenth each for dev and test."""
        generated = [
            replace(sentence, name=f"demo-{position + 1}", position=position)
            for position, sentence in enumerate(sentences(self.sentences, self.grammar_seed))
        ]
        return self.corpus(hold_out(generated, ["dev", "test"], self.grammar_seed))
