"""Initialise a model: load pretrained parts, freeze parts, and add weight normalisation."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from stagework.config.train import PretrainedSettings
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.tracking import tracked_path
from stagework.serving.card import CARD, WEIGHTS, check_files, read_card
from stagework.serving.saved import read_network
from stagework.serving.weights import Weights, read_weights
from stagework.store.normaliser import SAVED_ENCODER, read_facts
from stagework.task import Batch

_NORMED_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)


def matching(names: Iterable[str], patterns: Sequence[str], key: str) -> list[str]:
    """Select the names that match a pattern, or all without patterns. Each pattern must match."""
    names = list(names)
    for pattern in patterns:
        if not any(re.search(pattern, name) for name in names):
            raise StageworkError(f"{key}: '{pattern}' matches nothing among: {listing(names, 20)}.")
    return [name for name in names if not patterns or any(re.search(p, name) for p in patterns)]


def load_pretrained(
    model: nn.Module,
    sources: Sequence[PretrainedSettings],
    labels: list[str],
    label_tensors: Callable[[nn.Module], set[str]],
    log: Callable[[str], None],
) -> set[str]:
    """Copy the chosen tensors in, later sources over earlier ones, and return their names.

    `label_tensors` names those with a row for each label. These rows are matched by label.
    """
    tensors = model.state_dict()
    loaded: set[str] = set()
    for source in sources:
        weights, earlier = _read_source(source, log)
        if labels and earlier not in (None, labels):
            head = label_tensors(model) & weights.keys()
            for name in head:
                weights[name] = _by_label(weights[name], earlier or [], tensors[name], labels)
            if head and (new := [label for label in labels if label not in (earlier or [])]):
                log(f"{source.path} lacks these labels, which start afresh: {listing(new, 10)}")
        for name, tensor in weights.items():
            if name not in tensors or tensors[name].shape != tensor.shape:
                here = (
                    f"has shape {list(tensors[name].shape)}"
                    if name in tensors
                    else "does not exist"
                )
                raise StageworkError(
                    f"train.init_from: {name} has shape {list(tensor.shape)} in {source.path}, but "
                    f"{here} in this model. Take only the parts that fit, "
                    "with 'match' and 'rename'."
                )
        model.load_state_dict(weights, strict=False)
        loaded |= weights.keys()
        log(f"Loaded {len(weights)} tensors from {source.path}: {listing(weights)}")
    if sources and (fresh := [name for name in tensors if name not in loaded]):
        log(f"Not loaded, so starting fresh: {listing(fresh)}")
    return loaded


def _by_label(saved: Tensor, earlier: list[str], fresh: Tensor, labels: list[str]) -> Tensor:
    """Take each label's saved row, or its fresh one if the earlier model did not have it."""
    if saved.shape[1:] != fresh.shape[1:]:
        return saved  # which the caller refuses
    rows = dict(zip(earlier, saved, strict=False))
    return torch.stack([rows.get(label, row) for label, row in zip(labels, fresh, strict=True)])


def source_path(source: PretrainedSettings) -> Path:
    inside = paths.PRETRAINED / source.path
    given = str(inside) if inside.exists() else source.path
    return tracked_path(given, "train.init_from", paths.PRETRAINED)


def _read_source(
    source: PretrainedSettings, log: Callable[[str], None]
) -> tuple[Weights, list[str] | None]:
    """Read the chosen tensors, and the labels that they were trained for, if those are known."""
    path, labels = source_path(source), None
    if path.name == WEIGHTS and (path.parent / CARD).is_file():
        path = path.parent
    if path.is_dir():
        check_files(path, read_card(path))
        labels = read_facts(path).get("labels", [])
        if (path / SAVED_ENCODER).is_dir():
            log(
                f"Note: init_from takes only the head of {source.path}. To start from its encoder "
                f"too, set encoder to {path / SAVED_ENCODER}"
            )
    weights = read_network(path)[0] if path.is_dir() else read_weights(path)
    chosen = {
        name: weights[name]
        for name in matching(sorted(weights), source.match, "train.init_from.match")
    }
    for old, new in source.rename.items():
        matching(chosen, ["^" + re.escape(old)], "train.init_from.rename")
        chosen = {
            new + name.removeprefix(old) if name.startswith(old) else name: tensor
            for name, tensor in chosen.items()
        }
    return chosen, labels


def freeze_others(model: nn.Module, patterns: Sequence[str]) -> None:
    parameters = dict(model.named_parameters())
    for name in parameters.keys() - set(matching(parameters, patterns, "train.trainable")):
        parameters[name].requires_grad_(False)


def set_training(model: nn.Module) -> None:
    """Switch to training mode, but keep a frozen layer's running statistics frozen too."""
    model.train()
    for layer in model.modules():
        parameters = list(layer.parameters(recurse=False))
        if (
            hasattr(layer, "running_mean")
            and parameters
            and not any(p.requires_grad for p in parameters)
        ):
            layer.eval()


def add_weight_norm(model: nn.Module, loaded: set[str], batch: Batch) -> None:
    """Write each trained layer's weight as g·V/‖V‖, and fit g and the bias to the batch.

    Every channel's pre-activation starts with mean 0 and standard deviation 1 (Salimans and
    Kingma, 2016). Pretrained layers keep their values.
    """
    hooks: dict[nn.Module, Any] = {}

    def fit(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        hooks.pop(layer).remove()  # a layer that is used twice is fitted at its first use
        channels = output.movedim(-1 if isinstance(layer, nn.Linear) else 1, 0)
        deviation, mean = torch.std_mean(channels.reshape(len(channels), -1), 1, correction=0)
        deviation = torch.where(deviation > 1e-6, deviation, 1)
        gain = layer.parametrizations.weight.original0
        gain /= deviation.view_as(gain)
        if layer.bias is not None:
            layer.bias.sub_(mean).div_(deviation)
        fitted: Tensor = layer(*inputs)
        return fitted

    for name, layer in list(model.named_modules()):
        if isinstance(layer, _NORMED_LAYERS) and layer.weight.requires_grad:
            is_fresh = f"{name}.weight" not in loaded
            if is_fresh and not layer.weight.any():  # all zeros have no direction
                nn.init.normal_(layer.weight, std=0.05)
            weight_norm(layer)
            if is_fresh:
                hooks[layer] = layer.register_forward_hook(fit)
    with torch.no_grad():
        model.eval()(batch)
    for hook in hooks.values():
        hook.remove()
