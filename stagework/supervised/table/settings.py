"""The schema of all of `tasks.table`, and the recipes of its models."""

from pydantic import NonNegativeFloat, NonNegativeInt

from stagework.config.section import Section, Share, Units
from stagework.config.settings import Recipe, ReportSettings, TaskSettings
from stagework.config.train import ClassifierTrainSettings, Schedule
from stagework.supervised.table.data_settings import DataSections


class Model(Section):
    hidden: Units = 128
    dropout: Share = 0.1


class Train(ClassifierTrainSettings):
    schedule: Schedule = "cosine"
    weight_decay: NonNegativeFloat = 0.05
    min_epoch_examples: NonNegativeInt = 2000


class Settings(DataSections, TaskSettings):
    recipes = {"mlp": Recipe(lr=2e-3, batch_size=128, epochs=20)}

    model: Model
    train: Train
    evaluate: ReportSettings
