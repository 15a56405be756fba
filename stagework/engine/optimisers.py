"""One link of the chain of optimisers."""

from typing import Any

import torch
from torch import nn

from stagework.core.errors import StageworkError
from stagework.core.train_settings import OptimiserSettings

_CLASSES: dict[str, Any] = {
    "sgd": torch.optim.SGD,
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adagrad": torch.optim.Adagrad,
    "adadelta": torch.optim.Adadelta,
    "rmsprop": torch.optim.RMSprop,
    "muon": torch.optim.Muon,
}


def build_optimisers(
    model: nn.Module, settings: OptimiserSettings, weight_decay: float
) -> list[torch.optim.Optimizer]:
    """One optimiser, or for Muon two: it takes the layers' matrices, and AdamW the rest."""
    decay = weight_decay if settings.weight_decay is None else settings.weight_decay
    options = settings.model_dump(include={"momentum", "betas", "eps"}, exclude_none=True)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if settings.name != "muon":
        return [_build(settings.name, parameters, decay, options)]

    tables = {id(layer.weight) for layer in model.modules() if isinstance(layer, nn.Embedding)}
    matrices: list[nn.Parameter] = []
    rest: list[nn.Parameter] = []
    for parameter in parameters:
        is_matrix = parameter.ndim == 2 and min(parameter.shape) > 1 and id(parameter) not in tables
        (matrices if is_matrix else rest).append(parameter)
    if not matrices:
        raise StageworkError("train.optimiser: muon needs weight matrices, and none is trained.")
    muon = _build("muon", matrices, decay, {**options, "adjust_lr_fn": "match_rms_adamw"})
    return [muon, _build("adamw", rest, decay, {})] if rest else [muon]


def _build(name: str, parameters: list[nn.Parameter], decay: float, options: dict[str, Any]) -> Any:
    groups = [
        {"params": [weight for weight in parameters if weight.ndim > 1], "weight_decay": decay},
        {"params": [bias for bias in parameters if bias.ndim <= 1], "weight_decay": 0.0},
    ]
    if name in ("sgd", "adam", "adamw") and parameters[0].device.type in ("cpu", "cuda"):
        # Fused SGD would keep its momentum uninitialised if fp16 made it skip the first step.
        options = {**options, "fused": name != "sgd" or "momentum" not in options}
    return _CLASSES[name]([group for group in groups if group["params"]], **options)
