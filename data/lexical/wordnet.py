"""WordNet 3.0 (Miller 1995): where it is, what a target asks of it, and its path lengths."""

import os
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from probes.core.errors import file_error, first_line
from probes.core.files import download
from probes.core.workspace import Workspace

URL = "https://raw.githubusercontent.com/nltk/nltk_data/gh-pages/packages/corpora/wordnet.zip"
SHA256 = "cbda5ea6eef7f36a97a43d4a75f85e07fccbb4f23657d27b4ccbc93e2646ab59"

SYSTEM_PLACES = (
    *("/usr/share/wordnet", "/usr/share/wordnet-3.0/dict", "/usr/local/WordNet-3.0/dict"),
    *("~/nltk_data/corpora/wordnet", "~/nltk_data/corpora/wordnet.zip"),
)
# Raise it when an answer below changes, because answers are kept in the cache.
_ANSWERS_FORMAT = 1

# Function words that WordNet knows only as rare nouns: "can" the tin, "who" the organisation.
_FUNCTION_WORDS = frozenset(
    {"are", "can", "does", "has", "his", "its", "may", "might", "mine", "must", "nobody", "one"}
    | {"nothing", "somebody", "someone", "there", "thou", "was", "while", "who", "why"}
    | {"will", "yes"}
)

Ancestors = Mapping[str, int]  # the fewest steps up to each ancestor; 0 to the node itself

_UNCONNECTED = np.iinfo(np.int16).max


class WordNet:
    """Answers are remembered in the cache, because NLTK takes seconds to load the database."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.place = workspace, find_database(workspace.data_dir)
        files = [self.place] if self.place.is_file() else sorted(self.place.glob("*.noun"))
        self.edition = " ".join(map(workspace.checksum, files))

    def first_senses(self, lemmas: Iterable[str]) -> dict[str, str]:
        """The first noun synset of each lemma, such as "dog.n.01"; "" if it has none."""
        return self._ask(_first_sense, lemmas)

    def noun_senses(self, forms: Iterable[str]) -> dict[str, str]:
        """The same for nouns as they are written, which may be plurals."""
        return self._ask(_noun_sense, forms)

    def guessed_senses(self, forms: Iterable[str]) -> dict[str, str]:
        """The same for untagged words; "" unless the word is mostly used as a noun."""
        return self._ask(_guessed_sense, forms)

    def ancestors(self, synsets: Iterable[str]) -> dict[str, Ancestors]:
        """Each synset's hypernyms at any height, through instance links too."""
        return self._ask(_ancestors, synsets)

    def _ask(self, question: Callable[[Any, str], Any], words: Iterable[str]) -> dict[str, Any]:
        distinct = sorted(set(words))
        if not distinct:
            return {}

        def answer() -> list[Any]:
            from probes.data.lexical.nltk_reader import DAMAGE, open_reader

            try:
                reader = open_reader(self.place, self.edition)
                return [question(reader, word) for word in distinct]
            except DAMAGE as error:
                message = f"WordNet is damaged or incomplete ({first_line(error)}). Replace it."
                raise file_error(self.place, None, message) from None

        key = ["wordnet", _ANSWERS_FORMAT, self.edition, question.__name__, distinct]
        return dict(zip(distinct, self.workspace.remember(key, answer), strict=True))


def find_database(data_dir: Path) -> Path:
    """A folder of database files or NLTK's zip: in `data_dir`, else installed, else downloaded."""
    folder = data_dir / "wordnet"
    archive = folder / "wordnet.zip"
    for place in (folder, folder / "dict", folder / "wordnet", archive):
        if place.is_file() or (place / "data.noun").is_file():
            if not _is_version_3(place):
                message = "is not WordNet 3.0, or is damaged. Replace it, or remove it."
                raise file_error(place, None, message)
            return place
    for name in (os.environ.get("WNSEARCHDIR"), *SYSTEM_PLACES):
        if name and _is_version_3(Path(name).expanduser()):
            return Path(name).expanduser()
    return download(URL, SHA256, archive, f"Put it at {archive}, or `apt install wordnet-base`.")


def _is_version_3(place: Path) -> bool:
    try:
        nouns = zipfile.Path(place, "wordnet/data.noun") if place.is_file() else place / "data.noun"
        with nouns.open("rb") as file:
            return b"WordNet 3.0 Copyright" in file.read(4096)
    except (OSError, KeyError, zipfile.BadZipFile):
        return False


def _first_sense(reader: Any, lemma: str) -> str:
    # `synsets` also finds base forms; the lemma's own senses, if it has any, come first.
    senses = reader.synsets(lemma.replace(" ", "_"), "n")
    return str(senses[0].name()) if senses else ""


def _noun_sense(reader: Any, form: str) -> str:
    """A plural such as "years" is listed on its own too, so the most used base form is taken."""
    bases = reader.base_forms(form.replace(" ", "_"), "n")
    return _first_sense(reader, max(bases, key=lambda b: reader.uses[b, "n"])) if bases else ""


def _guessed_sense(reader: Any, form: str) -> str:
    if len(form) < 3 or form in _FUNCTION_WORDS or not form.isalpha():
        return ""
    # One is added for each base form, so that words with no counts are judged by what they can be.
    uses = {p: sum(1 + reader.uses[b, p] for b in reader.base_forms(form, p)) for p in "nvar"}
    return _noun_sense(reader, form) if 2 * uses["n"] > sum(uses.values()) else ""


def _ancestors(reader: Any, name: str) -> Ancestors:
    pairs = sorted(reader.synset(name).hypernym_distances(), key=lambda pair: (-pair[1], pair[0]))
    return {ancestor.name(): steps for ancestor, steps in pairs}  # the shortest is written last


def path_lengths(nodes: Sequence[Ancestors]) -> np.ndarray:
    """The shortest path through a common ancestor, min_c up(a, c) + up(b, c); (n, n)."""
    below = defaultdict(list)
    for index, ancestors in enumerate(nodes):
        for ancestor, steps in ancestors.items():
            below[ancestor].append((index, steps))
    lengths = np.full((len(nodes), len(nodes)), _UNCONNECTED, dtype=np.int16)
    np.fill_diagonal(lengths, 0)
    for descendants in below.values():
        if len(descendants) > 1:
            members, up = np.array(descendants).T
            block = members[:, None], members
            lengths[block] = np.minimum(lengths[block], up[:, None] + up)
    if (lengths == _UNCONNECTED).any():
        raise ValueError("Two nodes have no common ancestor.")
    return lengths
