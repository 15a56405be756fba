"""Parse `-S key=value`, and write it into the text of a params file."""

import io
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from stagework.config.params import read_yaml
from stagework.core.errors import StageworkError

_NUMBER = re.compile(r"-?((0|[1-9]\d*)(\.\d+)?|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def parse_overrides(given: Iterable[str]) -> dict[str, Any]:
    """Parse values as DVC does: lists, maps and quotes are YAML, and the rest is plain.

    DVC's leading + or ++ may be given, but a missing key is added without it.
    """
    overrides = {}
    for text in given:
        key, equals, value = text.lstrip("+").partition("=")
        if not equals or not all(key.strip().split(".")):
            raise StageworkError(f"-S {text}: write it like -S key=value.")
        try:
            overrides[key.strip()] = _value(value)
        except (YAMLError, ValueError):
            raise StageworkError(
                f"-S {text}: close the brackets or quotes, or put the text in quotes."
            ) from None
    return overrides


def parse_choices(text: str) -> tuple[str, list[Any]]:
    """Parse `key=a,b,c` into the key and its values. A list in brackets is one value."""
    key, _, value = text.partition("=")
    ((name, listed),) = parse_overrides([f"{key}=[{value}]" if "," in value else text]).items()
    return name, list(listed) if "," in value else [listed]


def _value(text: str) -> Any:
    if text.startswith(("[", "{", "'", '"')):
        return round_trip_yaml().load(text)
    if text.lower() in (words := {"true": True, "false": False, "null": None, "": None}):
        return words[text.lower()]
    return round_trip_yaml().load(text) if _NUMBER.fullmatch(text) else text


def as_override(key: str, value: Any) -> str:
    """Format a value for `dvc exp run -S`, in Hydra's grammar."""
    return f"++{key}={_in_hydra(value)}"


def _in_hydra(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_in_hydra(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_in_hydra, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_word = re.fullmatch(r"[A-Za-z]\w*", value, re.ASCII) and isinstance(_value(value), str)
    return value if is_word else '"' + re.sub(r'(\\*)("|$)', _escaped_quote, value) + '"'


def _escaped_quote(match: re.Match[str]) -> str:
    """Escape a quote for Hydra, in whose strings backslashes are escapes only before a quote."""
    return 2 * match[1] + ('\\"' if match[2] else "")


def params_text(path: Path) -> str:
    """Read a params file with its comments, however it was saved."""
    read_yaml(path)  # which names any mistake
    return dump_yaml(round_trip_yaml().load(path.read_bytes()))


def with_overrides(params: str, overrides: Mapping[str, Any]) -> str:
    """Return the params text with the overrides applied, keeping its comments."""
    if not overrides:
        return params
    content = round_trip_yaml().load(params)
    for key, value in overrides.items():
        *sections, last = key.split(".")
        place = content
        for section in sections:
            if place.get(section) in (None, {}):
                place[section] = CommentedMap()
            if not isinstance(place := place[section], dict):
                raise StageworkError(f"-S {key}: {section} is a value, and has no keys of its own.")
        place[last] = value
    return dump_yaml(content)


def overridden(params: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values that a stage would read once the overrides are written."""
    return YAML(typ="safe", pure=True).load(with_overrides(params, overrides))


def round_trip_yaml() -> YAML:
    """Return a YAML reader and writer that keeps comments and quotes."""
    yaml = YAML()
    yaml.indent(sequence=4, offset=2)
    yaml.preserve_quotes = True
    yaml.width = 10_000  # so that no line of the user's is folded
    return yaml


def dump_yaml(content: object, yaml: YAML | None = None) -> str:
    text = io.StringIO()
    (yaml or round_trip_yaml()).dump(content, text)
    return text.getvalue()
