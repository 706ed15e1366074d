"""Typed settings for the interchangeable parts of an experiment.

A config group's YAML names a `kind`, which is a module in that group's package. The module
defines one subclass of the group's base class, whose fields are the YAML's other keys.
"""

import importlib
import inspect
import os
import pkgutil
import sys
import sysconfig
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from probes.core.errors import ProbesError, first_line, suggest

Positive = Annotated[int, Field(strict=True, ge=1)]
Natural = Annotated[int, Field(strict=True, ge=0)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]

T = TypeVar("T")


def later(default: Any) -> Any:
    """A setting added after a release. It is not stored at its default, so old runs still match."""
    return Field(default, exclude_if=lambda value: value == default)


class Settings(BaseModel):
    """Validated, immutable settings that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], prefix: str = "") -> Self:
        """Validate `values`; an error names the key as it is typed on the command line."""
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0]) if problem["loc"] else ""
            if problem["type"] == "extra_forbidden":
                hint = suggest(prefix + name, (prefix + key for key in cls.model_fields))
                if prefix == "dataset." and name in ("train", "dev", "test"):
                    hint = "For your own files, add dataset=conllu, ptb or speech."
                raise ProbesError(f"{prefix}{name} is not a setting here. {hint}") from None
            if problem["type"] == "missing" or problem["input"] is None:
                raise ProbesError(f"{prefix}{name} is not set. Add {prefix}{name}=...") from None
            reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
            where = f"{prefix}{name}={problem['input']}" if name else prefix.rstrip(".")
            raise ProbesError(f"{where} is not valid: {reason}.") from None


class Part(Settings):
    """One choice from a config group."""

    group: ClassVar[str]
    package: ClassVar[str]

    kind: str = ""
    label: str = ""  # the name shown in tables and in W&B

    @classmethod
    def build_part(cls, values: Mapping[str, Any]) -> Self:
        """The subclass that `values["kind"]` names, filled from `values`."""
        if not isinstance(values, Mapping) or not values.get("kind"):
            raise ProbesError(f"{cls.group} has no kind. Choose one with {cls.group}=NAME.")
        kind = str(values["kind"])
        chosen = find_class(cls, cls.package, kind, f"{cls.group}.kind")
        return chosen.parse({**values, "label": values.get("label") or kind}, f"{cls.group}.")


def module_names(package: str) -> list[str]:
    """The choices that a package offers, found without importing them."""
    path = importlib.import_module(package).__path__
    return sorted(m.name for m in pkgutil.iter_modules(path) if m.name != "base" and not m.ispkg)


def find_module(package: str, name: str, key: str) -> ModuleType:
    """The module `name` of `package`. A dotted name is a module of the user's own."""
    if "." in name:
        try:
            return importlib.import_module(name)
        except ImportError as error:
            raise ProbesError(
                f"{key}={name} cannot be imported ({first_line(error)}). "
                "Install it, or put its folder on PYTHONPATH."
            ) from None
    if name not in module_names(package):
        raise ProbesError(f"{key}={name} is not known. {suggest(name, module_names(package))}")
    return importlib.import_module(f"{package}.{name}")


def refuse_enclosed_code(name: str, folder: Path) -> None:
    """Refuse a dotted kind that would import a file that came with the run in `folder`.

    That is one in the folder, or in a package around it that is not installed or on PYTHONPATH.
    """
    folder, search, parts = folder.resolve(), sys.path, name.split(".")
    listed = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    chosen, installed = {Path(each).resolve() for each in listed}, sysconfig.get_path("purelib")
    for depth, part in enumerate(parts if len(parts) > 1 and name not in sys.modules else ()):
        spec = PathFinder.find_spec(part, search)  # finds it without running it
        if spec is None:
            return
        search = list(spec.submodule_search_locations or ())
        for place in (Path(each).absolute() for each in (spec.origin, *search) if each):
            real = place.resolve()
            inside = any(each.is_relative_to(folder) for each in (place, real))
            around = not depth and folder.is_relative_to(real) and real.parent not in chosen
            if part == "__main__" or ((inside or around) and not place.is_relative_to(installed)):
                raise ProbesError(
                    f"{folder}: this run names the module {name}, whose code ({place}) came with "
                    "it and is not run. If you trust it, move it away from the run and put it on "
                    "PYTHONPATH."
                )


def find_class(base: type[T], package: str, name: str, key: str) -> type[T]:
    """The one subclass of `base` that the named module defines."""
    module = find_module(package, name, key)
    found = [
        member
        for _, member in inspect.getmembers(module, inspect.isclass)
        if issubclass(member, base) and member.__module__ == module.__name__
    ]
    if len(found) != 1:
        raise ProbesError(
            f"{key}={name}: {module.__name__} must define exactly one subclass of "
            f"{base.__name__}, and defines {len(found)}."
        )
    return found[0]
