"""Read the settings that are stored with a model or with its results.

They may come from another release, whose training keys differ. Only the keys that inference needs
must be valid. Any other key is used if it is valid, and takes its default if it is not.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic import ValidationError

from stagework.config import registry
from stagework.config.custom_settings import declared_in
from stagework.config.data import DataParams
from stagework.config.params import mistakes_in, validate, without_blanks
from stagework.config.section import Section
from stagework.config.settings import TaskSettings, flattened

_LENIENT_SECTIONS = ("ingest", "normalise", "train", "evaluate")


def as_asked(holder: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten the settings of a card or of test results, as the user wrote them.

    A value that validation chose becomes `auto`, since another seed may choose differently.
    """
    chosen = holder.get("chosen_on_validation", [])
    return flattened(holder["settings"]) | dict.fromkeys(chosen, "auto")


def stored_sections(stored: dict[str, Any], origin: object) -> TaskSettings:
    """Parse stored settings, which have the layout of `params.yaml` and are already migrated."""
    with mistakes_in(origin):
        task = str(stored.get("task"))
        DataParams(task=task).check_task_names()
        schema: type[TaskSettings] = registry.task_part(task, "Settings")
        written = without_blanks(stored.get("tasks", {}).get(task, {}))
        given = {name: written.get(name, {}) for name in schema.model_fields}
        for name in _LENIENT_SECTIONS:
            section: Any = schema.model_fields[name].annotation
            if isinstance(section, type) and issubclass(section, Section):
                given[name] = _usable(section, given[name])
        return validate(schema, given, ("tasks", task))


def with_stored_custom(
    sections: TaskSettings, stored: dict[str, Any], files: Iterable[Path], origin: object
) -> TaskSettings:
    """Add the stored `custom` settings. Only `files` are run, so the others' stay plain values."""
    written = stored.get("custom", {})
    by_file: dict[str, Any] = {name: SimpleNamespace(**values) for name, values in written.items()}
    for path in files:
        if schema := declared_in(path):
            with mistakes_in(origin):
                values = _usable(schema, written.get(path.stem, {}))
                by_file[path.stem] = validate(schema, values, ("custom", path.stem))
    return sections.with_custom(by_file)


def _usable(schema: type[Section], values: dict[str, Any]) -> dict[str, Any]:
    """Keep the keys that inference needs, and as many of the others as are valid."""
    if _is_valid(schema, values):
        return values
    required = [key for key, field in schema.model_fields.items() if field.is_required()]
    kept = _selected(values, [*schema.needed_for_inference, *required])
    for key, value in values.items():
        if _is_valid(schema, kept | {key: value}):
            kept[key] = value
    return kept


def _is_valid(schema: type[Section], values: dict[str, Any]) -> bool:
    try:
        schema.model_validate(values)
    except ValidationError:
        return False
    return True


def _selected(values: dict[str, Any], dotted_keys: Sequence[str]) -> dict[str, Any]:
    selected = {}
    for key, value in values.items():
        inner = [name.removeprefix(f"{key}.") for name in dotted_keys if name.startswith(f"{key}.")]
        if key in dotted_keys:
            selected[key] = value
        elif inner:
            selected[key] = _selected(value, inner) if isinstance(value, dict) else value
    return selected
