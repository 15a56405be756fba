"""The schema of all of `tasks.table`, and the recipes of its models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from stagework.config.section import Section, Share, Units
from stagework.config.settings import Recipe, ReportSettings, TaskSettings
from stagework.config.train import ClassifierTrainSettings, Schedule
from stagework.supervised.table.data_settings import DataSections

_RECIPE = Recipe(lr=4e-3, batch_size=256, epochs=50)
_MOST_EXAMPLES, _FEWEST_EPOCHS = 800_000, 3  # that the epochs add up to
_LARGE = 100_000  # training examples, from which batches are larger


class Model(Section):
    hidden: Units = 128
    layers: Annotated[int, Field(ge=1, le=64)] = 3
    members: Annotated[int, Field(ge=1, le=64)] = 8
    dropout: Share = 0.1


class Train(ClassifierTrainSettings):
    schedule: Schedule = Schedule(name="cosine")
    weight_decay: NonNegativeFloat = 0.01
    patience: PositiveInt = 12
    min_epoch_examples: NonNegativeInt = 2000


class Settings(DataSections, TaskSettings):
    recipes = {"tabm": _RECIPE, **dict.fromkeys(["linear", "trees"], Recipe(epochs=0))}
    fitted_models = ("linear", "trees")
    blend_monitor = "loss"  # the shares are fitted to it, and it is far steadier than an accuracy

    model: Model
    train: Train
    evaluate: ReportSettings

    def recipe(self, model: str, facts: Mapping[str, Any]) -> Recipe:
        recipe, count = self.recipes[model], facts.get("examples", 1)
        epochs = min(recipe.epochs, max(_MOST_EXAMPLES // count, _FEWEST_EPOCHS))
        return replace(
            recipe, epochs=epochs, batch_size=recipe.batch_size * (2 if count >= _LARGE else 1)
        )
