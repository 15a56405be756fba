"""The schema of `tasks.images`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from stagework.core.section import OneOrMore, Section
from stagework.core.settings import LabelTableSettings, Recipe, TaskSettings
from stagework.core.train_settings import (
    AugmentSettings,
    ClassifierTrainSettings,
    Norm,
    Schedule,
    Share,
)


class Ingest(LabelTableSettings):
    goal: Literal["classes", "verification"] = "classes"
    enrol: OneOrMore[str] = []
    max_side: PositiveInt = 256
    max_pixels: PositiveInt = 100_000_000


class Normalise(Section):
    size: Annotated[int, Field(ge=4)] | None = None


class Model(Section):
    width: Annotated[int, Field(ge=2)] = 32
    embedding: PositiveInt | None = None
    dropout: Share = 0.2
    norm: Norm = "batch"
    mirror_average: bool = True


class Train(ClassifierTrainSettings):
    schedule: Schedule = "linear"
    warmup: Share = 0.15
    weight_decay: NonNegativeFloat = 0.05
    min_epoch_examples: NonNegativeInt = 1000
    label_smoothing: Share = 0.1
    augment: AugmentSettings = AugmentSettings()
    mining: Literal["online", "random"] = "online"
    margin: Annotated[float, Field(gt=0, lt=4)] = 0.5


class Evaluate(Section):
    mistakes: NonNegativeInt = 40


class Settings(TaskSettings):
    default_data = "fashion-mnist"
    recipes = {
        "resnet": Recipe(lr=4e-3, batch_size=128, epochs=8),
        **dict.fromkeys(["mlp", "lenet", "chopra"], Recipe(lr=2e-3, batch_size=128, epochs=12)),
    }

    ingest: Ingest
    normalise: Normalise
    model: Model
    train: Train
    evaluate: Evaluate
