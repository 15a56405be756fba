"""The interface of a task: six classes with fixed names.

A built-in task has a module for each, so an edit reruns only the stages that import it, and the
stages before `train` need no torch. A custom task has one file, and may leave out the last two.

    settings.py       Settings       a subclass of `TaskSettings`
    reader.py         Reader         for `ingest`
    preprocessor.py   Preprocessor   for `normalise` and `chunk`
    learner.py        Learner        for `train` and `evaluate`
    reporter.py       Reporter       for `evaluate`
    predictor.py      Predictor      for `stagework predict`
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np

from stagework.config.data import Data
from stagework.core import paths
from stagework.core.errors import StageworkError, choices
from stagework.store.labels import spelt_cell

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

    from stagework.config.settings import TaskSettings
    from stagework.config.train import AugmentSettings, ObjectiveSettings
    from stagework.devices.chunks import Chunks
    from stagework.evaluation.measures import Measure
    from stagework.sources.files import Source
    from stagework.sources.skips import Skips
    from stagework.store.batching import BatchRng
    from stagework.store.columns import Table
    from stagework.store.normaliser import Normaliser

Batch = dict[str, Any]
Calibration = dict[str, Any]  # JSON, such as each label's threshold
Sections = TypeVar("Sections", bound="TaskSettings")


class Reader(ABC, Generic[Data]):
    """Parses the user's files into examples."""

    named_sets: ClassVar[Mapping[str, Callable[[], Source]]] = {}
    # `stagework score` changes these: where the reader's own files go, and the model's facts.
    output_folder = paths.INGESTED
    model_facts: Mapping[str, Any] = {}
    needs_labels = True  # False in `stagework predict`, where they are not used

    def __init__(self, settings: Data) -> None:
        self.settings = settings
        self.meta: dict[str, Any] = {}  # stored with the examples once `read` has ended

    def write_toy(self, folder: Path) -> None:
        """Write a small, learnable set in the layout that `read` takes."""
        raise StageworkError("data: this task has no toy set. Give a path under data/raw/.")

    def write_item(self, item: dict[str, Any], start: Path) -> dict[str, Any]:
        """Write the files of a `Dataset`'s item, and return its row of the table of labels."""
        raise StageworkError(
            "data: only text, images and volumes take a Dataset from custom/datasets/. "
            "In a task of your own, let the Reader go through it."
        )

    @abstractmethod
    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        """Yield blocks of examples, as columns.

        Beside the task's own columns there are `file` (its name in the source) and `id`.
        Optional: `group` (examples that must share a split), `stratum` (spread evenly over
        the splits) and `fingerprint` (equal numbers mark duplicates).
        """


