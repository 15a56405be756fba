"""The schema of all of `tasks.volumes`, and the recipes of its models."""

from typing import Annotated, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from stagework.config.section import Auto, Channels, Section, Share, Side
from stagework.config.settings import Recipe, TaskSettings
from stagework.config.train import AugmentSettings, ClassifierTrainSettings, Norm, Schedule
from stagework.tasks.volumes.data_settings import DataSections

USUAL_LEVELS = 3


class Model(Section):
    width: Channels = 16
    levels: Annotated[int, Field(ge=1, le=6)] | Auto = USUAL_LEVELS
    patch: tuple[Side, Side, Side] | Auto | None = None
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
    postprocess: bool = False


class Evaluate(Section):
    mistakes: NonNegativeInt = 1000


class Settings(DataSections, TaskSettings):
    recipes = {
        **dict.fromkeys(["auto", "unet", "majority"], Recipe(lr=6e-3, batch_size=4, epochs=14)),
        **dict.fromkeys(["poolnet", "resnet"], Recipe(lr=3e-3, batch_size=32, epochs=36)),
    }

    @classmethod
    def default_model(cls, data: str) -> str:
        return "poolnet" if data == "vessel" or data.lower().endswith(".npz") else "auto"

    model: Model
    train: Train
    evaluate: Evaluate
