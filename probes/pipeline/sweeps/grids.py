"""Expanding Hydra's sweep syntax, presets' grids and folders of checkpoints into single fits."""

import itertools
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, QuotedString, Transformer

from probes.core.errors import ProbesError
from probes.core.workspace import absolute
from probes.pipeline.config import quoted

# For each key, the overrides that it takes in turn.
Axes = dict[str, list[str]]

_CONFIGS = ("config.json", "adapter_config.json")


def _parse(overrides: Sequence[str]) -> list[Override]:
    return OverridesParser.create().parse_overrides([quoted(each) for each in overrides])


def axes(overrides: Sequence[str]) -> Axes:
    found: Axes = {}
    for override in _parse(overrides):
        key, line = override.get_key_element(), str(override.input_line)
        if override.is_sweep_override():
            if not override.is_discrete_sweep():
                raise ProbesError(f"{line} has no end of values. List them, or use range().")
            choices = [f"{key}={value}" for value in override.sweep_string_iterator()]
        else:
            choices = [line]
        if key == "model.name":
            choices = [each for choice in choices for each in _checkpoints(choice)]
        if not choices:
            raise ProbesError(f"{line} gives no values. Widen it.")
        found[key.lstrip("+")] = choices
    return found


def combinations(found: Axes) -> list[list[str]]:
    return [list(chosen) for chosen in itertools.product(*found.values())]


def expand(grids: Sequence[str], user: Axes) -> list[list[str]]:
    """The union of the grids, in each of which the user's overrides win."""
    fits = [fit for grid in grids or [""] for fit in combinations(axes(words(grid)) | user)]
    return list({frozenset(fit): fit for fit in fits}.values())


def words(line: str) -> list[str]:
    return shlex.split(line)


def conditions(line: str) -> dict[str, list[Any]]:
    """`probe=polar layer=6,7` as the values that each key may have."""

    def values(override: Override) -> list[Any]:
        swept = override.is_sweep_override()
        found = override.sweep_iterator(Transformer.identity) if swept else [override.value()]
        return [value.text if isinstance(value, QuotedString) else value for value in found]

    return {override.key_or_group: values(override) for override in _parse(words(line))}


def _checkpoints(choice: str) -> list[str]:
    """The overrides that one of model.name stands for."""
    folder = absolute(str(_parse([choice])[0].value()).replace("\\${", "${"))
    models = checkpoint_folders(folder)
    return [choice] if models == [folder] else [quoted(f"model.name={each}") for each in models]


def checkpoint_folders(folder: Path) -> list[Path]:
    """A folder that is no model but holds models stands for them all, in natural order."""

    def natural(path: Path) -> list[Any]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]

    if any((folder / name).exists() for name in _CONFIGS):
        return [folder]
    models = {config.parent for name in _CONFIGS for config in folder.glob(f"*/{name}")}
    return sorted(models, key=natural) or [folder]
