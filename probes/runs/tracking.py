"""The `wandb` settings."""

import contextlib
import logging
import netrc
import os
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from probes.core.parts import Settings

log = logging.getLogger(__name__)


class Tracking(Settings):
    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "geometric-probes"
    entity: str | None = None
    group: str | None = None

    def chosen_mode(self) -> str:
        """Online only for a user who is logged in, so that W&B never prompts."""
        mode = self.mode if self.mode != "auto" else os.environ.get("WANDB_MODE") or "auto"
        if mode in ("offline", "dryrun", "disabled"):
            return "disabled" if mode == "disabled" else "offline"
        if is_logged_in():
            return "online"
        if mode != "auto":
            log.warning("W&B stays offline because you are not logged in. Run `wandb login`.")
        return "offline"


def is_logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    own = os.environ.get("NETRC")
    for path in [own] if own else [Path.home() / ".netrc", Path.home() / "_netrc"]:
        with contextlib.suppress(OSError, netrc.NetrcParseError):
            if host in netrc.netrc(str(path)).hosts:
                return True
    return False
