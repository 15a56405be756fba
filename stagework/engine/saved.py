"""A model's folder: weights, normaliser and card. Nothing in it is pickled."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from stagework import __version__
from stagework.core import paths, registry
from stagework.core.errors import StageworkError
from stagework.core.files import check_version, read_json, write_atomically, write_json
from stagework.core.params import parse_settings
from stagework.core.settings import Settings
from stagework.engine.checkpoints import on_host
from stagework.store.normaliser import Normaliser
from stagework.task import Learner

FORMAT_VERSION = 1
WEIGHTS = "weights.safetensors"
CARD = "card.json"

Weights = dict[str, Tensor]


def plain_weights(state: Mapping[str, Tensor]) -> Weights:
    """A copy on the host, with weight normalisation folded back into ordinary weights."""
    weights = {}
    for name, tensor in state.items():
        if name.endswith("parametrizations.weight.original1"):
            gain = state[name[:-1] + "0"]
            plain = name.removesuffix("parametrizations.weight.original1") + "weight"
            weights[plain] = on_host(torch._weight_norm(tensor, gain, 0))
        elif not name.endswith("parametrizations.weight.original0"):
            weights[name] = on_host(tensor)
    return weights


def write_weights(path: Path, weights: Weights) -> None:
    write_atomically(path, safetensors.torch.save(weights))


def read_weights(path: Path) -> Weights:
    try:
        return safetensors.torch.load(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise StageworkError(f"{path} is not a whole safetensors file ({error}).") from None


def read_card(folder: Path) -> dict[str, Any]:
    if not (folder / CARD).is_file():
        raise StageworkError(f"{folder} is not a model's folder: it has no {CARD}.")
    card: dict[str, Any] = read_json(folder / CARD)
    check_version(folder / CARD, card.get("format_version"), FORMAT_VERSION)
    return card


def save_model(
    folder: Path,
    weights: Weights,
    settings: Settings[Any],
    normaliser: Normaliser,
    facts: dict[str, Any],
) -> None:
    write_weights(folder / WEIGHTS, weights)
    normaliser.save(folder)
    for path in registry.custom_files(settings.task, settings.model):
        write_atomically(folder / path, path.read_bytes())
    card = {
        "format_version": FORMAT_VERSION,
        "stagework": __version__,
        "labels": normaliser.facts.get("labels", []),
        **facts,
        "settings": settings.of_training(),
    }
    write_json(folder / CARD, card)


def make_learner(settings: Settings[Any], normaliser: Normaliser) -> Learner[Any]:
    learner: Learner[Any] = registry.task_part(settings.task, "Learner")(
        settings.sections, normaliser
    )
    return learner


def build_model(learner: Learner[Any], name: str) -> nn.Module:
    own = registry.custom("models").get(name)
    return registry.defined_in(own, "build")(learner) if own else learner.build(name)


def code_root(folder: Path, trust_code: bool) -> Path:
    """The folder, once it is safe to run the code that the model carries, if any."""
    for path in sorted(folder.glob(f"{paths.CUSTOM}/*/*.py")):
        in_project = path.relative_to(folder)
        if not trust_code and not (
            in_project.is_file() and in_project.read_bytes() == path.read_bytes()
        ):
            raise StageworkError(
                f"this model runs its own code, {path}. If you trust it, "
                "pass --trust-code or trust_code=True."
            )
    return folder


@dataclass(frozen=True)
class SavedModel:
    settings: Settings[Any]
    learner: Learner[Any]
    model: nn.Module

    @classmethod
    def load(cls, folder: Path, device: torch.device, trust_code: bool = False) -> Self:
        card = read_card(folder)
        with registry.custom_code_in(code_root(folder, trust_code)):
            settings = parse_settings(card["settings"], origin=folder / CARD)
            learner = make_learner(settings, Normaliser.load(folder))
            model = build_model(learner, settings.model)
        try:
            model.load_state_dict(read_weights(folder / WEIGHTS))
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise StageworkError(f"{folder / WEIGHTS} does not fit its card: {cause}") from None
        return cls(settings, learner, model.to(device).eval())
