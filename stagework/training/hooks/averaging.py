"""Average the weights. Once averaging has begun, the average is validated and saved."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from stagework.config.train import TrainSettings
from stagework.training.trainer import Hook, Trainer


class WeightAveraging(Hook):
    name = "averaging"

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        self.model = copy.deepcopy(model).requires_grad_(False)
        self.settings = settings
        self.count = 0
        self._averaged, self._followed = _floats(self.model), _floats(model)

    def on_fit_start(self, trainer: Trainer) -> None:
        if self.count:
            trainer.evaluated_model = self.model

    def after_step(self, trainer: Trainer) -> None:
        if trainer.state.step > self.settings.average_after_epochs * trainer.state.steps_per_epoch:
            self.update()
            trainer.evaluated_model = self.model

    @torch.no_grad()
    def update(self) -> None:
        share = 1 / (self.count + 1)
        if self.settings.average == "ema" and self.count:
            # A young average forgets faster, or the first weights would linger.
            share = 1 - min(self.settings.average_decay, self.count / (self.count + 9))
        torch._foreach_lerp_(self._averaged, self._followed, share)
        self.count += 1

    def state_dict(self) -> dict[str, Any]:
        return {"count": self.count, "weights": self.model.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        self.model.load_state_dict(state["weights"])


def _floats(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
