"""The loss: a weighted sum of a task's named objectives."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from stagework.config.train import ObjectiveSettings
from stagework.core.errors import StageworkError, choices
from stagework.task import Batch, Learner, Objective


@dataclass(frozen=True)
class _Term:
    objective: Objective
    factor: float  # negative for an objective that is maximised
    summed: bool


class Loss:
    def __init__(self, learner: Learner[Any]) -> None:
        added, chosen = learner.custom_additions.objectives, learner.chosen_objectives()
        offered = learner.objectives() | added
        if not learner.settings.train.objectives:
            chosen = chosen | dict.fromkeys(added, ObjectiveSettings())
        self._terms: dict[str, _Term] = {}
        for name, term in chosen.items():
            if name not in offered:
                raise StageworkError(
                    f"train.objectives: this task has no objective '{name}'. "
                    f"{choices(name, offered)}"
                )
            maximise = term.mode == "max" if term.mode else offered[name].maximise
            if term.weight:
                factor = -term.weight if maximise else term.weight
                self._terms[name] = _Term(offered[name], factor, term.reduce == "sum")
        self.names = list(self._terms)
        self.factors = {name: term.factor for name, term in self._terms.items()}

    def per_example(self, outputs: Any, batch: Batch) -> Tensor:
        """Each objective's signed and weighted value, shaped (objectives, examples)."""
        return torch.stack(
            [
                term.factor * term.objective.compute(outputs, batch).float()
                for term in self._terms.values()
            ]
        )

    def totals(self, outputs: Any, batch: Batch) -> Tensor:
        """Each objective summed over the batch's items."""
        values = self.per_example(outputs, batch)
        return (values * batch["weight"] if "weight" in batch else values).sum(1)

    def reduce(self, totals: Tensor, items: Tensor | int) -> Tensor:
        """Sum the objectives. `items` counts the whole step, so that micro-batches add up."""
        parts = [
            total if term.summed else total / items
            for total, term in zip(totals, self._terms.values(), strict=True)
        ]
        return sum(parts[1:], parts[0])
