"""Import a custom task's file in an export, where torch and the modules that need it are absent.

The file also defines the task's networks. Those are never used, so a placeholder stands in for
what they import.
"""

import builtins
import importlib
from functools import partial
from pathlib import Path
from typing import Any, Self
from unittest import mock

from stagework.core.errors import StageworkError
from stagework.supervised.reader_predictor import ReaderPredictor

HEAVY = ("torch", "torchvision", "transformers", "dvc")


class _Placeholder:
    """Stands in for torch. It can be called, indexed and subclassed only during the import."""

    is_importing = True

    def __getattr__(self, name: str) -> Self:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.__call__()

    def __call__(self, *arguments: object, **options: object) -> Self:
        if not self.is_importing:
            raise StageworkError(
                "the task's Settings, Reader or Preprocessor uses torch, which an export must do "
                "without. Use NumPy there, or move that work into the model."
            )
        return self

    __getitem__ = __or__ = __ror__ = __call__

    def __mro_entries__(self, bases: object) -> tuple[()]:
        return ()


def custom_task_parts(folder: Path) -> tuple[Any, Any, Any]:
    """Return what makes the task's predictor, its `Preprocessor` and its `Settings`."""
    package, placeholder, usual = __name__.partition(".")[0], _Placeholder(), builtins.__import__

    def import_or_stand_in(name: str, scope: Any = None, *more: Any, **options: Any) -> Any:
        importer, path = (scope or {}).get("__file__") or "", folder.joinpath(*name.split("."))
        top = name.partition(".")[0]
        is_left_out = top == package and not (path.is_dir() or path.with_suffix(".py").is_file())
        if Path(importer).absolute().is_relative_to(folder.absolute()) and (
            top in HEAVY or is_left_out
        ):
            return placeholder
        return usual(name, scope, *more, **options)

    with mock.patch.object(builtins, "__import__", import_or_stand_in):
        task = importlib.import_module(f"{package}.custom_task")
    placeholder.is_importing = False
    return partial(ReaderPredictor, reader=task.Reader), task.Preprocessor, task.Settings
