"""Typed settings for the interchangeable parts of an experiment.

A config group's YAML names a `kind`, which stands for a subclass of the group's base class. Its
fields are the YAML's other keys.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from probes.core.errors import ProbesError, suggest
from probes.core.kinds import find

Positive = Annotated[int, Field(strict=True, ge=1)]
Natural = Annotated[int, Field(strict=True, ge=0)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Rate = Annotated[float, Field(gt=0, allow_inf_nan=False)]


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

    kind: str = ""
    label: str = ""  # the name shown in tables and in W&B

    @classmethod
    def build_part(cls, values: Mapping[str, Any]) -> Self:
        return build_part(cls.group, values)


def build_part(group: str, values: Mapping[str, Any]) -> Any:
    """The class that `values["kind"]` names, filled from `values`."""
    if not isinstance(values, Mapping) or not values.get("kind"):
        raise ProbesError(f"{group} has no kind. Choose one with {group}=NAME.")
    kind = str(values["kind"])
    return find(group, kind).parse({**values, "label": values.get("label") or kind}, f"{group}.")
