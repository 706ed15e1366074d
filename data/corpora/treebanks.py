"""Read a folder of treebanks, such as an unpacked UD release, as one corpus."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Literal

from probes.core.errors import ProbesError, file_error, suggest
from probes.core.parts import Natural
from probes.data.corpora.base import SPLITS, Dataset, Request, UserPath, hold_out, split_named
from probes.data.readers import conll
from probes.data.sentence import Corpus, Sentence, Split, WithheldError

Names = str | tuple[str, ...] | None  # treebanks or languages, as the user typed them
Files = dict[str, list[Path]]  # one treebank's files, by split

_SPLIT_HINT = re.compile("train|trn|dev|val|test|tst|h[eo]ld.?out")


def language(treebank: str) -> str:
    """Return "French" for "UD_French-GSD". Any other kind of name is returned unchanged."""
    match = re.match(r"UD_([^-]+)-", treebank, re.IGNORECASE)
    return match[1] if match else treebank


class Treebanks(Dataset):
    """`dataset=treebanks`: one probe for all the subfolders of `folder`, scored on each."""

    folder: UserPath
    include: Names = None
    train_on: Names = None
    hold_out: Names = None
    without_train: Literal["split", "score"] = "split"
    split_seed: Natural = 0

    def load(self, request: Request) -> Corpus:
        """Apply the filters and the limit to each treebank, and then join the treebanks."""
        corpus = super().load(request)
        joined = defaultdict[str, list[Sentence]](list)
        for name, split in corpus.splits.items():
            joined[name.partition("/")[0]] += split.sentences
        splits = {name: Split(name, joined[name]) for name in SPLITS if name in joined}
        if request.training and "train" not in splits:
            raise file_error(
                self.folder,
                None,
                "no treebank is left to train on. Change dataset.hold_out, dataset.train_on or "
                "dataset.without_train.",
            )
        # The test score is the mean over the held-out treebanks, or else over those trained on,
        # which are the ones with a dev split.
        averaged = self._chosen("hold_out", _files(Path(self.folder)))
        if not averaged:
            averaged = (splits.get("dev") or splits["test"]).treebanks
        return replace(corpus, splits=splits, averaged=tuple(sorted(set(averaged))))

    def read(self, request: Request) -> Corpus:
        """Read each treebank into splits with names such as "test/UD_French-GSD"."""
        files = _files(Path(self.folder))
        held_out = self._chosen("hold_out", files)
        train_on = self._chosen("train_on", files)
        included = {*(self._chosen("include", files) or files), *held_out, *train_on}

        splits: dict[str, list[Sentence]] = {}
        empty, withheld, split_at_random = [], [], []
        for name in files:
            if name not in included:
                continue
            if not files[name]:
                empty.append(name)
                continue
            score_only = self.without_train == "score" and "train" not in files[name]
            wanted: tuple[str, ...] = SPLITS if request.training else ("dev", "test")
            if score_only or name in held_out or (train_on and name not in train_on):
                wanted = ("test",)
            try:
                treebank = self._splits(name, files[name], wanted, score_only)
            except WithheldError:
                if name in held_out or name in train_on:
                    raise
                withheld.append(name)
                continue
            if any(sentences[0].held_out for sentences in treebank.values()):
                split_at_random.append(name)
            splits |= {f"{split}/{name}": treebank[split] for split in wanted}
        if not splits:
            raise file_error(self.folder, None, "the text of every treebank here was withheld.")

        trained = [key.removeprefix("dev/") for key in splits if key.startswith("dev/")]
        held_out_languages = set(map(language, held_out))
        same_language = [name for name in trained if language(name) in held_out_languages]
        stray = [file.name for file in _conll_files(Path(self.folder))]
        pooled = [name for name in split_at_random if _is_pooled(files[name])]
        names_by_note = {
            "These files lie beside the treebanks' folders and were left out": stray,
            "These treebanks have several files that name no split, which were pooled": pooled,
            "These folders hold no CoNLL file and were left out": empty,
            "These treebanks have _ for words and were left out": withheld,
            "These treebanks lack a file, so each missing split is a random tenth of their first "
            f"file (dataset.split_seed={self.split_seed}), and the rest is train": split_at_random,
            "These treebanks are trained on, though they are in a held-out language": same_language,
            "Held out of train and dev; a test score with no treebank's name is theirs alone": (
                held_out
            ),
        }
        notes = [f"{note}: {', '.join(names)}." for note, names in names_by_note.items() if names]
        return self.corpus(splits, notes)

    def _splits(
        self, name: str, files: Files, wanted: tuple[str, ...], score_only: bool
    ) -> dict[str, list[Sentence]]:
        """Read one treebank's `wanted` splits, holding missing ones out of its first split.

        The test sentences do not depend on `wanted`, so they are the same whether or not the
        treebank is trained on.
        """
        present = [split for split in SPLITS if split in files]
        if score_only:
            return {"test": _read_treebank(name, files[present[-1]])}
        first, *others = present
        splits = {split: _read_treebank(name, files[split]) for split in others if split in wanted}
        if any(split not in others for split in wanted):
            sentences = _read_treebank(name, files[first])
            missing = [split for split in ("dev", "test") if split not in others]
            if missing:
                splits |= hold_out(sentences, missing, self.split_seed)
            else:
                splits["train"] = sentences
        return {split: splits[split] for split in wanted}

    def _chosen(self, setting: str, files: dict[str, Files]) -> list[str]:
        """List the treebanks that a setting names, by their folders or their languages."""
        value = getattr(self, setting)
        requested = [value] if isinstance(value, str) else value or ()
        names = [name for name in files if files[name]]
        chosen = []
        for wanted in requested:
            bare = wanted.casefold().rstrip("/").removeprefix("ud_")
            matching = [
                name
                for name in names
                if bare in (name.casefold().removeprefix("ud_"), language(name).casefold())
            ]
            if not matching:
                hint = suggest(wanted, names if len(names) < 20 else set(map(language, names)))
                raise ProbesError(f"dataset.{setting}={wanted} is not in {self.folder}. {hint}")
            chosen += matching
        return sorted(set(chosen))


def _read_treebank(name: str, files: list[Path]) -> list[Sentence]:
    """Read files of one treebank, and make its document ids unique across all treebanks."""
    sentences = []
    for file in files:
        for sentence in conll.read(file):
            document = f"{name}/{file.name}:{sentence.document}" if sentence.document else ""
            sentences.append(replace(sentence, treebank=name, document=document))
    return sentences


def _files(folder: Path) -> dict[str, Files]:
    """List each subfolder's CoNLL files by split. Deeper folders (not-to-release) are ignored."""
    if not folder.is_dir():
        raise file_error(folder, None, "no such folder. Check dataset.folder.")
    treebanks = sorted(path for path in folder.iterdir() if path.is_dir() and path.name[0] != ".")
    found = {treebank.name: _by_split(_conll_files(treebank)) for treebank in treebanks}
    if not any(found.values()):
        deeper = next(folder.glob("*/*/*.conllu"), None)
        fix = f"Try {deeper.parents[1]}." if deeper else "For one treebank, use dataset=conllu."
        raise file_error(folder, None, f"no subfolder holds a CoNLL-U file. {fix}")
    # A folder called test, whose files name no split, would be split again and trained on.
    for treebank in treebanks:
        files = _conll_files(treebank)
        if split_named(treebank.name) == "test" and files and not split_named(files[0].name):
            raise file_error(
                treebank,
                None,
                "this looks like a split, but each subfolder must be a whole treebank. Put train, "
                "dev or test in the names of a treebank's files, or use dataset=conllu.",
            )
    return found


def _is_pooled(files: dict[str, list[Path]]) -> bool:
    """Whether a treebank has several files that name no split, and so were joined."""
    tests = files.get("test", [])
    return len(tests) > 1 and not split_named(tests[0].name)


def _conll_files(folder: Path) -> list[Path]:
    return [
        file
        for file in sorted(folder.iterdir())
        if file.name.lower().removesuffix(".gz").endswith(conll.SUFFIXES)
        and not file.name.startswith(".")
    ]


def _by_split(files: list[Path]) -> dict[str, list[Path]]:
    """One treebank's files by the split in their names. If none names one, all are test."""
    splits = defaultdict[str | None, list[Path]](list)
    for file in files:
        splits[split_named(file.name)].append(file)
    unnamed = splits.pop(None, [])
    # Names such as frtrain and frtest may be splits, so they must not be pooled.
    hints = {tuple(_SPLIT_HINT.findall(file.name.lower())) for file in unnamed}
    if unnamed and (splits or len(hints) > 1):
        raise file_error(
            unnamed[0],
            None,
            "its name says no split. Put train, dev or test in it as a word of its own, as in "
            "fr-train.conllu, or move it away.",
        )
    return {"test": unnamed} if unnamed else {str(name): paths for name, paths in splits.items()}
