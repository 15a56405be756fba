"""The schema of `tasks.volumes`."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from stagework.core.section import Section
from stagework.core.settings import LabelTableSettings, Recipe, TaskSettings
from stagework.core.train_settings import (
    AugmentSettings,
    ClassifierTrainSettings,
    Norm,
    Pattern,
    Schedule,
    Share,
)


class Ingest(LabelTableSettings):
    patient: Pattern = r"(?i)(?<![a-z])(sub|subject|patient|pat)[-_ ]?[a-z]*\d+"


class Normalise(Section):
    modality: Literal["ct", "mri", "bytes"] | None = None
    window: tuple[float, float] = (-1000, 400)
    spacing: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None

    @field_validator("window")
    @classmethod
    def _rises(cls, window: tuple[float, float]) -> tuple[float, float]:
        if window[0] >= window[1]:
            raise ValueError("its first value should be the lower")
        return window


class Model(Section):
    width: Annotated[int, Field(ge=2)] = 16
    levels: Annotated[int, Field(ge=1, le=6)] = 3
    patch: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    dropout: Share = 0.2
    norm: Norm = "batch"
    pooling: Literal["mean", "max", "log_mean_exp"] = "log_mean_exp"
    sharpness: PositiveFloat = 2.0


class Train(ClassifierTrainSettings):
    schedule: Schedule = "cosine"
    weight_decay: NonNegativeFloat = 0.05
    clip_norm: NonNegativeFloat = 2.0
    patience: PositiveInt = 15
    min_epoch_examples: NonNegativeInt = 150
    balanced_sampling: bool = True
    augment: AugmentSettings = AugmentSettings()
    foreground_share: Annotated[float, Field(ge=0, le=1)] = 0.5


class Evaluate(Section):
    mistakes: NonNegativeInt = 40


class Settings(TaskSettings):
    default_data = "hippocampus"
    recipes = {
        **dict.fromkeys(["auto", "unet", "majority"], Recipe(lr=6e-3, batch_size=4, epochs=14)),
        **dict.fromkeys(["poolnet", "resnet"], Recipe(lr=3e-3, batch_size=32, epochs=36)),
    }

    @classmethod
    def default_model(cls, data: str) -> str:
        return "poolnet" if data == "vessel" or data.lower().endswith(".npz") else "auto"

    ingest: Ingest
    normalise: Normalise
    model: Model
    train: Train
    evaluate: Evaluate
