"""Starting a command quickly."""

import gc
import sys


def import_torch() -> None:
    """Import torch with garbage collection paused, which is faster."""
    if "torch" not in sys.modules:
        gc.disable()
        try:
            import torch  # noqa: F401
        finally:
            gc.freeze()
            gc.enable()
