"""Read the steps' losses and gradient norms back, and check that they are finite."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from stagework.evaluation.loss import Loss
from stagework.training.context import RunContext
from stagework.training.step import StepRecord
from stagework.training.trainer import Hook, Trainer


@dataclass
class NonFinite(Exception):
    step: int  # counted from 0
    tensor: str


def is_logging_step(trainer: Trainer) -> bool:
    state = trainer.state
    return state.step % trainer.settings.log_every_steps == 0 or state.step == state.total_steps


class LossTracker(Hook):
    """Keep two running means: one since the last "log" and one since the last row of "curves"."""

    name = "losses"

    def __init__(self, context: RunContext) -> None:
        train = context.settings.train
        # A CPU has nothing to wait for, so there a bad step is caught before it is applied.
        self.checks_each_step = context.device.type == "cpu" or train.debug
        self._objectives, self._group = Loss(context.learner).names, context.group
        self._overflow_is_expected = train.precision == "fp16"  # whose scaler skips those steps
        self._unread: list[StepRecord] = []
        self._sums: dict[str, dict[str, list[float]]] = {"log": {}, "curves": {}}

    def after_backward(self, trainer: Trainer, record: StepRecord) -> None:
        self._unread.append(record)
        if self.checks_each_step:
            self.read()

    def after_step(self, trainer: Trainer) -> None:
        if is_logging_step(trainer):
            self.read()  # here, so that the wait for the device counts as part of the step

    def read(self) -> None:
        """Wait for the device. Steps are added singly, so the moment of reading changes no sum."""
        records, self._unread = self._unread, []
        if not records:
            return
        losses = self._group.all_sum(
            torch.stack([record.objectives for record in records])
        ).tolist()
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

    def state_dict(self) -> dict[str, Any]:
        self.read()  # which raises, so that weights from a bad step are never saved
        return self._sums

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._sums = state
