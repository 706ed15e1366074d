"""Messages and progress, for a terminal or a notebook. Logging is left as it was found."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


@contextmanager
def showing_messages() -> Iterator[None]:
    """Print this package's log to standard error for the length of the block.

    A handler or a level that the caller has set on the "probes" logger is respected.
    """
    log = logging.getLogger("probes")
    handler = _Stderr()
    level, propagate = log.level, log.propagate
    if not log.handlers:
        log.addHandler(handler)
        log.setLevel(level or logging.INFO)
        log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


@contextmanager
def quiet(*libraries: str) -> Iterator[None]:
    """Show only errors from these libraries' loggers for the length of the block."""
    levels = {logger: logger.level for logger in map(logging.getLogger, libraries)}
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def is_watched() -> bool:
    """Whether output goes to a terminal or a notebook, and not to a file."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def progress_bar(items: Any = None, **options: Any) -> Any:
    """A tqdm bar that is shown only in a terminal or a notebook."""
    from tqdm import tqdm

    return tqdm(items, disable=not is_watched(), **options)
