"""The schema of all of `tasks.orchestration`, and the recipes of its models."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat

from stagework.config.section import Section, Share, Units, stored_only
from stagework.config.settings import Recipe, TaskSettings
from stagework.config.train import Schedule, TrainSettings
from stagework.music.orchestration.data_settings import DataSections


class Model(Section):
    hidden: Units | None = None
    dropout: Share = 0.1
    temporal_order: Annotated[int, Field(ge=2, le=1024)] = 5
    duration: bool = False
    num_ordering: Annotated[int, Field(gt=0, le=100_000)] = 5
    context: bool = True
    instruments: bool = stored_only(True)
    playable: bool = stored_only(True)
    trust_own_past: float = stored_only(0.25)


class Train(TrainSettings):
    needed_for_inference = ("own_past",)  # a migrated model may have 0
    schedule: Schedule = Schedule(name="cosine")
    weight_decay: NonNegativeFloat = 0.05
    clip_norm: NonNegativeFloat = 1.0
    instrument_mask: bool = False
    forget_past: Share = 0.2
    own_past: Annotated[float, Field(ge=0, le=1)] = 0.3
    sparsity: NonNegativeFloat = 0.0


class Settings(DataSections, TaskSettings):
    recipes = {
        "pitchwise": Recipe(lr=6e-3, batch_size=256, epochs=6),
        "recurrent": Recipe(lr=3e-3, batch_size=256, epochs=15),
        "mlp": Recipe(lr=3e-3, batch_size=256, epochs=15),
        "nade": Recipe(lr=3e-3, batch_size=256, epochs=10),
        "random": Recipe(),
        "repeat": Recipe(),
        "rule": Recipe(),
    }

    model: Model
    train: Train
