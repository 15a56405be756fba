"""Each task's default model as a tutorial would write it: stock layers on padded batches.

A module has `Examples` (a Dataset in memory), `collate`, and `Model`, whose weights have the names
of stagework's. The benchmark trains them, and the tests hold the fast paths against them.
"""

import importlib
from types import ModuleType

from stagework.config.settings import Settings, load_settings

SETTINGS = {
    "encoder": "none",
    "tasks.images.train.augment.reflect": [1],
    "tasks.volumes.model.levels": 3,
    "tasks.volumes.train.augment.reflect": [],
}
# The stock orchestration model is the plain one that a migrated model can be, and no user can set.
_PLAIN = {
    **dict.fromkeys(["model.instruments", "model.context", "model.playable"], False),
    "train.own_past": 0,
}


def plain_settings() -> Settings:
    """The project's settings, without what the stock models lack."""
    settings = load_settings()
    return settings.with_values(_PLAIN) if settings.task == "orchestration" else settings


def of_task(task: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{task}")
