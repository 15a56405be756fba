"""The schema of `tasks.melody`."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from stagework.core.section import Section
from stagework.core.settings import IngestSettings, Recipe, TaskSettings
from stagework.core.train_settings import Schedule, Share, TrainSettings


class Ingest(IngestSettings):
    min_bars: PositiveInt = 7
    min_pitch_classes: Annotated[int, Field(ge=1, le=12)] = 5
    max_steps: Annotated[int, Field(ge=16)] = 512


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


class Settings(TaskSettings):
    default_data = "folk"
    recipes = {
        "recall": Recipe(lr=1e-2, batch_size=8, epochs=8),
        **dict.fromkeys(
            ["basic", "lookback", "attention", "ngram"], Recipe(lr=5e-3, batch_size=16, epochs=15)
        ),
    }

    ingest: Ingest
    model: Model
    train: Train
    evaluate: Evaluate
