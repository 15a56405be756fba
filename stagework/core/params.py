"""Reading `params.yaml` into effective settings, with one clear message for a mistake."""

import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from stagework.core import paths, registry
from stagework.core.errors import StageworkError, choices
from stagework.core.settings import Params, Settings, TaskSettings
from stagework.core.train_settings import TrainSettings

Schema = TypeVar("Schema", bound=BaseModel)


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise StageworkError(f"there is no {path} here. Run this in the project's root folder.")
    try:
        content = YAML(typ="safe", pure=True).load(path.read_bytes())
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise StageworkError(f"{path}, line {line}: {error.problem}. Correct the YAML.") from None
    except (YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise StageworkError(f"{path} cannot be read: {cause}. Save it as UTF-8 YAML.") from None
    if not isinstance(content, dict):
        raise StageworkError(f"{path} must hold lines of the form 'key: value'.")
    return content


def load_settings(every_task: bool = False) -> Settings[Any]:
    return parse_settings(read_yaml(paths.PARAMS), every_task=every_task)


def parse_settings(
    written: dict[str, Any], origin: object = paths.PARAMS, every_task: bool = False
) -> Settings[Any]:
    """Check the settings and fill in what is empty. `every_task` checks unused tasks' too."""
    try:
        return _resolve(_validate(Params, _without_blanks(written), ()), every_task)
    except _Mistake as mistake:
        raise StageworkError(f"{origin}: {mistake}") from None


def checked(schema: type[Schema], values: dict[str, Any]) -> Schema:
    """For settings that come from elsewhere than a file."""
    try:
        return _validate(schema, values, ())
    except _Mistake as mistake:
        raise StageworkError(str(mistake)) from None


class _Mistake(Exception):
    pass


def _resolve(params: Params, every_task: bool) -> Settings[Any]:
    known = registry.task_names()
    for key, name in [("task", params.task), *(("tasks", name) for name in params.tasks)]:
        if name not in known:
            raise _Mistake(f"{key}: there is no task '{name}'. {choices(name, known)}")
    for key in params.train:
        if key not in TrainSettings.model_fields:
            raise _Mistake(
                f"train.{key} is not a setting. {choices(key, TrainSettings.model_fields)}"
            )
    if params.fold is not None and params.fold >= params.split.folds:
        raise _Mistake(
            f"fold is {params.fold}, but split.folds is {params.split.folds}. "
            f"Use 0 to {params.split.folds - 1}."
        )
    sections = _sections(params, params.task)
    for other in params.tasks if every_task else ():
        _sections(params, other)

    data = params.data or sections.default_data
    model = params.model or sections.default_model(data)
    models = [*sections.recipes, *registry.custom("models")]
    if model not in models:
        raise _Mistake(
            f"model: the task {params.task} has no model '{model}'. {choices(model, models)}"
        )
    recipe = sections.recipes.get(model) or next(iter(sections.recipes.values()))
    return Settings(
        task=params.task,
        data=data,
        model=model,
        lr=params.lr or recipe.lr,
        batch_size=params.batch_size or recipe.batch_size,
        epochs=params.epochs or recipe.epochs,
        seed=params.seed,
        fold=params.fold,
        split=params.split,
        sections=sections,
    )


def _sections(params: Params, task: str) -> TaskSettings:
    schema: type[TaskSettings] = registry.task_part(task, "Settings")
    given: dict[str, Any] = {name: {} for name in schema.model_fields} | params.tasks.get(task, {})
    shared = params.train if task == params.task else {}
    try:
        return _validate(schema, given | {"train": shared | given["train"]}, ("tasks", task))
    except _Mistake as mistake:
        # Name the key where the user wrote it.
        message = str(mistake)
        key = message.removeprefix(f"tasks.{task}.train").split()[0].rstrip(":").split(".")[1:2]
        if message.startswith(f"tasks.{task}.train") and not set(key) & set(given["train"]):
            message = message.removeprefix(f"tasks.{task}.")
        raise _Mistake(message) from None


def _without_blanks(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if item not in (None, "")}
    # Renaming a prefix to "" is how it is stripped.
    return {key: item if key == "rename" else _without_blanks(item) for key, item in kept.items()}


def _validate(schema: type[Schema], values: dict[str, Any], prefix: Sequence[str]) -> Schema:
    try:
        return schema.model_validate(values)
    except ValidationError as failure:
        error = failure.errors()[0]
    place = [part for part in error["loc"] if isinstance(part, str)]
    key = ".".join([*prefix, *place])
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if error["type"] == "extra_forbidden":
        known = _keys_at(schema, place[:-1])
        raise _Mistake(f"{key} is not a setting. {choices(place[-1], known)}")
    if error["type"] in ("model_type", "dict_type"):
        cause = "it should hold 'key: value' pairs"
    if isinstance(error["input"], dict):
        raise _Mistake(f"{key}: {cause}.")
    raise _Mistake(f"{key} is {error['input']!r}, but {cause}.")


def _keys_at(schema: type[BaseModel], place: Sequence[str]) -> list[str]:
    for name in place:
        if name in schema.model_fields:
            inner: Any = schema.model_fields[name].annotation
            while typing.get_args(inner):
                inner = typing.get_args(inner)[-1]
            schema = inner
    return list(schema.model_fields)
