"""The schema of `params.yaml`, and the effective settings that follow from it."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from stagework.core.section import Section
from stagework.core.train_settings import TrainSettings

SPLITS = ("train", "valid", "test")


class SplitSettings(Section):
    valid: Annotated[float, Field(gt=0, lt=1)] = 0.1
    test: Annotated[float, Field(gt=0, lt=1)] = 0.15
    seed: NonNegativeInt = 0
    folds: Annotated[int, Field(ge=2)] = 5
    by_name: bool = True
    leaks: Literal["report", "drop", "fail"] = "report"
    extra: dict[str, str] = {}

    @field_validator("extra")
    @classmethod
    def _names_are_free(cls, extra: dict[str, str]) -> dict[str, str]:
        for name in extra:
            if name.lower() in (*SPLITS, "sample") or not (name.isascii() and name.isidentifier()):
                raise ValueError(f"'{name}' cannot name a set; use another plain word")
        return extra

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.valid + self.test >= 1:
            raise ValueError("valid and test must add up to less than 1")
        return self


class IngestSettings(Section):
    max_bad_share: Annotated[float, Field(ge=0, le=1)] = 0.5


class LabelTableSettings(IngestSettings):
    """The columns of a table that labels files. Empty recognises the usual names."""

    path: str | None = None
    label: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class Recipe:
    """What an empty `lr`, `batch_size` and `epochs` mean for one model."""

    lr: float = 1e-3
    batch_size: int = 64
    epochs: int = 20


class TaskSettings(Section):
    """The sections under `tasks.<task>`, and the task's own values."""

    default_data: ClassVar[str] = "toy"
    recipes: ClassVar[dict[str, Recipe]]  # by model

    ingest: IngestSettings
    normalise: Section
    chunk: Section
    model: Section
    train: TrainSettings
    evaluate: Section

    @classmethod
    def default_model(cls, data: str) -> str:
        return next(iter(cls.recipes))


class Params(Section):
    """The top level of `params.yaml`, as written."""

    task: str = "orchestration"
    data: str | None = None
    model: str | None = None
    lr: PositiveFloat | None = None
    batch_size: PositiveInt | None = None
    epochs: PositiveInt | None = None
    seed: NonNegativeInt = 0
    fold: NonNegativeInt | None = None
    split: SplitSettings = SplitSettings()
    train: dict[str, Any] = {}
    tasks: dict[str, dict[str, dict[str, Any]]] = {}


Sections = TypeVar("Sections", bound=TaskSettings)


@dataclass(frozen=True)
class Settings(Generic[Sections]):
    """Every value of one run, with nothing left empty."""

    task: str
    data: str
    model: str
    lr: float
    batch_size: int
    epochs: int
    seed: int
    fold: int | None
    split: SplitSettings
    sections: Sections

    @property
    def train(self) -> TrainSettings:
        return self.sections.train

    def of_training(self) -> dict[str, Any]:
        """All that shapes a trained model, in the layout of `params.yaml`."""
        plain = ("task", "data", "model", "lr", "batch_size", "epochs", "seed", "fold")
        sections = {
            name: getattr(self.sections, name).model_dump(mode="json")
            for name in TaskSettings.model_fields
            if name != "evaluate"
        }
        return {
            **{name: getattr(self, name) for name in plain},
            "split": self.split.model_dump(mode="json"),
            "tasks": {self.task: sections},
        }


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted keys, as `dvc exp run -S` takes them."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, dict) and value
        flat |= flattened(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat
