"""Running a function under Hydra, with Hydra's errors put in a user's terms."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra._internal.utils import get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from hydra.version import VersionBase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from probes.core.errors import ProbesError, first_line, suggest
from probes.core.workspace import absolute

CONFIG_MODULE = "probes.conf"

# A part's own class knows its keys, of which its YAML may list only some.
_PART_KEY = re.compile(r"\+?(model|dataset|target|probe|control|recipe|analysis)\.")
# Settings whose value is a path or a name, even if it looks like a number.
_TEXT_KEY = re.compile(
    r"(^|[.+_])(run|dir|subdir|train|dev|test|alignments|folder|path|name|label|config|revision"
    r"|tokenizer|suite|hold_out|project|entity|group)$"
)


def run_app(config_name: str, job: Callable[[DictConfig], None], arguments: list[str]) -> None:
    """What `hydra.main` does, but for these arguments, and with errors passed on."""
    parser = get_args_parser()
    options = parser.parse_intermixed_args(arguments)
    name, mistakes, process = options.config_name or config_name, [], os.getpid()

    def guarded(config: DictConfig) -> None:
        try:
            job(config)
        except ProbesError as error:  # so that a multirun goes on to its other jobs
            mistakes.append(str(error))
            if os.getpid() != process:
                raise  # another process's list never comes back

    with composing(options.config_dir or options.config_path) as composer, explained():
        app: Any = GlobalHydra.instance().hydra
        options.overrides = overrides = composer.prepared(options.overrides)
        if options.help or options.hydra_help:
            (app.app_help if options.help else app.hydra_help)(name, parser, options)
            parser.exit()
        elif options.cfg:
            app.show_cfg(name, overrides, options.cfg, options.package, options.resolve)
        elif options.info:
            app.show_info(options.info, name, overrides)
        elif options.shell_completion:
            app.shell_completion(name, overrides)
        elif options.multirun or app.get_mode(name, overrides) == RunMode.MULTIRUN:
            app.multirun(name, guarded, [*overrides, "hydra.mode=MULTIRUN"])
        else:
            app.run(name, guarded, overrides)
    if mistakes:
        raise ProbesError("\n".join(dict.fromkeys(mistakes)))


def plain_config(config: DictConfig, overrides: Sequence[str]) -> dict[str, Any]:
    """The resolved config as plain values."""
    with explained():
        plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    changed = {override.lstrip("+").partition("=")[0] for override in overrides}
    if "model.name" in changed and "model.label" not in changed and "kind" in plain["model"]:
        plain["model"]["label"] = plain["model"]["name"]  # it is no longer the YAML's model
    if not changed & {"probe", "probe.depth"}:
        _suit_default_probe(plain)
    return dict(plain)


def _suit_default_probe(plain: dict[str, Any]) -> None:
    """With no probe named, a target that has no depths gets the distance half of `structural`."""
    from probes.data.targets.base import Target

    structural = plain.get("probe", {}).get("label") == "structural"
    if structural and "depths" not in Target.build_part(plain["target"]).offers:
        plain["probe"] |= {"label": "distance", "depth": False}


def current_job(config: DictConfig) -> tuple[dict[str, Any], Path]:
    """The running job's settings and its folder."""
    running = HydraConfig.get()
    # `runtime.output_dir` would take a ${...} in the folder's name for an interpolation.
    sweeping = running.mode == RunMode.MULTIRUN
    folder = f"{running.sweep.dir}/{running.sweep.subdir}" if sweeping else str(running.run.dir)
    overrides: Any = OmegaConf.to_container(running.overrides.task)
    return plain_config(config, overrides), absolute(
        Path(running.runtime.cwd) / Path(folder).expanduser()
    )


def literal(text: str) -> str:
    """A value that Hydra reads as exactly this text."""
    return QuotedString(escaped(text), Quote.single).with_quotes()


