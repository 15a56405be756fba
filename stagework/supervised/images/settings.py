"""The schema of all of `tasks.images`, and the recipes of its models."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from stagework.config.section import Channels, Share, Units
from stagework.config.settings import Recipe, ReportSettings, TaskSettings
from stagework.config.train import (
    AugmentSettings,
    EncoderModelSettings,
    EncoderTrainSettings,
    Norm,
    Schedule,
)
from stagework.config.tuning import Tuning
from stagework.supervised.images.data_settings import DataSections


class Model(EncoderModelSettings):
    width: Channels = 32
    embedding: Units | None = None
    dropout: Share = 0.2
    norm: Norm = "batch"
    mirror_average: bool = True


class Train(EncoderTrainSettings):
    needed_for_inference = ("augment.reflect",)  # it decides whether mirror images are averaged

    schedule: Schedule = Schedule(name="linear")
    warmup: Share = 0.15
    weight_decay: NonNegativeFloat = 0.05
    min_epoch_examples: NonNegativeInt = 1000
    label_smoothing: Share = 0.1
    augment: AugmentSettings = AugmentSettings()
    mining: Literal["online", "hardest", "random"] | None = None
    margin: Annotated[float, Field(gt=0, lt=4)] | None = None


class Settings(DataSections, TaskSettings):
    recipes = {
        "resnet": Recipe(lr=4e-3, batch_size=128, epochs=8),
        **dict.fromkeys(["mlp", "lenet", "chopra"], Recipe(lr=2e-3, batch_size=128, epochs=12)),
        "linear": Recipe(epochs=0),
        "probe": Recipe(lr=1e-3, batch_size=256, epochs=10),
        "finetune": Recipe(lr=2e-5, batch_size=16, epochs=4),
        "lora": Recipe(lr=3e-4, batch_size=16, epochs=4),
    }
    fitted_models = ("linear",)
    tuning = Tuning(units=6000, fewest_epochs=2, most_flops=50e12)

    model: Model
    train: Train
    evaluate: ReportSettings
