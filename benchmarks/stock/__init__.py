"""Each task's default model as a tutorial would write it: stock layers on padded batches.

A module has `Examples` (a Dataset in memory), `collate`, and `Model`, whose weights have the names
of stagework's. The benchmark trains them, and the tests hold the fast paths against them.
"""

import importlib
from types import ModuleType

# The stock models are those of the schemas' defaults, without what `params.yaml` turns on.
SETTINGS = {
    "tasks.orchestration.model": {},
    "tasks.orchestration.train": {},
    **{f"tasks.volumes.{name}": {} for name in ("normalise", "model", "train")},
}


def of_task(task: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{task}")
