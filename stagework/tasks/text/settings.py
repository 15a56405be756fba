"""The schema of `tasks.text`."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from stagework.core.section import OneOrMore, Section
from stagework.core.settings import IngestSettings, Recipe, TaskSettings
from stagework.core.train_settings import ClassifierTrainSettings, Schedule, Share


class Ingest(IngestSettings):
    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    group: str | None = None
    unlabelled: OneOrMore[str] = ["-", "-1"]


class Normalise(Section):
    vectors: str | None = None
    member: str | None = None
    method: Literal["unit", "none", "standardise", "remove_top"] = "unit"
    components: NonNegativeInt = 2
    keep_common: NonNegativeInt = 20_000
    dimensions: PositiveInt = 100
    min_count: PositiveInt = 2


class Chunk(Section):
    max_tokens: PositiveInt = 256


class Model(Section):
    hidden: PositiveInt = 200
    dropout: Share = 0.15
    enhanced: bool = True
    tune_vectors: bool = False


class Train(ClassifierTrainSettings):
    schedule: Schedule = "cosine"
    weight_decay: NonNegativeFloat = 0.05
    clip_norm: NonNegativeFloat = 5.0
    symmetric_labels: OneOrMore[str] = []


class Evaluate(Section):
    mistakes: NonNegativeInt = 50


class Settings(TaskSettings):
    default_data = "snli"
    recipes = {
        "decomposable": Recipe(lr=1e-3, epochs=10),
        "decomposable_intra": Recipe(lr=1e-3, epochs=10),
        "esim": Recipe(lr=2e-3, epochs=8),
        "ensemble": Recipe(lr=1.5e-3, epochs=8),
        "bag": Recipe(lr=2e-3, epochs=15),
        "majority": Recipe(),
    }

    ingest: Ingest
    normalise: Normalise
    chunk: Chunk
    model: Model
    train: Train
    evaluate: Evaluate
