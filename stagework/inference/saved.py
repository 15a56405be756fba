"""A model's folder: weights, normaliser and card. Nothing in it is pickled."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from stagework.config import registry
from stagework.config.params import mistakes_in
from stagework.config.settings import Settings, TaskSettings, check_model_name
from stagework.config.stored import stored_sections
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import check_version, read_json, write_atomically, write_json
from stagework.inference.weights import Weights, read_weights, write_weights
from stagework.models.pretrained.model import OnEncoder
from stagework.store.normaliser import Normaliser
from stagework.task import Calibrated, Learner
from stagework.version import __version__

FORMAT_VERSION = 1
WEIGHTS = "weights.safetensors"
CARD = "card.json"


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


def make_learner(task: str, sections: TaskSettings, normaliser: Normaliser) -> Learner[Any]:
    return registry.task_part(task, "Learner")(sections, normaliser)


def build_model(learner: Learner[Any], name: str) -> nn.Module:
    own = registry.custom("models").get(name)
    return registry.defined_in(own, "build")(learner) if own else learner.build(name)


def code_root(folder: Path, trust_code: bool) -> Path:
    """Return the folder, or raise if it carries code that the user has not trusted."""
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
    card: dict[str, Any]
    learner: Learner[Any]
    model: nn.Module

    @classmethod
    def load(
        cls, folder: Path, device: torch.device, trust_code: bool = False, embedded: bool = False
    ) -> Self:
        """With `embedded`, the model will see only chunks that have the frozen embeddings."""
        card = read_card(folder)
        with registry.custom_code_in(code_root(folder, trust_code)):
            stored = card["settings"]
            sections = stored_sections(stored, folder / CARD)
            with mistakes_in(folder / CARD):
                check_model_name(stored["task"], sections, stored["model"])
            learner = make_learner(stored["task"], sections, Normaliser.load(folder))
            model = build_model(learner, stored["model"])
        if isinstance(learner, Calibrated):
            learner.calibration = card.get("calibration", {})
        try:
            model.load_state_dict(read_weights(folder / WEIGHTS))
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise StageworkError(f"{folder / WEIGHTS} does not fit its card: {cause}") from None
        if isinstance(model, OnEncoder) and not (embedded and model.is_frozen):
            model.load_encoder()
        return cls(card, learner, model.to(device).eval())
