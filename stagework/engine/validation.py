"""Validating during a run: the history, and the best weights for each watched measure."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from torch import nn

from stagework.core.errors import StageworkError, choices
from stagework.core.hashing import stable_hash
from stagework.core.settings import Settings
from stagework.engine.batches import Chunks
from stagework.engine.results import measures_of, score_rows
from stagework.engine.saved import Weights, plain_weights
from stagework.engine.team import Team
from stagework.scoring.measures import measure_all
from stagework.task import Learner


@dataclass(frozen=True)
class Entry:
    """One validation."""

    step: int
    epoch: float
    training: dict[str, float]  # since the validation before
    sets: dict[str, dict[str, float]]


class Validator:
    def __init__(
        self, settings: Settings[Any], learner: Learner[Any], chunks: dict[str, Chunks], team: Team
    ) -> None:
        self.learner, self.team = learner, team
        train, measures = settings.train, measures_of(learner)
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
        self._routine = {
            name: measure for name, measure in measures.items() if measure.needs in passes
        }

        self._sets: dict[str, tuple[Chunks, np.ndarray | None]] = {
            name: (held_out, None) for name, held_out in chunks.items() if name != "train"
        }
        if train.validate_train_sample:
            rng = np.random.default_rng(stable_hash(settings.seed, "sample"))
            rows = rng.permutation(learner.rows(chunks["train"].table))
            self._sets["sample"] = chunks["train"], np.sort(rows[: train.validate_train_sample])
        self.history: list[Entry] = []
        self.best_weights: dict[str, Weights] = {}

    def measure(
        self, model: nn.Module, should_stop: Callable[[], object], everything: bool = False
    ) -> dict[str, dict[str, float]]:
        self.team.share_statistics(model)
        measures = measures_of(self.learner) if everything else self._routine
        return {
            name: measure_all(
                measures,
                score_rows(self.learner, model, chunks, rows, measures, self.team, should_stop),
            )
            for name, (chunks, rows) in self._sets.items()
        }

    def record(self, entry: Entry, model: nn.Module) -> None:
        if not self.history and math.isnan(entry.sets["valid"][self.monitor]):
            raise StageworkError(
                f"the validation split gives no {self.monitor}: it holds "
                "too few classes or people. "
                "Raise split.valid, or set train.monitor to loss."
            )
        self.history.append(entry)
        if improved := [name for name in self._maximise if self.best(name) is entry]:
            self.best_weights |= dict.fromkeys(improved, plain_weights(model.state_dict()))

    def cost(self, entry: Entry, measure: str) -> float:
        """The entry's validation value, signed so that lower is better."""
        value = entry.sets["valid"][measure]
        return math.inf if math.isnan(value) else -value if self._maximise[measure] else value

    def best(self, measure: str) -> Entry:
        """The earliest of the best."""
        return min(self.history, key=lambda entry: self.cost(entry, measure))

    def state(self) -> dict[str, Any]:
        return {"history": [asdict(entry) for entry in self.history], "best": self.best_weights}

    def restore(self, state: dict[str, Any]) -> None:
        self.history = [Entry(**entry) for entry in state["history"]]
        self.best_weights = state["best"]
