"""The settings that a project's own models and additions declare, as `custom.<file>.<key>`."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from stagework.config import registry
from stagework.config.data import DataSections
from stagework.config.params import BadSetting, validate
from stagework.config.section import Section
from stagework.core import paths
from stagework.core.errors import choices

Result = TypeVar("Result")
Written = Mapping[str, dict[str, Any]]  # by the files' names


class CustomSettings(SimpleNamespace):
    """Has an attribute for each file in use that declares settings."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"settings.custom has no '{name}'. It has the models and additions that are in use and "
            f"define 'class Settings(toolkit.Section)'. {choices(name, vars(self))}"
        )


def declared_in(path: Path) -> type[Section] | None:
    schema = getattr(registry.run_file(path), "Settings", None)
    if not (isinstance(schema, type) and issubclass(schema, Section)):
        return None
    return None if issubclass(schema, DataSections) else schema  # it may import a task's


def check_file_names(written: Written) -> None:
    known = {*registry.custom("models"), *registry.custom("additions")}
    for name in sorted(written.keys() - known):
        raise BadSetting(
            f"custom.{name}: there is no {name}.py in {paths.CUSTOM}/models or "
            f"{paths.CUSTOM}/additions. {choices(name, sorted(known))}"
        )


def parse_custom(written: Written, in_use: Iterable[Path]) -> dict[str, Section]:
    """Validate all that is written, and return the settings of the files in use."""
    in_use = list(in_use)
    named = [path for name in written for path in registry.model_files(name)]
    named += registry.addition_files(written)
    files: dict[str, Path] = {}
    parsed: dict[str, Section] = {}
    for path in dict.fromkeys([*in_use, *named]):
        if schema := declared_in(path):
            if (other := files.setdefault(path.stem, path)) != path:
                raise BadSetting(
                    f"custom.{path.stem}: {other} and {path} both have it. Rename one."
                )
            parsed[path.stem] = validate(schema, written.get(path.stem, {}), ("custom", path.stem))
    for name in sorted(name for name in written.keys() - files.keys() if written[name]):
        raise BadSetting(
            f"custom.{name}: {name}.py has no settings. Declare them there, in "
            "'class Settings(toolkit.Section)'."
        )
    return {name: parsed[name] for name in sorted(parsed) if files[name] in in_use}


def supplied(function: Callable[..., Result], /, **offered: Any) -> partial[Result]:
    """Bind those of the offered values that the function asks for by name."""
    asked = inspect.signature(function).parameters
    return partial(
        function, **{name: offered[name] for name in asked if offered.get(name) is not None}
    )
