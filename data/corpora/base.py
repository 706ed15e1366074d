"""What all datasets share: filters, limits, the punctuation setting and leak warnings."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
from pydantic import AfterValidator

from probes.core.errors import ProbesError
from probes.core.parts import Natural, Part, Positive
from probes.core.workspace import Workspace, absolute
from probes.data.punctuation import Punctuation, audit, check_convention, choose_convention
from probes.data.sentence import Corpus, Provenance, Sentence, Split

SPLITS = ("train", "dev", "test")

# Stored absolute, so that a run can be evaluated from any folder.
UserPath = Annotated[str, AfterValidator(lambda path: str(absolute(path)))]

_ADDRESS = re.compile(r"https?://|\bwww\.|\S@\S+\.\w", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """What a dataset is being loaded for."""

    workspace: Workspace
    target: str  # the target's kind
    training: bool  # if false, the training split may be left unread


class Dataset(Part):
    group = "dataset"
    # The kind that reads a user's own files in this dataset's format.
    own_files_kind: ClassVar[str] = "conllu"

    limit: Positive | None = None
    punctuation: Punctuation = "auto"
    provenance: Provenance = "gold"
    min_words: Positive = 1
    drop_addresses: bool = False

    @abstractmethod
    def read(self, request: Request) -> Corpus:
        """The unfiltered splits; build the result with `self.corpus`."""

    def corpus(self, splits: dict[str, list[Sentence]], notes: Sequence[str] = ()) -> Corpus:
        named = {name: Split(name, sentences) for name, sentences in splits.items()}
        return Corpus(named, self.punctuation, self.provenance, notes=tuple(notes))

    def load(self, request: Request) -> Corpus:
        """The splits as they will be used, with all that was left out counted."""
        corpus = self.read(request)
        splits, counts, notes = {}, dict(corpus.counts), list(corpus.notes)
        for name, split in corpus.splits.items():
            if name == "train" and not request.training and len(corpus.splits) > 1:
                continue
            written = [sentence for sentence in split.sentences if not sentence.withheld]
            if withheld := len(split.sentences) - len(written):
                counts[f"{name}/withheld"] = withheld
                notes.append(f"{withheld:,} {name} sentences have _ for words and were left out.")
            kept = [sentence for sentence in written if self._keeps(sentence)]
            if not kept:
                raise ProbesError(
                    f"No sentence of the {name} split is left. "
                    "Lower dataset.min_words or turn off dataset.drop_addresses."
                )
            skipped = len(written) - len(kept)
            counts[f"{name}/skipped"] = counts.get(f"{name}/skipped", 0) + skipped
            if skipped:
                notes.append(f"{skipped:,} {name} sentences were left out by the dataset filters.")
            splits[name] = Split(name, kept[: self.limit])
            if self.limit:
                counts[f"{name}/over_limit"] = len(kept[self.limit :])
                files, used = ({s.source for s in some} for some in (kept, kept[: self.limit]))
                if unused := sorted(files - used):
                    notes.append(
                        f"dataset.limit={self.limit} keeps the first {name} sentences, so "
                        f"{len(unused):,} of {len(files):,} files go unused, such as {unused[0]}."
                    )
        everything = [sentence for split in splits.values() for sentence in split.sentences]
        punctuation = corpus.punctuation
        if punctuation == "auto":
            punctuation = choose_convention(everything)
        check_convention(everything, punctuation)
        if request.target not in ("phonemes", "wordnet", "matrix"):  # which score no tree
            for name, split in splits.items():
                left_out, warnings = audit(split, punctuation, request.target == "constituency")
                counts[f"{name}/punctuation"] = left_out
                notes += warnings
        return replace(
            corpus, splits=splits, punctuation=punctuation, counts=counts, notes=tuple(notes)
        )

    def _keeps(self, sentence: Sentence) -> bool:
        if self.drop_addresses and _ADDRESS.search(" ".join(sentence.forms)):
            return False
        return len(sentence) >= self.min_words


class FileDataset(Dataset):
    """A dataset whose splits are files or folders that the user names."""

    train: UserPath | None = None
    dev: UserPath | None = None
    test: UserPath | None = None
    split_seed: Natural = 0  # apart from `seed`, so that all seeds are scored on the same split

    def read_files(self, request: Request, reader: Callable[[Path], list[Sentence]]) -> Corpus:
        """Read the named splits, and hold missing ones out of the training file."""
        paths = named_paths(self, request)
        splits = {name: reader(path) for name, path in paths.items()}
        # A user who names a dev file and no test file has chosen the splits.
        missing = [name for name in ("dev", "test") if name not in splits]
        if "train" not in splits or "dev" in splits:
            return self.corpus(splits)
        splits |= hold_out(splits["train"], missing, self.split_seed)
        sizes = " and ".join(f"{len(splits[name]):,} for {name}" for name in missing)
        note = (
            f"No {' or '.join(missing)} file was given, so {paths['train'].name} was split at "
            f"random (dataset.split_seed={self.split_seed}): {len(splits['train']):,} sentences "
            f"for train, {sizes}."
        )
        return self.corpus({name: splits[name] for name in SPLITS}, [note])


def named_paths(dataset: Dataset, request: Request) -> dict[str, Path]:
    """The paths in a dataset's `train`, `dev` and `test` settings that the request needs."""
    paths = {name: Path(path) for name in SPLITS if (path := getattr(dataset, name))}
    if not paths or (request.training and "train" not in paths):
        needed = "train" if request.training else "test"
        raise ProbesError(f"dataset.{needed} is not set. Add dataset.{needed}=PATH.")
    if not request.training and {"dev", "test"} <= paths.keys():
        paths.pop("train", None)
    return paths


def hold_out(
    sentences: list[Sentence], names: Sequence[str], seed: int
) -> dict[str, list[Sentence]]:
    """A tenth for each of `names` and the rest for train. Copies of a sentence stay together."""
    texts = list(dict.fromkeys(sentence.forms for sentence in sentences))
    if len(texts) <= len(names):
        raise ProbesError(
            f"{sentences[0].source}: {len(texts)} distinct sentences are too few to split. "
            "Give more, or name dataset.dev and dataset.test."
        )
    size = max(1, len(texts) // 10)
    order = np.random.RandomState(seed).permutation(len(texts))  # a stream NumPy never changes
    home = {texts[i]: names[rank // size] for rank, i in enumerate(order[: size * len(names)])}
    splits: dict[str, list[Sentence]] = {name: [] for name in ("train", *names)}
    for sentence in sentences:
        name = home.get(sentence.forms, "train")
        splits[name].append(sentence if name == "train" else replace(sentence, held_out=True))
    return splits
