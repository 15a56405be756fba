"""Opening what `train.continue_from` names: a finished model, a paused run or a checkpoint."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stagework.config.settings import Settings, flattened
from stagework.config.train import MIRROR_KEYS, AugmentSettings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import read_json
from stagework.core.tracking import tracked_path
from stagework.inference.saved import CARD, check_files, read_card
from stagework.store.migrations import migrate_settings
from stagework.store.normaliser import Normaliser
from stagework.training.checkpoint.files import Damaged, list_checkpoints, read_checkpoint
from stagework.training.checkpoint.run_folder import RUN_FILE, are_the_chunks

KEY = "train.continue_from"
_OF_AN_EPOCH = ("batch_size", "accumulate", "min_epoch_examples")  # they decide its steps


@dataclass
class EarlierRun:
    """A checkpoint that was copied by itself says nothing of its settings, chunks and labels."""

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

    def why_counted_anew(self, settings: Settings[Any], chunks: dict[str, str]) -> str | None:
        """None if this run's steps simply follow the earlier one's."""
        if not are_the_chunks(self.chunks, chunks):
            return "the data has changed"
        for key, value in flattened(settings.of_training()).items():
            name = key.removeprefix(f"tasks.{settings.task}.train.")
            earlier = self.settings.get(key)
            if (name in _OF_AN_EPOCH or ".normalise." in key) and earlier not in (None, value):
                return f"{name} has changed"
        return None

    def inherited_values(self, settings: Settings[Any]) -> dict[str, Any]:
        """What the earlier weights were trained with, and the user cannot set or has left open."""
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
    found, normaliser = list_checkpoints(folder), Normaliser.load(folder)
    state, labels = _read(found[-1]) if found else None, normaliser.facts.get("labels", [])
    settings = flattened(card["settings"])
    return EarlierRun(
        folder, card["step"], state, settings, card["chunks_sha256"], labels, normaliser
    )


def _paused(path: Path) -> EarlierRun:
    if not (found := list_checkpoints(path) if path.is_dir() else [path]):
        raise StageworkError(
            f"{KEY}: {path} holds no model and no checkpoint. Copy {paths.MODELS} there, or a "
            "paused run's folder from .stagework/runs/."
        )
    state, about = _read(found[-1]), found[-1].with_name(RUN_FILE)
    noted = read_json(about) if about.is_file() else {}
    settings = flattened(migrate_settings(noted)) if noted else {}
    return EarlierRun(
        path, state["step"], state, settings, noted.get("chunks", {}), noted.get("labels")
    )


def _read(path: Path) -> dict[str, Any]:
    try:
        return read_checkpoint(path)
    except Damaged:
        raise StageworkError(
            f"{KEY}: {path} is damaged, or is no checkpoint. Copy it again. For plain weights, "
            "use train.init_from."
        ) from None
