"""The schema of all of `tasks.text`, and the recipes of its models."""

from pydantic import NonNegativeFloat

from stagework.config.section import OneOrMore, Share, Units, stored_only
from stagework.config.settings import Recipe, ReportSettings, TaskSettings
from stagework.config.train import EncoderModelSettings, EncoderTrainSettings, Schedule
from stagework.config.tuning import Tuning
from stagework.supervised.text.data_settings import DataSections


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
        "majority": Recipe(),
        "linear": Recipe(epochs=0),
        "probe": Recipe(lr=1e-3, batch_size=256, epochs=10),
        "finetune": Recipe(lr=1e-4, batch_size=32, epochs=4),
        "lora": Recipe(lr=1e-3, batch_size=32, epochs=4),
    }
    fitted_models = ("linear",)
    tuning = Tuning(units=550_000, fewest_epochs=1)

    model: Model
    train: Train
    evaluate: ReportSettings
