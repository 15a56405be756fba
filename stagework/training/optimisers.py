"""Build the optimisers that `train.optimiser` names, step them, and save their state."""

import inspect
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from stagework.config.custom_settings import supplied
from stagework.config.settings import Settings
from stagework.config.train import OptimiserSettings
from stagework.core.errors import StageworkError
from stagework.training.factories import build_with, find_factory, subclasses_in
from stagework.training.parameter_groups import ParameterGroup, parameter_groups
from stagework.training.schedules import RunLength, Schedule

_OF_DEVICE = ("fused", "foreach", "capturable")  # options that a checkpoint does not decide


def build_optimisers(
    model: nn.Module,
    settings: Settings[Any],
    entry: OptimiserSettings,
    groups: list[ParameterGroup],
) -> list[Optimizer]:
    """Build the optimisers for one entry of `train.optimiser`.

    Muon takes only the layers' matrices, so it comes with an AdamW for the other parameters.
    """
    classes = subclasses_in(torch.optim, Optimizer)
    factory = find_factory("optimiser", entry.name, settings, classes)
    lr = entry.lr or settings.lr
    decay = settings.train.weight_decay if entry.weight_decay is None else entry.weight_decay
    entries = partial(_torch_groups, groups, lr, decay)
    if not entries():
        return []
    if factory not in classes.values():
        if settings.train.parameter_groups and not _takes(factory, "groups"):
            raise StageworkError(
                f"train.parameter_groups: the optimiser of {entry.name}.py would ignore them. Give "
                "it the argument 'groups'."
            )
        factory = supplied(factory, model=model, groups=entries(), lr=lr, weight_decay=decay)
        return [build_with("optimiser", entry.name, factory, Optimizer, entry.arguments)]
    if factory is not torch.optim.Muon:
        return _build(factory, entries(), entry.arguments)

    tables = {id(layer.weight) for layer in model.modules() if isinstance(layer, nn.Embedding)}

    def is_matrix(parameter: nn.Parameter) -> bool:
        return parameter.ndim == 2 and min(parameter.shape) > 1 and id(parameter) not in tables

    if not (matrices := entries(is_matrix)):
        raise StageworkError("train.optimiser: muon needs weight matrices, and none is trained.")
    muon = _build(factory, matrices, {"adjust_lr_fn": "match_rms_adamw", **entry.arguments})
    return muon + _build(torch.optim.AdamW, entries(lambda weight: not is_matrix(weight)), {})


def _takes(function: Callable[..., Any], argument: str) -> bool:
    return argument in inspect.signature(function).parameters


def _torch_groups(
    groups: list[ParameterGroup],
    lr: float,
    decay: float,
    is_taken: Callable[[nn.Parameter], bool] = lambda parameter: True,
) -> list[dict[str, Any]]:
    """Write the groups as torch takes them. Biases and norms get no weight decay."""
    entries: list[dict[str, Any]] = []
    for group in groups:
        taken = list(filter(is_taken, group.parameters))
        weights, biases = [p for p in taken if p.ndim > 1], [p for p in taken if p.ndim <= 1]
        group_decay = decay if group.weight_decay is None else group.weight_decay
        entries += [
            {"params": parameters, "weight_decay": strength, "lr": lr * group.lr_scale}
            for parameters, strength in ((weights, group_decay), (biases, 0.0))
            if parameters
        ]
    return entries


def _build(kind: Any, entries: list[dict[str, Any]], arguments: dict[str, Any]) -> list[Optimizer]:
    """Build one of torch's optimisers, or none if it has no parameters."""
    if not entries:
        return []
    name = kind.__name__.lower()
    if not _takes(kind, "weight_decay") and any(entry["weight_decay"] for entry in entries):
        raise StageworkError(
            f"train.optimiser: {name} has no weight decay, which your settings or the task's "
            f"defaults ask for. Write {{name: {name}, weight_decay: 0}}."
        )
    if kind is torch.optim.LBFGS and len({entry["lr"] for entry in entries}) == 1:
        entries = [entries[0] | {"params": [p for entry in entries for p in entry["params"]]}]
        for parameter in entries[0]["params"]:  # it views them all as one vector
            parameter.data = parameter.data.contiguous()
    if name in ("sgd", "adam", "adamw") and entries[0]["params"][0].device.type in ("cpu", "cuda"):
        # Fused SGD would keep its momentum uninitialised if fp16 made it skip the first step.
        is_fused = "foreach" not in arguments and (name != "sgd" or "momentum" not in arguments)
        arguments = {"fused": is_fused, **arguments}
        kind = _without_compiler(kind)
    return [build_with("optimiser", name, kind, Optimizer, arguments, entries)]


@cache
def _without_compiler(kind: Any) -> type:
    """Drop the wrappers that guard against `torch.compile`, which never sees an optimiser here.

    They import the compiler, which takes as long as importing torch.
    """
    names = ("add_param_group", "zero_grad", "state_dict", "load_state_dict")
    methods = {name: inspect.unwrap(getattr(kind, name)) for name in names}
    step = torch.no_grad()(inspect.unwrap(kind.step))
    return type(kind.__name__, (kind,), methods | {"step": step})


