"""The schema of all of `tasks.images`, and the recipes of its models."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from stagework.config.data import POSITION_INPUT
from stagework.config.section import Channels, Share, Units
from stagework.config.settings import Recipe, ReportSettings, TaskSettings
from stagework.config.train import (
    AugmentSettings,
    EncoderModelSettings,
    EncoderTrainSettings,
    Norm,
    Schedule,
)
from stagework.config.tuning import Effort, Tuning
from stagework.supervised.images.data_settings import DataSections

_OF_MASKS = {
    "unet": Recipe(lr=4e-3, batch_size=8, epochs=16),
    "probe": Recipe(lr=4e-3, batch_size=8, epochs=12),
    "finetune": Recipe(lr=2e-5, batch_size=8, epochs=12),
    "lora": Recipe(lr=3e-4, batch_size=8, epochs=12),
}
_TRAINING_OF_MASKS = {"label_smoothing": 0.0, "head_lr": 4e-3, "warmup": 0.05}
_FEWEST_EPOCHS, _USUAL_TILES = 4, 1000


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
        "unet": Recipe(lr=4e-3, batch_size=8, epochs=16),
        "linear": Recipe(epochs=0),
        "probe": Recipe(lr=1e-3, batch_size=256, epochs=10),
        "finetune": Recipe(lr=2e-5, batch_size=16, epochs=4),
        "lora": Recipe(lr=3e-4, batch_size=16, epochs=4),
    }
    fitted_models = ("linear",)
    tuning = Tuning(units=6000, fewest_epochs=2, most_flops=50e12)

    @classmethod
    def default_model(cls, facts: Mapping[str, Any]) -> str:
        return "unet" if POSITION_INPUT in facts else "resnet"

    @classmethod
    def default_on_encoder(cls, facts: Mapping[str, Any], effort: Effort) -> str:
        return "finetune" if POSITION_INPUT in facts and effort == "best" else "probe"

    def recipe(self, model: str, facts: Mapping[str, Any]) -> Recipe:
        """For masks, a large set gets fewer epochs."""
        if POSITION_INPUT not in facts or model not in _OF_MASKS:
            return self.recipes[model]
        usual = _OF_MASKS[model]
        epochs = usual.epochs * _USUAL_TILES / facts["rows"]
        return replace(usual, epochs=round(min(max(epochs, _FEWEST_EPOCHS), usual.epochs)))

    def model_defaults(self, model: str, facts: Mapping[str, Any]) -> dict[str, Any]:
        unset = _TRAINING_OF_MASKS.keys() - self.train.model_fields_set
        keys = sorted(unset) if POSITION_INPUT in facts else ()
        return {f"train.{key}": _TRAINING_OF_MASKS[key] for key in keys}

    model: Model
    train: Train
    evaluate: ReportSettings
