"""Dividing a model's parameters into groups with their own learning rate and weight decay."""

import re
from dataclasses import dataclass

from torch import nn

from stagework.config.train import TrainSettings
from stagework.core.errors import StageworkError
from stagework.models.pretrained.model import OnEncoder
from stagework.training.initialise import matching


@dataclass(frozen=True)
class ParameterGroup:
    parameters: list[nn.Parameter]
    lr_scale: float = 1.0  # times the scheduled rate
    weight_decay: float | None = None  # None: the optimiser's


def parameter_groups(model: nn.Module, settings: TrainSettings, lr: float) -> list[ParameterGroup]:
    """Put each trained parameter in the first group that matches it, or else in a last one."""
    # Weight normalisation splits a weight in two, which the user still knows by its plain name.
    left = [
        (re.sub(r"parametrizations\.weight\.original\d$", "weight", name), value)
        for name, value in model.named_parameters()
        if value.requires_grad
    ]
    trained, first_lr = dict(left), settings.optimiser[0].lr or lr
    groups = []
    for group in settings.parameter_groups if trained else ():
        names = set(matching(trained, group.match, "train.parameter_groups.match"))
        own = [value for name, value in left if name in names]
        left = [(name, value) for name, value in left if name not in names]
        if not own:
            raise StageworkError(
                f"train.parameter_groups: earlier groups take all that {group.match} matches. "
                "Put the narrower group first."
            )
        if group.weight_decay and all(value.ndim <= 1 for value in own):
            raise StageworkError(
                f"train.parameter_groups: {group.match} matches only biases and norms, which "
                "weight decay spares. Remove that group's weight_decay."
            )
        groups.append(ParameterGroup(own, (group.lr or first_lr) / first_lr, group.weight_decay))
    if isinstance(model, OnEncoder):
        for prefix, own_lr in model.head_rates().items():
            own = [value for name, value in left if name.startswith(prefix)]
            left = [(name, value) for name, value in left if not name.startswith(prefix)]
            groups.append(ParameterGroup(own, own_lr / first_lr))
    return [*groups, ParameterGroup([value for _, value in left])]
