"""Read `params.yaml` and validate its values, with one clear message for a mistake."""

import copy
import typing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from stagework.core.errors import StageworkError, choices

Schema = TypeVar("Schema", bound=BaseModel)
_ANY = object()
# Each key with its retired value. `*` stands for the task's name.
_RETIRED: dict[str, object] = {
    "split.stable": _ANY,
    "split.leaks": "report",
    "train.brief_metrics": _ANY,
    "tasks.*.train.brief_metrics": _ANY,
    "train.cuda_graphs": _ANY,
    "tasks.*.train.cuda_graphs": _ANY,
    "tasks.*.ingest.keep_spelling": _ANY,
    "tasks.text.model.scaled_intra": _ANY,
    "tasks.orchestration.model.instruments": _ANY,
    "tasks.orchestration.model.playable": _ANY,
    "tasks.orchestration.model.trust_own_past": _ANY,
    "tasks.orchestration.train.own_past": 0,
    "tasks.volumes.train.postprocess": _ANY,
}


@lru_cache(8)  # a stage reads the same files several times
def _parsed(content: bytes) -> Any:
    return YAML(typ="safe", pure=True).load(content)


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise StageworkError(f"there is no {path} here. Run this in the project's root folder.")
    try:
        content = copy.deepcopy(_parsed(path.read_bytes()))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise StageworkError(f"{path}, line {line}: {error.problem}. Correct the YAML.") from None
    except (YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise StageworkError(f"{path} cannot be read: {cause}. Save it as UTF-8 YAML.") from None
    if not isinstance(content, dict):
        raise StageworkError(f"{path} must hold lines of the form 'key: value'.")
    return content


class BadSetting(StageworkError):
    """An invalid setting. The message begins with its key."""


@contextmanager
def mistakes_in(origin: object) -> Iterator[None]:
    """Put the name of the file before the message of a bad setting."""
    try:
        yield
    except BadSetting as mistake:
        raise StageworkError(f"{origin}: {mistake}") from None


def without_blanks(value: Any) -> Any:
    """Drop the keys whose values are empty, so that they take their defaults."""
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if item not in (None, "")}
    # Renaming a prefix to "" is how it is stripped.
    return {key: item if key == "rename" else without_blanks(item) for key, item in kept.items()}


def validate_own_keys(schema: type[Schema], values: dict[str, Any]) -> Schema:
    """Validate the keys that the schema has, and ignore the others."""
    return validate(schema, {key: values[key] for key in schema.model_fields if key in values})


def validate(schema: type[Schema], values: dict[str, Any], prefix: Sequence[str] = ()) -> Schema:
    """Validate the values. `prefix` is their section in the file, for the error message."""
    try:
        return schema.model_validate(values)
    except ValidationError as failure:
        error = failure.errors()[0]
    place = [part for part in error["loc"] if isinstance(part, str)]
    key = ".".join([*prefix, *place])
    cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if error["type"] == "extra_forbidden":
        known = _keys_at(schema, place[:-1])
        raise BadSetting(f"{key} is not a setting. {choices(place[-1], known)}")
    if error["type"] in ("model_type", "dict_type"):
        cause = "it should hold 'key: value' pairs"
    if error["type"] == "missing":
        cause = "it has no default, so give it a value"
    if isinstance(error["input"], dict):
        raise BadSetting(f"{key}: {cause}.")
    raise BadSetting(f"{key} is {error['input']!r}, but {cause}.")


def _keys_at(schema: type[BaseModel], place: Sequence[str]) -> list[str]:
    for name in place:
        if name in schema.model_fields:
            inner: Any = schema.model_fields[name].annotation
            while typing.get_args(inner):
                inner = typing.get_args(inner)[-1]
            schema = inner
    return [name for name, field in schema.model_fields.items() if not field.exclude_if]


def retired_keys(params: dict[str, Any]) -> list[list[str]]:
    """List the path of each retired setting that the params still hold."""
    tasks = params["tasks"] if isinstance(params.get("tasks"), dict) else {}
    key_paths = []
    for pattern, retired in _RETIRED.items():
        for task in tasks if "*" in pattern else [""]:
            path = [task if part == "*" else part for part in pattern.split(".")]
            section: Any = params
            for part in path[:-1]:
                section = section.get(part) if isinstance(section, dict) else None
            is_written = isinstance(section, dict) and path[-1] in section
            if is_written and retired in (_ANY, section[path[-1]]):
                key_paths.append(path)
    return key_paths
