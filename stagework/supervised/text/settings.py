"""The schema of all of `tasks.text`, and the recipes of its models."""

from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeFloat

from stagework.config.data import POSITION_INPUT
from stagework.config.section import OneOrMore, Share, Units, stored_only
from stagework.config.settings import Recipe, ReportSettings, TaskSettings
from stagework.config.train import EncoderModelSettings, EncoderTrainSettings, Schedule
from stagework.config.tuning import Effort, Tuning
from stagework.supervised.text.data_settings import DataSections

# The learning rate, the tokens that the epochs add up to, and the fewest and the most epochs.
_OF_SPANS = {
    "tagger": (3e-3, 2_000_000, 5, 30),
    "probe": (3e-3, 400_000, 2, 20),
    "finetune": (1e-4, 400_000, 2, 12),
    "lora": (1e-3, 400_000, 2, 12),
}
_BATCH_TOKENS = 1024
_USUAL_FLOPS = 86e6  # for a token of the default encoder


class Model(EncoderModelSettings):
    hidden: Units = 200
    dropout: Share = 0.15
    enhanced: bool = True
    scaled_intra: bool = stored_only(True)
    tune_vectors: bool = False


class Train(EncoderTrainSettings):
    schedule: Schedule = Schedule(name="cosine")
    weight_decay: NonNegativeFloat = 0.05
    clip_norm: NonNegativeFloat = 5.0
    symmetric_labels: OneOrMore[str] = []


class Settings(DataSections, TaskSettings):
    recipes = {
        "decomposable": Recipe(lr=1e-3, epochs=10),
        "decomposable_intra": Recipe(lr=1e-3, epochs=10),
        "esim": Recipe(lr=2e-3, epochs=8),
        "ensemble": Recipe(lr=1.5e-3, epochs=8),
        "bag": Recipe(lr=2e-3, epochs=15),
        "tagger": Recipe(lr=3e-3, batch_size=16, epochs=20),
        "majority": Recipe(),
        "linear": Recipe(epochs=0),
        "probe": Recipe(lr=1e-3, batch_size=256, epochs=10),
        "finetune": Recipe(lr=1e-4, batch_size=32, epochs=4),
        "lora": Recipe(lr=1e-3, batch_size=32, epochs=4),
    }
    fitted_models = ("linear",)
    tuning = Tuning(units=550_000, fewest_epochs=1)

    @classmethod
    def default_model(cls, facts: Mapping[str, Any]) -> str:
        return "tagger" if POSITION_INPUT in facts else "decomposable"

    @classmethod
    def default_on_encoder(cls, facts: Mapping[str, Any], effort: Effort) -> str:
        return "finetune" if POSITION_INPUT in facts else "probe"

    def recipe(self, model: str, facts: Mapping[str, Any]) -> Recipe:
        """For spans, fewer texts get more epochs, and longer ones smaller batches."""
        if POSITION_INPUT not in facts or model not in _OF_SPANS:
            return self.recipes[model]
        size = min(max(_BATCH_TOKENS * facts["rows"] // facts["tokens"], 2), 16)
        lr, tokens, fewest, most = _OF_SPANS[model]
        if model == "finetune":  # a larger encoder needs smaller steps
            lr /= max(facts["encoder"]["flops_per_unit"] / _USUAL_FLOPS, 1) ** 0.5
        epochs = min(max(round(tokens / facts["tokens"]), fewest), most)
        return Recipe(float(f"{lr:.2g}"), size, epochs)

    model: Model
    train: Train
    evaluate: ReportSettings
