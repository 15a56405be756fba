"""Continue from an earlier run's weights, optimiser and history (`train.continue_from`)."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config.settings import Settings, flattened
from stagework.config.train import MIRROR_KEYS, AugmentSettings
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.files import read_json
from stagework.core.tracking import tracked_path
from stagework.pretrained.model import encoders_of
from stagework.serving.card import CARD, check_files, read_card
from stagework.serving.saved import read_network
from stagework.serving.weights import Weights, on_host
from stagework.store.migrations import migrate_settings
from stagework.store.normaliser import Normaliser
from stagework.task import Learner
from stagework.training.checkpoint.files import (
    Damaged,
    FrozenWeights,
    list_checkpoints,
    read_checkpoint,
)
from stagework.training.checkpoint.run_folder import RUN_FILE, are_the_chunks
from stagework.training.optimisers import OptimiserChain

KEY = "train.continue_from"
_EPOCH_KEYS = ("batch_size", "accumulate", "min_epoch_examples")  # decide the steps of an epoch


@dataclass
class EarlierRun:
    """The run to continue. A lone checkpoint file has no settings, chunks or labels."""

    path: Path
    step: int
    state: dict[str, Any] | None  # a checkpoint's, which a model's folder need not have
    settings: dict[str, Any] = field(default_factory=dict)  # under dotted keys
    chunks: dict[str, str] = field(default_factory=dict)
    labels: list[str] | None = None
    normaliser: Normaliser | None = None  # of a model's folder

    @property
    def is_finished(self) -> bool:
        return self.normaliser is not None

    def why_steps_restart(self, settings: Settings[Any], chunks: dict[str, str]) -> str | None:
        """Say why the step count restarts from 0, or return None if it continues."""
        if not are_the_chunks(self.chunks, chunks):
            return "the data has changed"
        for key, value in flattened(settings.of_training()).items():
            name = key.removeprefix(f"tasks.{settings.task}.train.")
            earlier = self.settings.get(key)
            if (name in _EPOCH_KEYS or ".normalise." in key) and earlier not in (None, value):
                return f"{name} has changed"
        return None

    def inherited_values(self, settings: Settings[Any]) -> dict[str, Any]:
        """Return the earlier run's values of the settings that are internal or left empty."""
        fields = type(settings.sections.model).model_fields
        keys = [f"model.{name}" for name in fields if fields[name].exclude_if]
        augment = getattr(settings.train, "augment", None)
        if isinstance(augment, AugmentSettings) and augment.leaves_mirroring_open:
            keys += [f"train.augment.{name}" for name in MIRROR_KEYS]
        values = {key: self.settings.get(f"tasks.{settings.task}.{key}") for key in keys}
        return {key: value for key, value in values.items() if value is not None}


def open_earlier(settings: Settings[Any], labels: list[str]) -> EarlierRun | None:
    if (given := settings.train.continue_from) is None:
        return None
    inside = paths.PRETRAINED / given
    path = tracked_path(str(inside) if inside.exists() else given, KEY, paths.PRETRAINED)
    if (path / paths.LAST_MODEL.name / CARD).is_file():
        path /= paths.LAST_MODEL.name
    earlier = _model(path) if (path / CARD).is_file() else _paused(path)
    for key in ("task", "model", "encoder"):
        if (was := earlier.settings.get(key)) and was != (now := getattr(settings, key)):
            raise StageworkError(
                f"{KEY}: {path} has {key} {was}, and this run has {now}. Set {key} to that, or "
                "take the parts that fit with train.init_from."
            )
    if earlier.labels not in (None, labels) and len(earlier.labels or ()) == len(labels):
        gone = sorted(set(earlier.labels or ()) - set(labels))
        raise StageworkError(
            f"{KEY}: {path} has as many labels as this data, but other ones, such as "
            f"'{gone[0]}'. Take the layers below its head with train.init_from."
        )
    return earlier


def _model(folder: Path) -> EarlierRun:
    check_files(folder, card := read_card(folder))
    checkpoints, normaliser = list_checkpoints(folder), Normaliser.load(folder)
    state, labels = _read(checkpoints[-1]) if checkpoints else None, normaliser.labels
    settings = flattened(card["settings"]) | {"model": read_network(folder)[1]}
    return EarlierRun(
        folder, card["step"], state, settings, card["chunks_sha256"], labels, normaliser
    )


