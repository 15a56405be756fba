"""The schema of all of `tasks.audio`, and the recipes of its models."""

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from stagework.config.section import Channels, Share
from stagework.config.settings import Recipe, ReportSettings, TaskSettings
from stagework.config.train import EncoderModelSettings, EncoderTrainSettings, Norm, Schedule
from stagework.config.tuning import Tuning
from stagework.supervised.audio.data_settings import DataSections


class Model(EncoderModelSettings):
    width: Channels = 16
    dropout: Share = 0.2
    norm: Norm = "batch"


class Train(EncoderTrainSettings):
    schedule: Schedule = Schedule(name="cosine")
    weight_decay: NonNegativeFloat = 0.05
    patience: PositiveInt = 10
    min_epoch_examples: NonNegativeInt = 500
    label_smoothing: Share = 0.1


class Settings(DataSections, TaskSettings):
    recipes = {
        "cnn": Recipe(lr=3e-3, batch_size=32, epochs=20),
        "majority": Recipe(),
        "linear": Recipe(epochs=0),
        "probe": Recipe(lr=1e-3, batch_size=256, epochs=10),
        "finetune": Recipe(lr=3e-5, batch_size=16, epochs=4),
        "lora": Recipe(lr=3e-4, batch_size=16, epochs=4),
    }
    fitted_models = ("linear",)
    tuning = Tuning(units=6000, fewest_epochs=2, most_flops=50e12)

    model: Model
    train: Train
    evaluate: ReportSettings
