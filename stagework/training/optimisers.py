"""Build the optimisers, their parameter groups and the learning rate schedule."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from stagework.config.settings import Settings
from stagework.config.train import OptimiserSettings, TrainSettings
from stagework.core.errors import StageworkError
from stagework.pretrained.model import encoders_of
from stagework.training.initialise import matching

_CLASSES: dict[str, Any] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adagrad": torch.optim.Adagrad,
    "adadelta": torch.optim.Adadelta,
    "rmsprop": torch.optim.RMSprop,
    "muon": torch.optim.Muon,
}


def rate_factor(
    settings: TrainSettings, lr: float, step: int, steps_per_epoch: int, total: int
) -> float:
    """Return the schedule's factor on the learning rate at `step` (from 0) of `total` steps."""
    epoch = step / steps_per_epoch
    if settings.schedule == "constant":
        return 1.0
    if settings.schedule == "table":
        begun = [start for start in settings.rates if start <= epoch]
        return settings.rates[max(begun)] / lr if begun else 1.0
    if settings.schedule == "exponential":
        periods = epoch / settings.decay_epochs
        return math.pow(settings.decay_rate, math.floor(periods) if settings.staircase else periods)
    warmup = int(settings.warmup * total)
    if step < warmup:
        return (step + 1) / warmup
    done = (step - warmup) / (total - warmup)
    return 1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2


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


def build_optimisers(
    model: nn.Module, settings: OptimiserSettings, weight_decay: float, groups: list[ParameterGroup]
) -> list[torch.optim.Optimizer]:
    """Build the optimisers for one entry of `train.optimiser`.

    Muon takes only the layers' matrices, so it comes with an AdamW for the other parameters.
    """
    decay = weight_decay if settings.weight_decay is None else settings.weight_decay
    options = settings.model_dump(include={"momentum", "betas", "eps"}, exclude_none=True)
    if settings.name != "muon":
        return _build(settings.name, groups, decay, options, lambda parameter: True)

    tables = {id(layer.weight) for layer in model.modules() if isinstance(layer, nn.Embedding)}

    def is_matrix(parameter: nn.Parameter) -> bool:
        return parameter.ndim == 2 and min(parameter.shape) > 1 and id(parameter) not in tables

    muon = _build("muon", groups, decay, {**options, "adjust_lr_fn": "match_rms_adamw"}, is_matrix)
    rest = _build("adamw", groups, decay, {}, lambda parameter: not is_matrix(parameter))
    if rest and not muon:
        raise StageworkError("train.optimiser: muon needs weight matrices, and none is trained.")
    return muon + rest


def _build(
    name: str,
    groups: list[ParameterGroup],
    decay: float,
    options: dict[str, Any],
    takes: Callable[[nn.Parameter], bool],
) -> list[torch.optim.Optimizer]:
    """Build one optimiser for the parameters that it `takes`, or none if there are none."""
    entries: list[dict[str, Any]] = []
    for group in groups:
        taken = list(filter(takes, group.parameters))
        weights, biases = [p for p in taken if p.ndim > 1], [p for p in taken if p.ndim <= 1]
        group_decay = decay if group.weight_decay is None else group.weight_decay
        entries += [
            {"params": parameters, "weight_decay": strength, "lr_scale": group.lr_scale}
            for parameters, strength in ((weights, group_decay), (biases, 0.0))
            if parameters
        ]
    if not entries:
        return []
    if name in ("sgd", "adam", "adamw") and entries[0]["params"][0].device.type in ("cpu", "cuda"):
        # Fused SGD would keep its momentum uninitialised if fp16 made it skip the first step.
        options = {**options, "fused": name != "sgd" or "momentum" not in options}
    return [_CLASSES[name](entries, **options)]


def _layout(state: dict[str, Any]) -> list[tuple[int, set[str]]]:
    """List each group's size, and the options that tell the kinds of optimiser apart."""
    distinctive = {"betas", "nesterov", "lr_decay", "rho", "alpha", "ns_steps"}
    return [(len(group["params"]), distinctive & group.keys()) for group in state["param_groups"]]


class OptimiserChain:
    """The entry of `train.optimiser` that is in use, and the loss scaler for fp16."""

    def __init__(self, model: nn.Module, settings: Settings[Any], device: torch.device) -> None:
        self._model, self._settings = model, settings
        self._groups = parameter_groups(model, settings.train, settings.lr)
        self.scaler = torch.amp.GradScaler(device.type, enabled=settings.train.precision == "fp16")
        self.switch_to(0)

    def switch_to(self, index: int) -> None:
        train = self._settings.train
        self.index, entry = index, train.optimiser[index]
        self.base_lr = entry.lr or self._settings.lr
        self._optimisers = build_optimisers(self._model, entry, train.weight_decay, self._groups)

    def unscale(self) -> None:
        for optimiser in self._optimisers:
            self.scaler.unscale_(optimiser)

    def step(self, lr: float) -> None:
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = lr * group["lr_scale"]
            self.scaler.step(optimiser)
        self.scaler.update()

    def state_dict(self) -> dict[str, Any]:
        states = [optimiser.state_dict() for optimiser in self._optimisers]
        for group in (group for state in states for group in state["param_groups"]):
            group["lr"] = 0.0  # each step sets it, so it would tell only whether one was taken
        return {
            "index": self.index,
            "optimisers": states,
            "scaler": self.scaler.state_dict(),
        }

    def adopted(
        self, saved: dict[str, Any], fit: Callable[[nn.Parameter, Tensor], Tensor]
    ) -> dict[str, Any] | None:
        """Pass each moment of another run's state through `fit`. Return None if it does not fit."""
        train, index = self._settings.train, saved["index"]
        if index >= len(train.optimiser):
            return None
        optimisers = build_optimisers(self._model, train.optimiser[index], 0, self._groups)
        if list(map(_layout, saved["optimisers"])) != [
            _layout(built.state_dict()) for built in optimisers
        ]:
            return None
        for optimiser, state in zip(optimisers, saved["optimisers"], strict=True):
            parameters = [value for group in optimiser.param_groups for value in group["params"]]
            for number, kept in state["state"].items():
                for name, value in kept.items():
                    if isinstance(value, Tensor) and value.ndim:
                        kept[name] = fit(parameters[number], value)
        return saved | {"scaler": saved["scaler"] or self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.switch_to(state["index"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            # The groups' options follow from the settings and this device, not from the file.
            optimiser.load_state_dict({**optimiser.state_dict(), "state": saved["state"]})
            # A fused kernel walks memory in order, so its moments must be laid out as the weights
            # are. Files hold them contiguous, and convolutions' weights are not.
            for parameter, kept in optimiser.state.items():
                for name, value in kept.items():
                    if isinstance(value, Tensor) and value.ndim and value.shape == parameter.shape:
                        kept[name] = torch.empty_like(parameter).copy_(value)
        self.scaler.load_state_dict(state["scaler"])