class Preprocessor(ABC, Generic[Data]):
    """Turns examples into rows that a model can take."""

    def __init__(self, settings: Data) -> None:
        self.settings = settings

    @abstractmethod
    def fit(self, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Normaliser:
        """Fit on the `train` rows. The `held_out` rows are for checks only."""

    @abstractmethod
    def make_transform(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        """Return a function from a block of examples to columns.

        If examples and rows are not one to one, the column `example` indexes into the block.
        """

    def check_new(self, examples: Table, normaliser: Normaliser) -> None:
        """Raise if the examples that `stagework score` has read do not suit the saved model."""

    def notes(self) -> list[str]:
        """Return what the user should know about the rows transformed since the last call."""
        return []


@dataclass(frozen=True)
class Objective:
    """A training objective. `compute(outputs, batch)` gives one value for each example."""

    compute: Callable[[Any, Batch], Tensor]
    maximise: bool = False


@dataclass(frozen=True)
class Additions:
    """The objectives, measures, augmentations and callbacks from `train.additions`."""

    objectives: dict[str, Objective] = field(default_factory=dict)
    measures: dict[str, Measure] = field(default_factory=dict)
    augmentations: list[Callable[[Batch], Batch]] = field(default_factory=list)
    callbacks: dict[str, partial[Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Augmentation:
    """The random affine maps that a learner's training batches go through."""

    settings: AugmentSettings  # the user's values over the task's
    possible_mirrors: AugmentSettings  # those that `training/mirroring.py` may try
    spatial_axes: int


class Learner(ABC, Generic[Sections]):
    """Models, batches, objectives and measures. A model is called as `model(batch)`."""

    models: ClassVar[Mapping[str, Callable[[Any], nn.Module]]] = {}  # each is given the learner
    score_batch_size = 256
    independent_rows = False  # whether `score_whole` may be given any share of the rows
    baselines: tuple[str, ...] = ()  # models that `evaluate` scores beside the trained one
    headline: str | None = None  # the measure that leads, if not the first
    monitor: str | None = None  # what an empty `train.monitor` means, if not the headline
    example_score_name: str | None = None  # what `example_scores` gives, or gives the negative of
    custom_additions = Additions()
    augmentation: Augmentation | None = None
    embeddings_suffice = False  # a probe sets it, and its batches then hold nothing else
    calibrates = False  # whether each validation fits a calibration, for the model's card
    needs_calibration = False  # whether a model that lacks one gives other answers
    calibration: Calibration = {}  # of the saved model that was loaded
    final_pass: str | None = None  # of `score_whole`, for the best model on the validation split

    def __init__(self, settings: Sections, normaliser: Normaliser) -> None:
        self.settings = settings
        self.normaliser = normaliser

    def lead_with(self, headline: str) -> None:
        """Make this measure lead and pick the best model."""
        self.headline = self.monitor = headline

    def build(self, model: str) -> nn.Module:
        """Make a new model. One without parameters, such as a baseline, is not trained."""
        if model not in self.models:
            raise StageworkError(
                f"model: the task's Learner cannot build '{model}'. {choices(model, self.models)}"
            )
        return self.models[model](self)

    def build_baseline(self, name: str) -> nn.Module:
        return self.build(name)

    def prepare(self, model: nn.Module, train: Table) -> None:
        """Fit whatever the model takes from the training rows without gradients."""

    def moved_rows(self, name: str, earlier: Normaliser) -> tuple[np.ndarray, Tensor] | None:
        """Map the rows of a tensor that follows the normaliser, to continue on new data.

        Give each row's place under the earlier normaliser, or -1, and what to add to it.
        """
        return None

    def rows(self, table: Table) -> np.ndarray:
        """Return the rows that are trained on and scored."""
        return np.arange(len(table))

    def sampling_weights(self, table: Table) -> np.ndarray | None:
        """Return a weight for each row, if epochs should sample rows and not take each once."""
        return None

    def lengths(self, table: Table) -> np.ndarray | None:
        """Return a size for each row, if batches should hold rows of like size."""
        return None

    @abstractmethod
    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        """Gather the rows. `rng` is the only randomness allowed, and is None when scoring.

        An optional `weight` says how many items (steps, say) each example counts for in a mean.
        """

    @abstractmethod
    def objectives(self) -> dict[str, Objective]:
        """Return what `train.objectives` chooses from."""

    def chosen_objectives(self) -> dict[str, ObjectiveSettings]:
        """Return those in `train.objectives`, or else the first one."""
        return self.settings.train.objectives_or([next(iter(self.objectives()))])

    @abstractmethod
    def score(self, model: nn.Module, outputs: Any, batch: Batch) -> dict[str, Tensor]:
        """Return columns with one result for each example, from which the measures are computed."""

    def score_against(self, outputs: Any, table: Table, rows: np.ndarray) -> dict[str, Tensor]:
        """Like `score`, for columns that need more of the chunks than a batch holds."""
        return {}

    def score_whole(
        self, name: str, model: nn.Module, chunks: Chunks, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the columns of the pass that a measure `needs`, for results that span batches."""
        raise NotImplementedError(name)

    @abstractmethod
    def measures(self) -> dict[str, Measure]:
        """Return the measures by name. The first leads, unless `headline` names another."""

    def example_scores(self, results: Table) -> np.ndarray:
        """Score each row, higher being better. This ranks the worst, fixed and broken examples."""
        return -results["loss"]

    def custom_loss_inputs(self, outputs: Any, batch: Batch) -> Sequence[Any]:
        """Return what an addition's `loss` is called with, once for each member of an ensemble."""
        return [outputs]

    def calibrate(self, valid: Table) -> Calibration:
        return {}

    def decided(self, results: Table, calibration: Calibration) -> Table:
        """Add the columns that follow from the calibration."""
        return results

    def final_calibration(self, columns: dict[str, np.ndarray]) -> Calibration:
        """Fit what is too slow for every validation, from the columns of `final_pass`."""
        return {}

    def test_measures(self) -> dict[str, Measure]:
        """Return the measures that validation cannot give fairly, or has no use for."""
        return {}

    def findings(self, evaluation: Evaluation) -> list[str]:
        """Return paragraphs for the report."""
        return []


@dataclass(frozen=True)
class Evaluation:
    """The best model on the test split. `results["example"]` points into `examples`."""

    model: nn.Module
    chunks: Chunks
    results: Table
    examples: Table
    train: Table
    baselines: Mapping[str, Table]  # each baseline's results
    calibration: Calibration = field(default_factory=dict)

    def labels(self, rows: np.ndarray) -> list[str]:
        """Return the true labels of these rows of the results, as the user spelt them."""
        cells, meta = self.examples["label"], self.examples.meta
        return [spelt_cell(cells[example], meta) for example in self.results["example"][rows]]


class Reporter(ABC, Generic[Sections]):
    """Shows a person what the model does."""

    shown: Sequence[str] = ()  # the examples' text columns that lists show beside an id

    def __init__(self, settings: Sections, learner: Learner[Sections]) -> None:
        self.settings = settings
        self.learner = learner

    @abstractmethod
    def write(self, evaluation: Evaluation, plots: Path, details: Path) -> dict[str, float]:
        """Write PNG files into `plots`, and all else into `details`. Return any more metrics."""


@dataclass
class Predictor(ABC, Generic[Sections]):
    """Runs a saved model on new inputs.

    `chunks` transforms a block of examples as the `chunk` stage does. `results` also scores it as
    `evaluate` does, for which the examples must have their true answers.
    """

    options: ClassVar[tuple[str, ...]] = ()

    learner: Learner[Sections]
    model: nn.Module
    device: torch.device
    chunks: Callable[[Mapping[str, Any]], Chunks]
    results: Callable[[Mapping[str, Any]], Table]

    @property
    def settings(self) -> Sections:
        return self.learner.settings

    @abstractmethod
    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        """Yield blocks of columns, with a row for each input. Any files go in `output`."""
