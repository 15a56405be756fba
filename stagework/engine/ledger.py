"""Reading the steps' losses and gradient norms back, and checking that they are finite."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from stagework.engine.step import StepRecord
from stagework.engine.team import Team


@dataclass
class NonFinite(Exception):
    step: int  # counted from 0
    tensor: str


class Ledger:
    """Keeps two means of the training values: one for the "log" and one for the "curves"."""

    def __init__(self, objectives: list[str], team: Team, overflow_is_expected: bool) -> None:
        self._objectives, self._team = objectives, team
        self._overflow_is_expected = overflow_is_expected  # fp16's scaler skips those steps
        self._unread: list[StepRecord] = []
        self._sums: dict[str, dict[str, list[float]]] = {"log": {}, "curves": {}}

    def add(self, record: StepRecord) -> None:
        self._unread.append(record)

    def read(self) -> None:
        """Wait for the device. Steps are added one by one, so the timing changes no sum."""
        records, self._unread = self._unread, []
        if not records:
            return
        losses = self._team.sum(torch.stack([record.objectives for record in records])).tolist()
        for record, objectives in zip(records, losses, strict=True):
            for name, value in zip(self._objectives, objectives, strict=True):
                if not math.isfinite(value):
                    raise NonFinite(record.step, f"the objective '{name}'")
            values = {"train_loss": sum(objectives)}
            norms = record.gradient_norms.tolist()
            if math.isfinite(norm := math.hypot(*norms)):
                values["grad_norm"] = norm
            elif not self._overflow_is_expected:
                first = next(index for index, norm in enumerate(norms) if not math.isfinite(norm))
                raise NonFinite(record.step, f"the gradient of {record.parameters[first]}")
            for sums in self._sums.values():
                for name, value in values.items():
                    total, count = sums.get(name, (0.0, 0))
                    sums[name] = [total + value, count + 1]

    def take_means(self, window: str) -> dict[str, float]:
        self.read()
        sums, self._sums[window] = self._sums[window], {}
        return {name: total / count for name, (total, count) in sums.items()}

    def state(self) -> dict[str, Any]:
        self.read()
        return self._sums

    def restore(self, state: dict[str, Any]) -> None:
        self._sums = state
