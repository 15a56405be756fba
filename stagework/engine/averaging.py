"""A running average of the weights. Once it has begun, it is what is validated and saved."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from stagework.core.train_settings import TrainSettings


class Average:
    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        self.model = copy.deepcopy(model).requires_grad_(False)
        self.settings = settings
        self.count = 0
        self._own, self._followed = _floats(self.model), _floats(model)

    @torch.no_grad()
    def update(self) -> None:
        share = 1 / (self.count + 1)
        if self.settings.average == "ema" and self.count:
            # A young average forgets faster, or the first weights would linger.
            share = 1 - min(self.settings.average_decay, self.count / (self.count + 9))
        torch._foreach_lerp_(self._own, self._followed, share)
        self.count += 1

    def state(self) -> dict[str, Any]:
        return {"count": self.count, "weights": self.model.state_dict()}

    def restore(self, state: dict[str, Any]) -> None:
        self.count = state["count"]
        self.model.load_state_dict(state["weights"])


def _floats(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
