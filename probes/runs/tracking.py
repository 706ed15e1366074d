"""The `wandb` settings."""

import contextlib
import logging
import netrc
import os
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from probes.core.errors import first_line
from probes.core.parts import Settings

log = logging.getLogger(__name__)


class Tracking(Settings):
    """Whether and where runs are logged to Weights & Biases."""

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str = "geometric-probes"
    entity: str | None = None
    group: str | None = None

    def chosen_mode(self) -> str:
        """The mode to start W&B in: online only if the user is logged in, to avoid a prompt."""
        mode = self.wanted_mode()
        if mode in ("offline", "disabled"):
            return mode
        if is_logged_in():
            return "online"
        if mode != "auto":
            log.warning("W&B stays offline because you are not logged in. Run `wandb login`.")
        return "offline"

    def wanted_mode(self) -> str:
        """The `wandb.mode` setting, or else W&B's own. An unknown mode counts as offline."""
        mode = self.mode if self.mode != "auto" else os.environ.get("WANDB_MODE")
        if not mode:  # `wandb offline` and `wandb disabled` write it to a file
            mode = _wandb_settings().mode.replace("online", "auto")
        if mode in ("online", "run", "shared"):
            return "online"
        return mode if mode in ("auto", "disabled") else "offline"

    def for_workers(self) -> Self:
        """These settings for another machine, which may lack this one's variables and files."""
        return self.model_copy(update={"mode": self.wanted_mode()})


def _wandb_settings() -> Any:
    """W&B's settings, from its files and variables. `wandb.setup()` would also start a service."""
    import wandb

    folder = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    settings = wandb.Settings(quiet=True, settings_system=str(folder / "settings"))
    variables = {name: value for name, value in os.environ.items() if name != "WANDB_MODE"}
    try:
        settings.update_from_env_vars(variables)  # they say where the files are
        _require_readable(settings)
        settings.update_from_system_settings()
        settings.update_from_env_vars(variables)  # and they come before the files
    except (OSError, ValueError, wandb.Error) as error:
        log.warning("W&B stays offline because its settings are not valid (%s).", first_line(error))
        return wandb.Settings(mode="offline")
    return settings


def _require_readable(settings: Any) -> None:
    """W&B passes over a damaged file, and would then upload what that file kept offline."""
    files = settings.read_system_settings()
    for path in map(Path, (settings.settings_system, settings.settings_workspace)):
        if path not in files.sources and path.is_file() and b"=" in path.read_bytes():
            raise ValueError(f"{path} is damaged")
    type(settings)(mode=files.all().get("mode", "online"))  # refuses an unknown mode


def server() -> str:
    """The address of the W&B server that is set."""
    return str(_wandb_settings().base_url)


def is_logged_in() -> bool:
    """Whether there is a key for that server, without asking it."""
    settings = _wandb_settings()
    if settings.api_key or settings.identity_token_file:
        return True
    hosts = {urlsplit(settings.base_url).netloc}
    if settings.base_url == type(settings)().base_url:
        hosts.add("api.wandb.ai")  # the default server's earlier name, which W&B still accepts
    chosen = os.environ.get("NETRC")
    if chosen:
        paths = [Path(chosen).expanduser()]
    else:
        paths = [Path.home() / ".netrc", Path.home() / "_netrc"]
    for path in paths:
        with contextlib.suppress(OSError, netrc.NetrcParseError):
            if hosts & netrc.netrc(str(path)).hosts.keys():
                return True
    return False