def _needs_closure(optimiser: Optimizer) -> bool:
    closure = inspect.signature(type(optimiser).step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


def _layout(state: dict[str, Any]) -> tuple[str, list[int]]:
    return state["kind"], [len(group["params"]) for group in state["param_groups"]]


def _state_of(optimiser: Optimizer) -> dict[str, Any]:
    return optimiser.state_dict() | {"kind": type(optimiser).__name__}


class OptimiserChain:
    """The entry of `train.optimiser` that is in use, its schedule, and the loss scaler for fp16."""

    def __init__(
        self, model: nn.Module, settings: Settings[Any], length: RunLength, maximises: bool = False
    ) -> None:
        """`maximises` says whether a higher value of the monitored measure is better."""
        self._model, self._settings = model, settings
        self._length, self._maximises = length, maximises
        self._groups = parameter_groups(model, settings.train, settings.lr)
        device = next((parameter.device.type for parameter in model.parameters()), "cpu")
        self.scaler = torch.amp.GradScaler(device, enabled=settings.train.precision == "fp16")
        for index in reversed(range(len(settings.train.optimiser))):  # so that mistakes show now
            self.switch_to(index, 0)

    def switch_to(self, index: int, step: int) -> None:
        """Start this entry afresh, with its schedule where it would be after `step` steps."""
        settings, entry = self._settings, self._settings.train.optimiser[index]
        self.index, lr = index, entry.lr or settings.lr
        self._optimisers = build_optimisers(self._model, settings, entry, self._groups)
        self._calls_back = any(map(_needs_closure, self._optimisers))
        if self._calls_back and self.scaler.is_enabled():
            raise StageworkError(f"train.optimiser: {entry.name} cannot run in fp16. Use bf16.")
        groups = [group for optimiser in self._optimisers[:1] for group in optimiser.param_groups]
        # The log shows the main learning rate, which may be that of no group.
        self._main_ratio = lr / groups[-1]["lr"] if groups and groups[-1]["lr"] else 1.0
        self._schedules = [
            Schedule(optimiser, settings, lr, self._length, self._maximises)
            for optimiser in self._optimisers
            if self._length.total_steps
        ]
        self.lr = lr  # as scheduled for the latest step
        # Here, and where fp16 skips a step, a scheduler rightly goes on without its optimiser.
        warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler\.step")
        for finished in range(1, step + 1):
            self.lr = self._main_lr()
            self._after_step(finished)

    def _main_lr(self) -> float:
        return float(self._optimisers[0].param_groups[-1]["lr"]) * self._main_ratio

    def _after_step(self, finished: int) -> None:
        for schedule in self._schedules:
            schedule.after_step(finished)

    def unscale(self) -> None:
        for optimiser in self._optimisers:
            self.scaler.unscale_(optimiser)

    def step(self, step: int, lr_scale: float, closure: Callable[[], Tensor]) -> None:
        """Take the step of this number. `closure` computes its loss and gradients again."""
        groups = [group for optimiser in self._optimisers for group in optimiser.param_groups]
        scheduled = [group["lr"] for group in groups]
        self.lr = self._main_lr()
        for group in groups:
            group["lr"] = group["lr"] * lr_scale
        for optimiser in self._optimisers:
            self.scaler.step(optimiser, *[closure] * self._calls_back)
        self.scaler.update()
        for group, lr in zip(groups, scheduled, strict=True) if lr_scale != 1 else ():
            group["lr"] = lr  # most schedulers compute the next one from it
        self._after_step(step + 1)

    def after_validation(self, monitored: float) -> None:
        for schedule in self._schedules:
            schedule.after_validation(monitored)

    def state_dict(self) -> dict[str, Any]:
        return {
            "index": self.index,
            "lr": self.lr,
            "optimisers": list(map(_state_of, self._optimisers)),
            "schedulers": [schedule.scheduler.state_dict() for schedule in self._schedules],
            "scaler": self.scaler.state_dict(),
        }

    def adopted(
        self, saved: dict[str, Any], fit: Callable[[nn.Parameter, Tensor], Tensor]
    ) -> dict[str, Any] | None:
        """Pass each moment of another run's state through `fit`. Return None if it does not fit.

        The options and the schedule are left out, since they follow from this run's settings.
        """
        entries, index = self._settings.train.optimiser, saved["index"]
        if index >= len(entries):
            return None
        optimisers = build_optimisers(self._model, self._settings, entries[index], self._groups)
        if list(map(_layout, saved["optimisers"])) != [_layout(_state_of(o)) for o in optimisers]:
            return None
        for optimiser, state in zip(optimisers, saved["optimisers"], strict=True):
            parameters = [value for group in optimiser.param_groups for value in group["params"]]
            for number, kept in state["state"].items():
                for name, value in kept.items():
                    if isinstance(value, Tensor) and value.ndim == parameters[number].ndim > 0:
                        kept[name] = fit(parameters[number], value)
        return saved | {"schedulers": None, "scaler": saved["scaler"] or self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any], step: int) -> None:
        is_whole = state["schedulers"] is not None
        self.switch_to(state["index"], 0 if is_whole else step)
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            # An optimiser may also keep running values in its groups, beside its options.
            kinds = type(optimiser).__mro__[:-1]
            options = {"lr", *(key for kind in kinds for key in inspect.signature(kind).parameters)}
            running = optimiser.defaults.keys() - options
            groups = [
                fresh
                | {
                    key: value
                    for key, value in group.items()
                    if (is_whole or key in running) and key not in _OF_DEVICE
                }
                for fresh, group in zip(
                    optimiser.state_dict()["param_groups"], saved["param_groups"], strict=True
                )
            ]
            optimiser.load_state_dict(saved | {"param_groups": groups})
            # A fused kernel walks memory in order, so its moments must be laid out as the weights
            # are. Files hold them contiguous, and convolutions' weights are not.
            for parameter, kept in optimiser.state.items():
                for name, value in kept.items():
                    if isinstance(value, Tensor) and value.ndim and value.shape == parameter.shape:
                        kept[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
        for schedule, saved in zip(self._schedules, state["schedulers"] or (), strict=False):
            schedule.scheduler.load_state_dict(saved)
        self.lr = state["lr"] if is_whole else self.lr
        self.scaler.load_state_dict(state["scaler"])