def _paused(path: Path) -> EarlierRun:
    if not (checkpoints := list_checkpoints(path) if path.is_dir() else [path]):
        raise StageworkError(
            f"{KEY}: {path} holds no model and no checkpoint. Copy {paths.MODELS} there, or a "
            "paused run's folder from .stagework/runs/."
        )
    state, run_file = _read(checkpoints[-1]), checkpoints[-1].with_name(RUN_FILE)
    described = read_json(run_file) if run_file.is_file() else {}
    settings = flattened(migrate_settings(described)) if described else {}
    return EarlierRun(
        path, state["step"], state, settings, described.get("chunks", {}), described.get("labels")
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        return read_checkpoint(path)
    except Damaged:
        raise StageworkError(
            f"{KEY}: {path} is damaged, or is no checkpoint. Copy it again. For plain weights, "
            "use train.init_from."
        ) from None


class Continuation:
    def __init__(self, earlier: EarlierRun, learner: Learner[Any], why_restart: str | None) -> None:
        """`why_restart` says why the steps count from 0, if they do."""
        self.earlier, self._learner, self._why_restart = earlier, learner, why_restart
        self.first_step = 0 if why_restart else earlier.step

    def load_plain_weights(self, model: nn.Module) -> set[str]:
        """Load the weights of a model that has no training state, and return their names."""
        if self.earlier.state is not None:
            return set()
        weights = read_network(self.earlier.path)[0]
        if self.earlier.normaliser:
            weights |= encoders_of(model).saved_encoder(self.earlier.normaliser.encoder_folder)
        model.load_state_dict(self._fitted(weights, model))
        return set(weights)

    def trainer_state(
        self, model: nn.Module, optimisers: OptimiserChain, frozen: FrozenWeights, kept: set[str]
    ) -> dict[str, Any]:
        """Build the state for the trainer. `kept` names the measures with saved best weights."""
        fresh = optimisers.state_dict() | {"schedulers": None}  # to be stepped to the first step
        state = {"model": model.state_dict(), "optimisers": fresh, "hooks": {}}
        self._has_optimiser = False
        if self.earlier.state is None:
            return {**state, "step": self.first_step}
        saved = frozen.put_back(self.earlier.state)
        state["model"] = self._fitted(saved["model"], model)
        hooks = {} if self._why_restart else saved["hooks"]
        if not kept <= hooks.get("validation", {}).get("best", {}).keys():
            hooks.pop("validation", None)
        # Which optimiser of a chain is in use follows from the history.
        if "validation" in hooks or not saved["optimisers"]["index"]:
            names = {parameter: name for name, parameter in model.named_parameters()}
            adopted = optimisers.adopted(
                saved["optimisers"],
                lambda weight, moment: self._rows(names[weight], moment, weight, True),
            )
            state["optimisers"], self._has_optimiser = adopted or state["optimisers"], bool(adopted)
        return {**state, "step": self.first_step, "hooks": hooks}

    def describe(self) -> str:
        """Describe the continuation for the log. Call it after `trainer_state`."""
        earlier, labels = self.earlier, self._learner.normaliser.labels
        fresh = "it holds none" if earlier.state is None else "its settings differ"
        optimiser = "its optimiser" if self._has_optimiser else f"a fresh optimiser, since {fresh}"
        text = f"Continuing from {earlier.path}, at its step {earlier.step:,}, with {optimiser}."
        if self._why_restart:
            text += f" Epochs and the schedule count from 0, since {self._why_restart}."
        elif not earlier.chunks:
            text += " It does not record its data, so this data is assumed."
        known = set(labels if earlier.labels is None else earlier.labels)
        if added := [label for label in labels if label not in known]:
            text += f" New labels: {listing(added, 10)}."
        return text

    def _fitted(self, weights: Weights, model: nn.Module) -> Weights:
        fresh = model.state_dict()
        if unshared := sorted(fresh.keys() ^ weights.keys()):
            raise self._misfit(f"only one of it and this model has {listing(unshared, 3)}")
        return {name: self._rows(name, weights[name], fresh[name], False) for name in fresh}

    def _rows(self, name: str, saved: Tensor, fresh: Tensor, is_moment: bool) -> Tensor:
        """Move each label's or word's row to its new place. A new one keeps its fresh row."""
        earlier, labels = self.earlier, self._learner.normaliser.labels
        moved = earlier.normaliser and self._learner.moved_rows(name, earlier.normaliser)
        if moved and saved.shape[1:] == fresh.shape[1:]:
            sources, shift = moved
        elif saved.shape == fresh.shape:
            return saved
        elif (*saved.shape, len(fresh)) == (
            len(earlier.labels or ()),
            *fresh.shape[1:],
            len(labels),
        ):
            places = {label: row for row, label in enumerate(earlier.labels or ())}
            sources, shift = np.array([places.get(label, -1) for label in labels]), None
        else:
            shapes = f"{list(saved.shape)} there and {list(fresh.shape)} here"
            raise self._misfit(f"{name} has the shape {shapes}")
        # A moment of zero would give a new row several times the usual step.
        rows = saved.mean(0).expand(fresh.shape).clone() if is_moment else on_host(fresh)
        is_known = torch.from_numpy(sources >= 0)
        rows[is_known] = saved[sources[sources >= 0]]
        if shift is not None and not is_moment:
            rows[is_known] += shift[is_known]
        return rows

    def _misfit(self, cause: str) -> StageworkError:
        return StageworkError(
            f"{KEY}: {self.earlier.path} does not fit: {cause}. Give the model the settings that "
            "it had, or take the parts that fit with train.init_from."
        )
