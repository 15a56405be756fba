"""The schema of all of `tasks.melody`, and the recipes of its models."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from stagework.config.section import Section, Share
from stagework.config.settings import Recipe, TaskSettings
from stagework.config.train import Schedule, TrainSettings
from stagework.tasks.melody.data_settings import DataSections


class Model(Section):
    hidden: PositiveInt = 128
    layers: PositiveInt = 2
    dropout: Share = 0.25
    attention_length: PositiveInt = 40


class Train(TrainSettings):
    schedule: Schedule = "cosine"
    weight_decay: NonNegativeFloat = 0.1
    clip_norm: NonNegativeFloat = 1.0


class Evaluate(Section):
    primer: str | list[Annotated[int, Field(ge=-2, le=127)]] = []
    temperature: NonNegativeFloat = 1.0
    length: PositiveInt = 256
    count: NonNegativeInt = 4
    seed: NonNegativeInt = 0
    beam: PositiveInt = 1


class Settings(DataSections, TaskSettings):
    recipes = {
        "recall": Recipe(lr=1e-2, batch_size=8, epochs=8),
        **dict.fromkeys(
            ["basic", "lookback", "attention", "ngram"], Recipe(lr=5e-3, batch_size=16, epochs=15)
        ),
    }

    model: Model
    train: Train
    evaluate: Evaluate