def escaped(text: str) -> str:
    """Text in which OmegaConf finds no interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def quoted(argument: str) -> str:
    """An override whose paths and names reach the program as they were typed.

    Hydra's grammar refuses brackets, accents and `=`, reads 2024_01 and 2.10 as numbers, and
    interpolates ${...} even in the name of a file.
    """
    key, equals, value = argument.partition("=")
    if not equals:
        return argument
    try:
        parsed = OverridesParser.create().parse_overrides([argument])[0]
    except HydraException:
        return f"{key}={literal(value)}"
    if parsed.is_sweep_override():
        if os.path.exists(os.path.expanduser(value)):
            return f"{key}={literal(value)}"
        if re.search(r"""[(\[{'"\\]""", value):
            return argument
        values = (quoted(f"{key}={each.strip()}").partition("=")[2] for each in value.split(","))
        return f"{key}={','.join(values)}"
    read = parsed.value()
    if isinstance(read, str):
        named = re.match(r".*\$\{[^/]*", read)
        is_file = named and os.path.exists(os.path.expanduser(named[0]))
        return f"{key}={literal(read)}" if is_file else argument
    intact = read is None or (type(read) in (int, float) and str(read) == value)
    return f"{key}={literal(value)}" if _TEXT_KEY.search(key) and not intact else argument


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").partition("/")
        if group == "hydra":
            subgroup, _, option = option.partition("/")
            group = f"hydra/{subgroup}"
        if not error.options:
            raise ProbesError(first_line(error)) from None
        hint = suggest(option, error.options)
        if group == "hydra/launcher":
            hint = "Install its extra: pip install '.[joblib]', '.[submitit]' or '.[ray]'."
        if group == "model":
            hint += " For any other, use model=hf model.name=ID."
        raise ProbesError(f"{group}={option} is not known. {hint}") from None
    except yaml.YAMLError as error:
        raise ProbesError(f"A config file is not valid YAML: {error}") from None
    except (HydraException, OmegaConfBaseException) as error:
        raise ProbesError(_describe(error)) from None


def _describe(error: Exception) -> str:
    text = str(error)
    if missing := re.search(r"Missing mandatory value: (\S+)", text):
        return f"{missing[1]} is not set. Add {missing[1]}=..."
    if unknown := re.match(r"Could not override '([^']+)'", text):
        key = unknown[1]
        if "No match in the defaults list" in text:
            return f"{key} does not apply to this command. `--help` lists what does."
        return f"{key} is not a setting here. {_nearest_key(key, error.__cause__)}"
    if ambiguous := re.match(r"Ambiguous value for argument '(.*)'", text):
        return f"{ambiguous[1]} names several values. Add -m to run them as a sweep."
    if hasattr(error, "override"):
        return f"Could not read {error.override!r} ({first_line(error)}). Write key=value."
    cause = f" ({first_line(error.__cause__)})" if error.__cause__ else ""
    return f"{first_line(error)}{cause}"


def _nearest_key(key: str, cause: BaseException | None) -> str:
    node = getattr(cause, "parent_node", None)
    if not isinstance(node, DictConfig):
        return "`--help` lists the settings."
    prefix = str(getattr(cause, "full_key", key)).rpartition(".")[0]
    names = (f"{prefix}.{name!s}".lstrip(".") for name in node if name not in ("hydra", "kind"))
    return suggest(key, names)


class Composer:
    """Composes configs outside a running Hydra job. Get one from `composing`."""

    def __init__(self, search: list[str]) -> None:
        self.search = search

    def prepared(self, overrides: Sequence[str]) -> list[str]:
        forced = (f"++{each.lstrip('+')}" if _PART_KEY.match(each) else each for each in overrides)
        return [*self.search, *map(quoted, forced)]

    def plain(self, config_name: str, overrides: Sequence[str]) -> dict[str, Any]:
        with explained():
            return plain_config(hydra.compose(config_name, self.prepared(overrides)), overrides)

    def with_hydra(self, overrides: Sequence[str]) -> DictConfig:
        with explained():
            return hydra.compose("config", self.prepared(overrides), return_hydra_config=True)


@contextmanager
def composing(config_dir: str | None = None) -> Iterator[Composer]:
    """A Hydra of our own. One that the caller is running is set aside, and then put back."""
    search = []
    if config_dir:
        if not absolute(config_dir).is_dir():
            raise ProbesError(f"{config_dir}: no such folder. Check --config-dir.")
        search = [f"hydra.searchpath=[{literal(f'file://{absolute(config_dir)}')}]"]
    states, instances = (GlobalHydra, HydraConfig, JobRuntime, VersionBase), Singleton._instances
    outer = {state: instances.pop(state) for state in states if state in instances}
    try:
        with hydra.initialize_config_module(CONFIG_MODULE, job_name="train", version_base="1.3"):
            yield Composer(search)
    finally:
        for state in states:
            Singleton._instances.pop(state, None)
        Singleton._instances.update(outer)


def model_settings(name: str) -> dict[str, Any]:
    """The settings of `model=name` if there is such a YAML, else of that hub id or folder."""
    known = name != "hf" and (resources.files(CONFIG_MODULE) / "model" / f"{name}.yaml").is_file()
    overrides = [f"model={name}"] if known else ["model=hf", f"model.name={literal(name)}"]
    with composing() as composer:
        return dict(composer.plain("config", overrides)["model"])
