"""Measure a model on the held-out sets, and keep the history and the best weights."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import nn

from stagework.config.settings import Settings
from stagework.core.errors import StageworkError, choices
from stagework.core.hashing import stable_hash
from stagework.devices.chunks import Chunks
from stagework.devices.finite import check_weights
from stagework.evaluation.measures import measure_all
from stagework.evaluation.scoring import (
    calibrate,
    listed_measures,
    measures_of,
    score_rows,
    score_whole,
)
from stagework.serving.weights import Weights, plain_weights
from stagework.store.columns import Table
from stagework.task import Calibration, Learner
from stagework.training.distributed.process_group import ProcessGroup


@dataclass(frozen=True)
class ValidationResult:
    """The measures of every held-out set at one step."""

    step: int
    epoch: float
    training: dict[str, float]  # the learning rate, and the means since the last validation
    sets: dict[str, dict[str, float]]
    calibration: Calibration = field(default_factory=dict)


def check_headline(learner: Learner[Any]) -> None:
    names = [name for name in measures_of(learner) if name != "loss"]
    if learner.headline not in (None, names[0]):
        raise StageworkError(
            f"headline: '{learner.headline}' is no measure that can lead here. "
            f"{choices(str(learner.headline), names)}"
        )


class Validator:
    def __init__(
        self,
        settings: Settings[Any],
        learner: Learner[Any],
        chunks: dict[str, Chunks],
        group: ProcessGroup,
    ) -> None:
        self.learner, self.group = learner, group
        train, measures = settings.train, measures_of(learner)
        check_headline(learner)
        self.monitor = train.monitor or learner.monitor or next(iter(measures))
        for key, name in [("monitor", self.monitor), *(("keep_best", n) for n in train.keep_best)]:
            if name not in measures:
                raise StageworkError(
                    f"train.{key}: there is no measure '{name}'. {choices(name, measures)}"
                )
        self._maximise = {
            name: measures[name].maximise for name in [self.monitor, *train.keep_best]
        }
        if train.mode:
            self._maximise[self.monitor] = train.mode == "max"
        passes = {None, *(measures[name].needs for name in self._maximise)}
        self.measures = listed_measures(learner, measures)
        self.routine = {
            name: measure for name, measure in self.measures.items() if measure.needs in passes
        }

        self._sets: dict[str, tuple[Chunks, np.ndarray | None]] = {
            name: (held_out, None) for name, held_out in chunks.items() if name != "train"
        }
        if train.validate_train_sample:
            rng = np.random.default_rng(stable_hash(settings.seed, "sample"))
            rows = rng.permutation(learner.rows(chunks["train"].table))
            self._sets["sample"] = chunks["train"], np.sort(rows[: train.validate_train_sample])
        self.history: list[ValidationResult] = []
        self.best_weights: dict[str, Weights] = {}
        self.best_results = self._latest_results = Table({})  # on the validation split

    @property
    def kept(self) -> set[str]:
        """The measures whose best weights are kept."""
        return set(self._maximise)

    @property
    def maximises(self) -> bool:
        return self._maximise[self.monitor]

    def measure(
        self, model: nn.Module, should_stop: Callable[[], object], everything: bool = False
    ) -> tuple[dict[str, dict[str, float]], Calibration]:
        self.group.broadcast_buffers(model)
        measures = self.measures if everything else self.routine
        scored = {
            name: score_rows(self.learner, model, chunks, rows, measures, self.group, should_stop)
            for name, (chunks, rows) in self._sets.items()
        }
        results, calibration = calibrate(self.learner, scored)
        self._latest_results = results["valid"]
        return {name: measure_all(measures, table) for name, table in results.items()}, calibration

    def score_whole(
        self, name: str, model: nn.Module, should_stop: Callable[[], object]
    ) -> dict[str, np.ndarray]:
        chunks = self._sets["valid"][0]
        rows = self.learner.rows(chunks.table)
        return score_whole(self.learner, name, model, chunks, rows, self.group, should_stop)

    def record(self, result: ValidationResult, model: nn.Module) -> None:
        if not self.history and math.isnan(result.sets["valid"][self.monitor]):
            raise StageworkError(
                f"the validation split gives no {self.monitor}: it holds too few labels or "
                "people. Raise split.valid, or set train.monitor to loss."
            )
        check_weights(model.state_dict(), "the model", "Try a lower lr, or train.clip_norm.")
        self.history.append(result)
        if improved := [name for name in self._maximise if self.best(name) is result]:
            self.best_weights |= dict.fromkeys(improved, plain_weights(model.state_dict()))
        if self.monitor in improved:
            columns = self._latest_results.columns.values()
            can_be_saved = all(
                getattr(column, "dtype", np.dtype(str)).kind in "bif" for column in columns
            )
            self.best_results = self._latest_results if can_be_saved else Table({})

    def cost(self, result: ValidationResult, measure: str) -> float:
        """Return the validation value, signed so that lower is better."""
        value = result.sets["valid"][measure]
        return math.inf if math.isnan(value) else -value if self._maximise[measure] else value

    def best(self, measure: str) -> ValidationResult:
        """Find the earliest validation with the best value."""
        return min(self.history, key=lambda result: self.cost(result, measure))

    def state_dict(self) -> dict[str, Any]:
        return {
            "history": [asdict(result) for result in self.history],
            "best": self.best_weights,
            "results": {
                name: torch.tensor(column) for name, column in self.best_results.columns.items()
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history = [ValidationResult(**result) for result in state["history"]]
        self.best_weights = state["best"]
        self.best_results = Table(
            {name: column.numpy() for name, column in state["results"].items()}
        )
