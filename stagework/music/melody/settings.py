"""The schema of all of `tasks.melody`, and the recipes of its models."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt

from stagework.config.section import Section, Share, Units
from stagework.config.settings import Recipe, TaskSettings
from stagework.config.train import Schedule, TrainSettings
from stagework.music.melody.data_settings import DataSections

_LONGEST_BAR = 64  # sixteenths


class Model(Section):
    hidden: Units = 128
    layers: Annotated[int, Field(gt=0, le=64)] = 2
    dropout: Share = 0.25
    attention_length: Units = 40


class Train(TrainSettings):
    schedule: Schedule = Schedule(name="cosine")
    weight_decay: NonNegativeFloat = 0.1
    clip_norm: NonNegativeFloat = 1.0


def _is_metre(text: str) -> str:
    match = re.fullmatch(r"([1-9]\d?)/(1|2|4|8|16)", text)
    if not match or 16 * int(match[1]) // int(match[2]) >= _LONGEST_BAR:
        raise ValueError("it should be like 3/4 or 6/8, with a bar of under 16 quarter notes")
    return text


class Evaluate(Section):
    primer: str | list[Annotated[int, Field(ge=-2, le=127)]] = []
    metre: Annotated[str, AfterValidator(_is_metre)] | None = None
    temperature: NonNegativeFloat = 1.0
    length: Annotated[int, Field(gt=0, le=80_000)] = 256
    count: NonNegativeInt = 4
    seed: NonNegativeInt = 0
    beam: Annotated[int, Field(gt=0, le=4096)] = 1


class Settings(DataSections, TaskSettings):
    recipes = {
        "recall": Recipe(lr=1e-2, batch_size=8, epochs=8),
        **dict.fromkeys(
            ["basic", "lookback", "attention", "counts", "ngram"],
            Recipe(lr=5e-3, batch_size=16, epochs=15),
        ),
    }

    model: Model
    train: Train
    evaluate: Evaluate
