"""The interface of a task.

A task is six classes with fixed names. In a built-in task each has its own module, so that DVC
reruns only the stages that an edit can affect, and the first four stages never import torch.
A project's own task defines them in one file, and may leave out the last two.

    settings.py   Settings    a subclass of `TaskSettings`
    reading/      Reader      for `ingest`
    encoding/     Encoder     for `normalise` and `chunk`
    learning/     Learner     for `train` and `evaluate`
    reporting/    Reporter    for `evaluate`
    predicting/   Predictor   for `stagework predict`
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic

import numpy as np

from stagework.core.errors import StageworkError
from stagework.core.settings import Sections
from stagework.core.train_settings import ObjectiveSettings

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

    from stagework.engine.batches import Chunks, Draws
    from stagework.scoring.measures import Measure
    from stagework.sources.files import Source
    from stagework.sources.skips import Skips
    from stagework.store.columns import Table
    from stagework.store.normaliser import Normaliser

Batch = dict[str, Any]


class Reader(ABC, Generic[Sections]):
    """Parses the user's files into examples."""

    named_sets: ClassVar[Mapping[str, Callable[[], Source]]] = {}

    def __init__(self, settings: Sections) -> None:
        self.settings = settings
        self.meta: dict[str, Any] = {}  # stored with the examples once `read` has ended

    def write_toy(self, folder: Path) -> None:
        """Write a small, learnable set in the layout that `read` takes."""
        raise StageworkError("data: this task has no toy set. Give a path under data/raw/.")

    @abstractmethod
    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        """Yield blocks of examples, as columns.

        Beside the task's own columns there are `file` (its name in the source) and `id`.
        Optional: `group` (examples that must share a split), `stratum` (spread evenly over
        the splits) and `fingerprint` (equal numbers mark duplicates).
        """


class Encoder(ABC, Generic[Sections]):
    """Turns examples into rows that a model can take."""

    def __init__(self, settings: Sections) -> None:
        self.settings = settings

    @abstractmethod
    def fit(self, examples: Table, train: np.ndarray, held_out: np.ndarray) -> Normaliser:
        """Fit on the `train` rows. The `held_out` rows are for checks and look-ups only."""

    @abstractmethod
    def encoding(self, normaliser: Normaliser) -> Callable[[Table], Mapping[str, Any]]:
        """A function from a block of examples to columns.

        If examples and rows are not one to one, the column `example` holds each row's place
        in the block.
        """

    def notes(self) -> list[str]:
        """What the user should know about the rows encoded since the last call."""
        return []


@dataclass(frozen=True)
class Objective:
    """`compute(outputs, batch)` gives one value for each example."""

    compute: Callable[[Any, Batch], Tensor]
    maximise: bool = False


class Learner(ABC, Generic[Sections]):
    """Models, batches, objectives and measures. A model is called as `model(batch)`."""

    score_batch_size = 256
    baselines: tuple[str, ...] = ()  # models that `evaluate` scores beside the trained one
    monitor: str | None = None  # what an empty `train.monitor` means, if not the first measure

    def __init__(self, settings: Sections, normaliser: Normaliser) -> None:
        self.settings = settings
        self.normaliser = normaliser

    @abstractmethod
    def build(self, model: str) -> nn.Module:
        """A new model. One without parameters, such as a baseline, is not trained."""

    def prepare(self, model: nn.Module, train: Table) -> None:
        """Fit whatever the model takes from the training rows without gradients."""

    def rows(self, table: Table) -> np.ndarray:
        """The rows that are trained on and scored."""
        return np.arange(len(table))

    def chances(self, table: Table) -> np.ndarray | None:
        """A weight for each row, if epochs should draw rows by it rather than take each once."""
        return None

    def lengths(self, table: Table) -> np.ndarray | None:
        """A size for each row, if batches should hold rows of like size."""
        return None

    @abstractmethod
    def batch(self, chunks: Chunks, rows: np.ndarray, draws: Draws | None) -> Batch:
        """Gather the rows. `draws` is the only randomness allowed, and is None when scoring.

        An optional `weight` says how many items (steps, say) each example counts for in a mean.
        """

    @abstractmethod
    def objectives(self) -> dict[str, Objective]:
        """What `train.objectives` chooses from."""

    def chosen_objectives(self) -> dict[str, ObjectiveSettings]:
        return self.settings.train.objectives or {
            next(iter(self.objectives())): ObjectiveSettings()
        }

    @abstractmethod
    def score(self, model: nn.Module, outputs: Any, batch: Batch) -> dict[str, Tensor]:
        """Columns with one result for each example, which the measures are computed from."""

    def score_whole(
        self, name: str, model: nn.Module, chunks: Chunks, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """The columns of the pass that a measure `needs`, for results that span batches."""
        raise NotImplementedError(name)

    @abstractmethod
    def measures(self) -> dict[str, Measure]:
        """The first is the headline measure."""

    def merit(self, results: Table) -> np.ndarray:
        """How well each row went, higher being better. It ranks the worst, fixed and broken."""
        return -results["loss"]


@dataclass(frozen=True)
class Evaluation:
    """The best model on the test split. `results["example"]` points into `examples`."""

    model: nn.Module
    chunks: Chunks
    results: Table
    examples: Table
    train: Table


class Reporter(ABC, Generic[Sections]):
    """Shows a person what the model does."""

    shown: ClassVar[tuple[str, ...]] = ()  # the examples' text columns that lists show beside an id

    def __init__(self, settings: Sections, learner: Any) -> None:
        self.settings = settings
        self.learner = learner

    @abstractmethod
    def write(self, evaluation: Evaluation, plots: Path, details: Path) -> dict[str, float]:
        """Write PNG files into `plots`, and all else into `details`. Return any more metrics."""


@dataclass
class Predictor(ABC, Generic[Sections]):
    """Runs a saved model on new inputs.

    `chunks` encodes a block of examples as the `chunk` stage does, and `results` also scores it.
    """

    options: ClassVar[tuple[str, ...]] = ()

    learner: Any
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
