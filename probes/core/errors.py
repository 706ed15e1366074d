"""The exception for mistakes that a user can fix, and helpers that word its messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class ProbesError(Exception):
    """Bad input or settings. The message names the cause, the place and the fix."""


def file_error(path: Path | str, line: int | None, message: str) -> ProbesError:
    """An error that starts `path:line:`, or `path:` when the whole file is at fault."""
    return ProbesError(f"{path}: {message}" if line is None else f"{path}:{line}: {message}")


def os_error(error: OSError) -> ProbesError:
    """Turn an error of the operating system into a ProbesError that names the file."""
    place = f"{error.filename}: " if error.filename else ""
    return ProbesError(f"{place}{error.strerror or error}. Check the path and the disk.")


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    options = sorted(choices)
    nearest = get_close_matches(wrong, options, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(options)}."


def first_line(error: BaseException) -> str:
    """The first line of a library's error, to quote in one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__


def visible(text: str) -> str:
    """Replace each unprintable character by its escape, so that it can be seen."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable(text: str) -> str:
    """Replace each unprintable character by a space."""
    return "".join(c if c.isprintable() else " " for c in text)
