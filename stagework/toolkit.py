"""All that a project's own task or model may import from stagework."""

from stagework.core.errors import StageworkError
from stagework.core.section import Section
from stagework.core.settings import IngestSettings, Recipe, TaskSettings
from stagework.core.train_settings import TrainSettings
from stagework.scoring.measures import Measure, mean
from stagework.store.normaliser import Normaliser
from stagework.task import Encoder, Learner, Objective, Predictor, Reader, Reporter

__all__ = [
    "Encoder",
    "IngestSettings",
    "Learner",
    "Measure",
    "Normaliser",
    "Objective",
    "Predictor",
    "Reader",
    "Recipe",
    "Reporter",
    "Section",
    "StageworkError",
    "TaskSettings",
    "TrainSettings",
    "mean",
]
