"""The base class of every group of settings, and the types that they share."""

import re
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

Item = TypeVar("Item")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


OneOrMore = Annotated[list[Item], BeforeValidator(_listed)]


class Section(BaseModel):
    """Typed settings. Unknown keys are refused."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        validate_default=True,
        defer_build=True,
        protected_namespaces=(),
    )

    # Dotted keys that change a saved model's answers. All of `chunk` and `model` count as such.
    needed_for_inference: ClassVar[tuple[str, ...]] = ()

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and kind not in (bool, bool | None):
            raise ValueError("this is not a true-or-false setting")
        return value


def stored_only(default: Item) -> Item:
    """Declare a retired key, which is written only if a migrated model has another value."""
    return Field(default, exclude_if=lambda value: value == default)


class Shorthand(Section):
    """A section that may be written as the value of its first key alone."""

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        return value if isinstance(value, dict | cls) else {next(iter(cls.model_fields)): value}


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


Pattern = Annotated[str, AfterValidator(_compiles)]


def _rises(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("its first value should be the lower")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_rises)]

# Far above what anyone trains, so that a typo is refused before it fills the memory.
Units = Annotated[int, Field(gt=0, le=16_384)]
Channels = Annotated[int, Field(ge=2, le=1024)]
SideLength = Annotated[int, Field(gt=0, le=16_384)]  # in pixels or voxels

Auto = Literal["auto"]  # chosen from the data
Share = Annotated[float, Field(ge=0, lt=1)]
