"""WordNet 3.0 (Miller 1995): find the database, look up noun senses, and measure path lengths."""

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
    "/usr/share/wordnet",
    "/usr/share/wordnet-3.0/dict",
    "/usr/local/WordNet-3.0/dict",
    "~/nltk_data/corpora/wordnet",
    "~/nltk_data/corpora/wordnet.zip",
)
# Lookups are cached under this number and their function's name. Raise it when a result changes.
_CACHE_FORMAT = 1

# Function words that WordNet knows only as rare nouns: "can" the tin, "who" the organisation.
_FUNCTION_WORDS = frozenset(
    {"are", "can", "does", "has", "his", "its", "may", "might", "mine", "must", "nobody", "one"}
    | {"nothing", "somebody", "someone", "there", "thou", "was", "while", "who", "why"}
    | {"will", "yes"}
)

Ancestors = Mapping[str, int]  # the fewest steps up to each ancestor; 0 to the node itself

_UNCONNECTED = np.iinfo(np.int16).max


class WordNet:
    """Lookups in WordNet. They are cached on disk, because NLTK takes seconds to load it."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.place = find_database(workspace.data_dir)
        files = [self.place] if self.place.is_file() else sorted(self.place.glob("*.noun"))
        self.edition = " ".join(map(workspace.checksum, files))

    def first_senses(self, lemmas: Iterable[str]) -> dict[str, str]:
        """Map each lemma to its first noun synset, such as "dog.n.01", or to "" if it has none."""
        return self._cached_lookup(_first_sense, lemmas)

    def noun_senses(self, forms: Iterable[str]) -> dict[str, str]:
        """Like `first_senses`, for inflected nouns such as plurals."""
        return self._cached_lookup(_noun_sense, forms)

    def guessed_senses(self, forms: Iterable[str]) -> dict[str, str]:
        """Like `noun_senses`, for untagged words. A word that is not mostly a noun gets ""."""
        return self._cached_lookup(_guessed_sense, forms)

    def ancestors(self, synsets: Iterable[str]) -> dict[str, Ancestors]:
        """Map each synset to all its hypernyms and their distances, through instance links too."""
        return self._cached_lookup(_ancestors, synsets)

    def _cached_lookup(
        self, lookup: Callable[[Any, str], Any], words: Iterable[str]
    ) -> dict[str, Any]:
        distinct = sorted(set(words))
        if not distinct:
            return {}

        def compute() -> list[Any]:
            from probes.data.lexical.nltk_reader import DATABASE_ERRORS, open_reader

            try:
                reader = open_reader(self.place, self.edition)
                return [lookup(reader, word) for word in distinct]
            except DATABASE_ERRORS as error:
                message = f"WordNet is damaged or incomplete ({first_line(error)}). Replace it."
                raise file_error(self.place, None, message) from None

        key = ["wordnet", _CACHE_FORMAT, self.edition, lookup.__name__, distinct]
        return dict(zip(distinct, self.workspace.remember(key, compute), strict=True))


def find_database(data_dir: Path) -> Path:
    """Find a database folder or NLTK's zip in `data_dir` or on the system, or else download it."""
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
    """Return the first sense of a noun's most frequent base form.

    A plural such as "years" has an entry of its own, but "year" is usually what is meant.
    """
    bases = reader.base_forms(form.replace(" ", "_"), "n")
    if not bases:
        return ""
    most_frequent = max(bases, key=lambda base: reader.uses[base, "n"])
    return _first_sense(reader, most_frequent)


def _guessed_sense(reader: Any, form: str) -> str:
    """Return a word's noun sense if over half of its uses in WordNet's texts are as a noun."""
    if len(form) < 3 or form in _FUNCTION_WORDS or not form.isalpha():
        return ""
    uses = {}
    for part_of_speech in "nvar":  # noun, verb, adjective, adverb
        bases = reader.base_forms(form, part_of_speech)
        # Add-one smoothing lets a word with no counts be judged by its possible parts of speech.
        uses[part_of_speech] = sum(1 + reader.uses[base, part_of_speech] for base in bases)
    return _noun_sense(reader, form) if uses["n"] > sum(uses.values()) / 2 else ""


def _ancestors(reader: Any, name: str) -> Ancestors:
    # An ancestor may be reached by several paths. Longest first, so that the shortest is kept.
    pairs = sorted(reader.synset(name).hypernym_distances(), key=lambda pair: (-pair[1], pair[0]))
    return {ancestor.name(): steps for ancestor, steps in pairs}


def path_lengths(nodes: Sequence[Ancestors]) -> np.ndarray:
    """Return the shortest paths between nodes through a common ancestor, (n, n) as int16.

    d(a, b) = min over common ancestors c of steps(a, c) + steps(b, c).
    """
    descendants_of = defaultdict(list)
    for index, ancestors in enumerate(nodes):
        for ancestor, steps in ancestors.items():
            descendants_of[ancestor].append((index, steps))
    lengths = np.full((len(nodes), len(nodes)), _UNCONNECTED, dtype=np.int16)
    np.fill_diagonal(lengths, 0)
    for descendants in descendants_of.values():
        if len(descendants) > 1:
            members, steps_up = np.array(descendants).T
            block = members[:, None], members
            lengths[block] = np.minimum(lengths[block], steps_up[:, None] + steps_up)
    if (lengths == _UNCONNECTED).any():
        raise ValueError("Two nodes have no common ancestor.")
    return lengths
