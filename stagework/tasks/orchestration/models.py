"""Models that give a logit for each unit: each pitch in each instrument's range."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from stagework.models.arranging.dense import Mlp, Nade, Recurrent
from stagework.models.arranging.inputs import Outputs, Sizes
from stagework.models.arranging.pitchwise import Pitchwise
from stagework.models.arranging.rule import CERTAIN, Rule
from stagework.store.normaliser import Normaliser
from stagework.task import Batch


class Repeat(nn.Module):
    def forward(self, batch: Batch) -> Outputs:
        return {"logits": CERTAIN * (2 * batch["past"][:, -1] - 1)}


class Random(nn.Module):
    def forward(self, batch: Batch) -> Outputs:
        return {"logits": torch.zeros_like(batch["past"][:, -1])}


def _network(kind: Callable[[Normaliser, Sizes], nn.Module]) -> Callable[[Any], nn.Module]:
    return lambda learner: kind(learner.normaliser, learner.settings.model)


MODELS: dict[str, Callable[[Any], nn.Module]] = {
    "pitchwise": _network(Pitchwise),
    "recurrent": _network(Recurrent),
    "mlp": _network(Mlp),
    "nade": _network(Nade),
    "random": lambda learner: Random(),
    "repeat": lambda learner: Repeat(),
    "rule": lambda learner: Rule(learner.normaliser.arrays["units"]),
}
