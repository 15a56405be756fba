"""All that a project's own task or model may import from stagework."""

from stagework.config.data import IngestSettings, LabelSettings
from stagework.config.section import Section
from stagework.config.settings import Recipe, TaskSettings
from stagework.config.train import TrainSettings
from stagework.core.errors import StageworkError
from stagework.evaluation.measures import Measure, mean
from stagework.store.normaliser import Normaliser
from stagework.supervised.learner import SupervisedLearner
from stagework.supervised.reader import SupervisedReader
from stagework.targets.labels import fit_labels, label_columns
from stagework.task import Learner, Objective, Predictor, Preprocessor, Reader, Reporter

__all__ = [
    "IngestSettings",
    "LabelSettings",
    "Learner",
    "Measure",
    "Normaliser",
    "Objective",
    "Predictor",
    "Preprocessor",
    "Reader",
    "Recipe",
    "Reporter",
    "Section",
    "StageworkError",
    "SupervisedLearner",
    "SupervisedReader",
    "TaskSettings",
    "TrainSettings",
    "fit_labels",
    "label_columns",
    "mean",
]
