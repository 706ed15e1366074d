"""The `wandb` settings."""

import configparser
import contextlib
import logging
import netrc
import os
from pathlib import Path
from typing import Literal, Self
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
        if (mode := self.wanted_mode()) in ("offline", "disabled"):
            return mode
        if is_logged_in():
            return "online"
        if mode != "auto":
            log.warning("W&B stays offline because you are not logged in. Run `wandb login`.")
        return "offline"

    def wanted_mode(self) -> str:
        """Our own setting, or else W&B's. One that is not understood uploads nothing."""
        mode = self.mode if self.mode != "auto" else own_setting("mode") or "auto"
        if mode in ("online", "run", "shared"):
            return "online"
        return mode if mode in ("auto", "disabled") else "offline"

    def for_workers(self) -> Self:
        """For another machine, which may have neither this one's variables nor its files."""
        return self.model_copy(update={"mode": self.wanted_mode()})


def own_setting(name: str) -> str | None:
    """From W&B's variables, or the files that `wandb offline`, `disabled` and `login` write.

    They are read here because importing wandb takes half a second, even to learn that it is off.
    """
    if value := os.environ.get(f"WANDB_{name.upper()}"):
        return value
    roots = [Path(root).expanduser() for root in (os.environ.get("WANDB_DIR"), ".") if root]
    folders = [root / (".wandb" if os.path.exists(root / ".wandb") else "wandb") for root in roots]
    folders.append(Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser())
    for folder in folders:
        parser = configparser.ConfigParser(interpolation=None)
        try:
            parser.read(folder / "settings")
        except (configparser.Error, UnicodeError):
            if name == "mode":
                log.warning("W&B stays offline because %s is damaged.", folder / "settings")
                return "offline"
            continue
        if value := parser.get("default", name, fallback=None):
            return value
    return None


def server() -> str:
    return (own_setting("base_url") or "https://api.wandb.ai").rstrip("/")


def is_logged_in() -> bool:
    """To the server that W&B is set to use."""
    if own_setting("api_key") or own_setting("identity_token_file"):
        return True
    own = os.environ.get("NETRC")
    for path in (
        [Path(own).expanduser()] if own else [Path.home() / ".netrc", Path.home() / "_netrc"]
    ):
        with contextlib.suppress(OSError, netrc.NetrcParseError):
            if urlsplit(server()).netloc in netrc.netrc(str(path)).hosts:
                return True
    return False
