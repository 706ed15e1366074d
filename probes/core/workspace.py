"""Where corpora and cached work live."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from platformdirs import user_cache_path

from probes.core.files import digest, file_checksum, write_atomically

MEMO_FORMAT = 1
# A file changed within this many seconds could change again and keep the same timestamps.
SETTLED_SECONDS = 2


def absolute(path: str | Path) -> Path:
    """Expand `~`, and make the path absolute without following symlinks."""
    return Path(os.path.abspath(os.path.expanduser(path)))


@dataclass(frozen=True)
class Workspace:
    """The folder that corpora are read from, and the folder that work is cached in."""

    data_dir: Path
    cache_dir: Path

    @classmethod
    def at(cls, data_dir: str | Path | None = None, cache_dir: str | Path | None = None) -> Self:
        """The given folders, else $PROBES_DATA and $PROBES_CACHE, else the platform's cache."""
        home = user_cache_path("geometric-probes")
        return cls(
            absolute(data_dir or os.environ.get("PROBES_DATA") or home / "data"),
            absolute(cache_dir or os.environ.get("PROBES_CACHE") or home / "cache"),
        )

    def remember(self, key: Any, compute: Callable[[], Any]) -> Any:
        """Return the small JSON value that `compute` gives, cached on disk under `key`.

        A cached value that is missing or damaged is computed again.
        """
        path = self.cache_dir / "memos" / f"{digest([MEMO_FORMAT, key])}.json"
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            memo = json.loads(path.read_bytes())
            if memo["checksum"] == digest(memo["value"]):
                return memo["value"]
        value = compute()
        with contextlib.suppress(OSError):
            write_atomically(path, json.dumps({"value": value, "checksum": digest(value)}))
        return value

    def checksum(self, path: Path) -> str:
        """A file's checksum, cached until its size or its timestamps change."""
        stat = path.stat()
        if time.time() - stat.st_ctime < SETTLED_SECONDS:
            return file_checksum(path)
        key = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        return str(self.remember(key, lambda: file_checksum(path)))
