"""NLTK's WordNet reader, adapted to read a bare database from any folder or zip file."""

import io
import warnings
import zipfile
import zlib
from collections import Counter
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import nltk.data
from nltk.corpus.reader.wordnet import WordNetCorpusReader, WordNetError
from nltk.data import FileSystemPathPointer, SeekableUnicodeStreamReader

# What reading a damaged database raises.
DATABASE_ERRORS = (
    OSError,
    ValueError,
    LookupError,
    AssertionError,
    AttributeError,
    StopIteration,
    WordNetError,
    zipfile.BadZipFile,
    zlib.error,
)

_LEXICOGRAPHER_FILES = 45
_PARTS_OF_SPEECH = {"n": "noun", "v": "verb", "a": "adj", "r": "adv"}
# A sense key's first digit gives its part of speech. 5 is a satellite adjective.
_SENSE_KEY_TYPES = {"1": "n", "2": "v", "3": "a", "4": "r", "5": "a"}


class Reader(WordNetCorpusReader):
    """Reads the WordNet database at `place`, which is a folder or NLTK's `wordnet.zip`."""

    def __init__(self, place: Path) -> None:
        self.files = zipfile.Path(place, "wordnet/") if place.is_file() else place
        if str(place) not in nltk.data.path:
            nltk.data.path.append(str(place))  # NLTK reads corpora only from registered places
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The multilingual functions")
            super().__init__(FileSystemPathPointer(str(place)), None)

    def open(self, file: str) -> Any:
        """Open one of the database's files. NLTK calls this."""
        if file == "lexnames":  # Debian's package lacks it, and its names are not used
            content = "".join(f"{i} file{i} 0\n" for i in range(_LEXICOGRAPHER_FILES)).encode()
        else:
            content = (self.files / file).read_bytes()
        return SeekableUnicodeStreamReader(io.BytesIO(content), "utf8")

    def map_wn(self, version: str = "wordnet") -> None:
        """Skip NLTK's mapping between versions, which only multilingual wordnets need."""

    def base_forms(self, form: str, part_of_speech: str) -> list[str]:
        """Return every base form of a word. NLTK's `morphy` returns only the first."""
        endings = self.MORPHOLOGICAL_SUBSTITUTIONS[part_of_speech]
        regular = [form.removesuffix(old) + new for old, new in endings if form.endswith(old)]
        candidates = [form, *self.irregular_forms[part_of_speech].get(form, regular)]
        return [base for base in dict.fromkeys(candidates) if base in self.words[part_of_speech]]

    @cached_property
    def words(self) -> dict[str, set[str]]:
        """The lemmas of each part of speech."""
        return {tag: set(self.all_lemma_names(tag)) for tag in _PARTS_OF_SPEECH}

    @cached_property
    def irregular_forms(self) -> dict[str, dict[str, list[str]]]:
        """For each part of speech, the base forms of each irregular word."""
        found = {}
        for tag, name in _PARTS_OF_SPEECH.items():
            lines = (self.files / f"{name}.exc").read_text(encoding="utf-8").splitlines()
            found[tag] = {form: bases for form, *bases in map(str.split, lines)}
        return found

    @cached_property
    def uses(self) -> Counter[tuple[str, str]]:
        """How often each (lemma, part of speech) occurs in WordNet's sense-tagged texts."""
        uses: Counter[tuple[str, str]] = Counter()
        for line in (self.files / "cntlist.rev").read_text(encoding="utf-8").splitlines():
            key, _, count = line.split()
            lemma, _, rest = key.partition("%")
            uses[lemma, _SENSE_KEY_TYPES[rest[0]]] += int(count)
        return uses


@lru_cache(maxsize=1)
def open_reader(place: Path, edition: str) -> Reader:
    """Open a database once. `edition` is its checksum, so that a replaced one is opened again."""
    return Reader(place)
