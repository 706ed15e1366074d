"""A folder of treebanks, such as an unpacked UD release, as one corpus."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Literal

from probes.core.errors import ProbesError, file_error, suggest
from probes.core.parts import Natural
from probes.data.corpora.base import SPLITS, Dataset, Request, UserPath, hold_out
from probes.data.readers import conll
from probes.data.sentence import Corpus, Sentence, Split, WithheldError

Names = str | tuple[str, ...] | None

_SPLIT_WORD = re.compile(
    "(?:(?P<train>train|training|trn)"
    "|(?P<dev>dev|devel|development|val|valid|validation)"
    "|(?P<test>test|testing|tst))"
    "(?:set|data|split|file)?"
)
_SPLIT_HINT = re.compile("train|trn|dev|val|test|tst|h[eo]ld.?out")


def language(treebank: str) -> str:
    """French, of UD_French-GSD. A name that is not UD's stands for itself."""
    return match[1] if (match := re.match(r"UD_([^-]+)-", treebank, re.IGNORECASE)) else treebank


class Treebanks(Dataset):
    folder: UserPath
    include: Names = None
    train_on: Names = None
    hold_out: Names = None
    without_train: Literal["split", "score"] = "split"
    split_seed: Natural = 0

    def load(self, request: Request) -> Corpus:
        """Filters and the limit apply to each treebank; then they are joined."""
        corpus, joined = super().load(request), defaultdict[str, list[Sentence]](list)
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
        held, trained = set(self._chosen("hold_out", _files(Path(self.folder)))), splits.get("dev")
        averaged = held or set((trained or splits["test"]).treebanks)
        return replace(corpus, splits=splits, averaged=tuple(sorted(averaged)))

    def read(self, request: Request) -> Corpus:
        """Splits with names such as "test/UD_French-GSD"."""
        found = _files(Path(self.folder))
        held, only = self._chosen("hold_out", found), self._chosen("train_on", found)
        included = {*(self._chosen("include", found) or found), *held, *only}
        splits: dict[str, list[Sentence]] = {}
        empty = [name for name in found if name in included and not found[name]]
        withheld, divided = [], []
        for name in (name for name in found if name in included and found[name]):
            trains = name not in held and (name in only or not only)
            whole = self.without_train == "score" and "train" not in found[name]
            wanted = SPLITS[0 if request.training else 1 :] if trains and not whole else SPLITS[2:]
            try:
                own = self._splits(name, found[name], wanted, whole)
            except WithheldError:
                if name in (*held, *only):
                    raise
                withheld.append(name)
                continue
            divided += [name] * any(sentences[0].held_out for sentences in own.values())
            splits |= {f"{split}/{name}": own[split] for split in wanted}
        if not splits:
            raise file_error(self.folder, None, "the text of every treebank here was withheld.")
        trained = [key.removeprefix("dev/") for key in splits if key.startswith("dev/")]
        kin = [name for name in trained if language(name) in set(map(language, held))]
        stray = [file.name for file in _conll_files(Path(self.folder))]
        pooled = [name for name in divided if _is_pooled(found[name])]
        told = {
            "These files lie beside the treebanks' folders and were left out": stray,
            "These treebanks have several files that name no split, which were pooled": pooled,
            "These folders hold no CoNLL file and were left out": empty,
            "These treebanks have _ for words and were left out": withheld,
            "These treebanks lack a file, so each missing split is a random tenth of their first "
            f"file (dataset.split_seed={self.split_seed}), and the rest is train": divided,
            "These treebanks are trained on, though they are in a held-out language": kin,
            "Held out of train and dev; a test score with no treebank's name is theirs alone": held,
        }
        return self.corpus(splits, [f"{t}: {', '.join(n)}." for t, n in told.items() if n])

    def _splits(
        self, name: str, files: dict[str, list[Path]], wanted: tuple[str, ...], whole: bool
    ) -> dict[str, list[Sentence]]:
        """A treebank's test sentences are the same whether or not it is trained on."""

        def read(split: str) -> list[Sentence]:
            return [
                replace(
                    s, treebank=name, document=s.document and f"{name}/{file.name}:{s.document}"
                )
                for file in files[split]
                for s in conll.read(file)
            ]

        first, *rest = (split for split in SPLITS if split in files)
        if whole:
            return {"test": read([first, *rest][-1])}
        splits = {split: read(split) for split in rest if split in wanted}
        if set(wanted) - set(rest):
            missing = [split for split in SPLITS[1:] if split not in rest]
            own = read(first)
            splits |= hold_out(own, missing, self.split_seed) if missing else {"train": own}
        return {split: splits[split] for split in wanted}

    def _chosen(self, key: str, found: dict[str, dict[str, list[Path]]]) -> list[str]:
        given, chosen = getattr(self, key), []
        names = [name for name in found if found[name]]
        for wanted in [given] if isinstance(given, str) else given or ():
            bare = wanted.casefold().rstrip("/").removeprefix("ud_")
            matching = [
                name
                for name in names
                if bare in (name.casefold().removeprefix("ud_"), language(name).casefold())
            ]
            if not matching:
                hint = suggest(wanted, names if len(names) < 20 else set(map(language, names)))
                raise ProbesError(f"dataset.{key}={wanted} is not in {self.folder}. {hint}")
            chosen += matching
        return sorted(set(chosen))


def _files(folder: Path) -> dict[str, dict[str, list[Path]]]:
    """Each subfolder's CoNLL files by split. Deeper folders, like UD's not-to-release, are not."""
    if not folder.is_dir():
        raise file_error(folder, None, "no such folder. Check dataset.folder.")
    treebanks = sorted(f for f in folder.iterdir() if f.is_dir() and f.name[0] != ".")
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


def split_named(name: str) -> str | None:
    """The split that a name such as en_ewt-ud-dev, trainset, frTrain or en.tst stands for."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    for word in reversed(words):
        match = _SPLIT_WORD.fullmatch(word.lower())
        if match:
            return match.lastgroup
    return None
