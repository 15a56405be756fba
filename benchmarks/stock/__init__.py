"""Each task's default model as a tutorial would write it: stock layers on padded batches.

A module has `Examples` (a Dataset in memory), `collate`, and `Model`, whose weights have the names
of stagework's. The benchmark trains them, and the tests hold the fast paths against them.
"""

import importlib
from types import ModuleType

# Left open, the mirrors would be chosen by training twice.
SETTINGS = {
    "encoder": "none",
    "tasks.images.train.augment.reflect": [1],
    "tasks.volumes.train.augment.reflect": [],
}


def of_task(task: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{task}")
