"""The schema of `tasks.orchestration`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from stagework.core.section import Section
from stagework.core.settings import IngestSettings, Recipe, TaskSettings
from stagework.core.train_settings import Schedule, Share, TrainSettings


class Ingest(IngestSettings):
    align: Literal["auto", "always", "never"] = "auto"
    min_match: Annotated[float, Field(ge=0, le=1)] = 0.4
    instruments: dict[str, str] = {}
    works: Literal["auto", "folder", "file"] = "auto"


class Normalise(Section):
    method: Literal["none", "standardise", "pca"] = "standardise"
    components: Annotated[int, Field(ge=1, le=128)] = 48


class Chunk(Section):
    level: Literal["event", "frame"] = "event"


class Model(Section):
    hidden: PositiveInt | None = None
    dropout: Share = 0.1
    temporal_order: Annotated[int, Field(ge=2)] = 5
    duration: bool = False
    num_ordering: PositiveInt = 5
    trust_own_past: Annotated[float, Field(ge=0, le=1)] = 0.25


class Train(TrainSettings):
    schedule: Schedule = "cosine"
    weight_decay: NonNegativeFloat = 0.05
    clip_norm: NonNegativeFloat = 1.0
    instrument_mask: bool = False
    forget_past: Share = 0.2
    sparsity: NonNegativeFloat = 0.0


class Settings(TaskSettings):
    default_data = "quartets"
    recipes = {
        "pitchwise": Recipe(lr=6e-3, batch_size=256, epochs=6),
        "recurrent": Recipe(lr=3e-3, batch_size=256, epochs=15),
        "mlp": Recipe(lr=3e-3, batch_size=256, epochs=15),
        "nade": Recipe(lr=3e-3, batch_size=256, epochs=10),
        "random": Recipe(),
        "repeat": Recipe(),
    }

    ingest: Ingest
    normalise: Normalise
    chunk: Chunk
    model: Model
    train: Train
