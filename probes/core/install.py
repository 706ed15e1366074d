"""A check that the package is whole."""

from pathlib import Path

from probes.core.errors import ProbesError

PACKAGE = Path(__file__).parents[1]
_LINKED = ("data", "conf", "callbacks")


def require_linked_folders() -> None:
    """Refuse a clone in which git wrote the symlinks as text files, or an install from one."""
    for name in _LINKED:
        if not (PACKAGE / name).is_dir():
            raise ProbesError(
                f"{PACKAGE / name} should be a folder, but the clone was made without symlinks. "
                "Clone with `git clone -c core.symlinks=true` (on Windows, turn on Developer "
                "Mode first), and install again."
            )
