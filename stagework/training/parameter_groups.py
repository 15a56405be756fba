"""Divide a model's parameters into groups, each with its learning rate and weight decay."""

import re
from dataclasses import dataclass

from torch import nn

from stagework.config.train import TrainSettings
from stagework.core.errors import StageworkError
from stagework.pretrained.model import encoders_of
from stagework.training.initialise import matching


@dataclass(frozen=True)
class ParameterGroup:
    parameters: list[nn.Parameter]
    lr_scale: float = 1.0  # times the scheduled learning rate
    weight_decay: float | None = None  # None: the optimiser's


def parameter_groups(model: nn.Module, settings: TrainSettings, lr: float) -> list[ParameterGroup]:
    """Put each trained parameter in the first group that matches it, or else in a last one."""
    # Weight normalisation splits a weight in two, which the user still knows by its plain name.
    remaining = [
        (re.sub(r"parametrizations\.weight\.original\d$", "weight", name), value)
        for name, value in model.named_parameters()
        if value.requires_grad
    ]
    trained, first_lr = dict(remaining), settings.optimiser[0].lr or lr
    groups = []
    for group in settings.parameter_groups if trained else ():
        names = set(matching(trained, group.match, "train.parameter_groups.match"))
        parameters = [value for name, value in remaining if name in names]
        remaining = [(name, value) for name, value in remaining if name not in names]
        if not parameters:
            raise StageworkError(
                f"train.parameter_groups: earlier groups take all that {group.match} matches. "
                "Put the narrower group first."
            )
        if group.weight_decay and all(value.ndim <= 1 for value in parameters):
            raise StageworkError(
                f"train.parameter_groups: {group.match} matches only biases and norms, which "
                "weight decay spares. Remove that group's weight_decay."
            )
        groups.append(
            ParameterGroup(parameters, (group.lr or first_lr) / first_lr, group.weight_decay)
        )
    for prefix, head_lr in encoders_of(model).head_rates().items():
        matched = [value for name, value in remaining if name.startswith(prefix)]
        remaining = [(name, value) for name, value in remaining if not name.startswith(prefix)]
        groups.append(ParameterGroup(matched, head_lr / first_lr))
    return [*groups, ParameterGroup([value for _, value in remaining])]
