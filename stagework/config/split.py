"""The settings that the `split` stage reads."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from stagework.config.params import BadSetting, mistakes_in, validate_own_keys, without_blanks
from stagework.config.section import Section
from stagework.core import paths

SPLITS = ("train", "valid", "test")


class SplitSettings(Section):
    valid: Annotated[float, Field(gt=0, lt=1)] = 0.1
    test: Annotated[float, Field(gt=0, lt=1)] = 0.15
    seed: NonNegativeInt = 0
    folds: Annotated[int, Field(ge=2)] = 5
    by_name: bool = True
    leaks: Literal["drop", "fail"] = "drop"
    extra: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        """The splits' names, in the order of their codes."""
        return [*SPLITS, *self.extra]

    @field_validator("extra")
    @classmethod
    def _names_are_free(cls, extra: dict[str, str]) -> dict[str, str]:
        for name in extra:
            if name.lower() in (*SPLITS, "sample", "calibration", "dropped") or not (
                name.isascii() and name.isidentifier()
            ):
                raise ValueError(f"'{name}' cannot name a set; use another plain word")
        return extra

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.valid + self.test >= 1:
            raise ValueError("valid and test must add up to less than 1")
        return self


class SplitParams(Section):
    """The top-level keys of `params.yaml` that decide the split."""

    fold: NonNegativeInt | None = None
    split: SplitSettings = SplitSettings()

    def check_fold(self) -> None:
        if self.fold is not None and self.fold >= self.split.folds:
            raise BadSetting(
                f"fold is {self.fold}, but split.folds is {self.split.folds}. "
                f"Use 0 to {self.split.folds - 1}."
            )


def parse_split_settings(written: dict[str, Any]) -> SplitParams:
    with mistakes_in(paths.PARAMS):
        params = validate_own_keys(SplitParams, without_blanks(written))
        params.check_fold()
    return params
