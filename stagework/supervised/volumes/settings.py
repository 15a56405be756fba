"""The schema of all of `tasks.volumes`, and the recipes of its models."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from stagework.config.section import Channels, Share
from stagework.config.settings import Recipe, ReportSettings, TaskSettings
from stagework.config.train import AugmentSettings, ClassifierTrainSettings, Norm, Schedule
from stagework.inputs.volume.settings import Geometry
from stagework.supervised.volumes.data_settings import DataSections
from stagework.targets.labels import labels_type


class Model(Geometry):
    width: Channels = 16
    dropout: Share = 0.2
    norm: Norm = "batch"
    pooling: Literal["mean", "max", "log_mean_exp"] | None = None
    sharpness: PositiveFloat = 2.0


class Train(ClassifierTrainSettings):
    schedule: Schedule = Schedule(name="cosine")
    weight_decay: NonNegativeFloat = 0.05
    clip_norm: NonNegativeFloat = 2.0
    patience: PositiveInt = 15
    min_epoch_examples: NonNegativeInt = 150
    balanced_sampling: bool = True
    augment: AugmentSettings = AugmentSettings()
    foreground_share: Annotated[float, Field(ge=0, le=1)] = 0.5


class Settings(DataSections, TaskSettings):
    recipes = {
        "unet": Recipe(lr=6e-3, batch_size=4, epochs=14),
        "poolnet": Recipe(lr=3e-3, batch_size=32, epochs=36),
        "resnet": Recipe(lr=3e-3, batch_size=32, epochs=60),
        "majority": Recipe(),
        "linear": Recipe(epochs=0),
    }
    fitted_models = ("linear",)

    @classmethod
    def default_model(cls, facts: Mapping[str, Any]) -> str:
        return "poolnet" if facts and not labels_type(facts).per_position else "unet"

    def model_defaults(self, model: str, facts: Mapping[str, Any]) -> dict[str, Any]:
        """With a softer pooling, `resnet` takes too long to find a small region."""
        pooling = "max" if model == "resnet" else "log_mean_exp"
        return {} if self.model.pooling else {"model.pooling": pooling}

    model: Model
    train: Train
    evaluate: ReportSettings
