"""Flatten a JSON record into rows: a tool's nested export, or any fields within fields."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from stagework.sources.annotations.tools import LABEL_STUDIO_COLUMNS, SEVERAL
from stagework.sources.tables.wanted import has_label_name

Record = dict[str, Any]
_ANSWERS = ("choices", "rating", "number")  # Label Studio's kinds that are about a whole example
_DEEPEST = 8


def flat_records(record: Record) -> list[Record]:
    """Return the record's rows. Only a Label Studio task has several, one for each annotation."""
    if {dict, list}.isdisjoint(map(type, record.values())):
        return [record]
    if isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list):
        return list(_label_studio_rows(record))
    if "_input_hash" in record and isinstance(record.get("accept"), list):  # Prodigy's choices
        is_multiple = dict(_fields(record)).get("config.choiceStyle") == "multiple"
        record = record | {"label": record["accept"]} | ({SEVERAL: True} if is_multiple else {})
    if isinstance(cats := record.get("cats"), dict):  # spaCy's
        with suppress(TypeError, ValueError):
            record = record | {"cats": [name for name in cats if float(cats[name]) >= 0.5]}
    return [dict(_fields(record))]


def _fields(record: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict) and list(value) == ["choices"]:
            yield prefix + key, value["choices"]
        elif isinstance(value, dict) and value and prefix.count(".") < _DEEPEST:
            yield from _fields(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _label_studio_rows(task: Record) -> Iterator[Record]:
    """Lay a task out as Label Studio's CSV does."""
    # A label that was imported with the data must not be taken for the annotators'.
    taken = ("id", *LABEL_STUDIO_COLUMNS)
    row = {"id": task.get("id"), "annotation_id": None, "annotator": None} | {
        f"data.{key}" if key in taken or has_label_name([key]) else key: value
        for key, value in _fields(task["data"])
    }
    annotations = (entry for entry in task["annotations"] if isinstance(entry, dict))
    if not (done := [entry for entry in annotations if not entry.get("was_cancelled")]):
        yield row
    for number, annotation in enumerate(done, 1):
        person = annotation.get("completed_by")
        yield row | {
            "annotation_id": annotation.get("id", number),
            "annotator": person.get("id") if isinstance(person, dict) else person,
            **dict(_answers(annotation.get("result"))),
        }


def _answers(results: Any) -> Iterator[tuple[str, Any]]:
    for result in results if isinstance(results, list) else ():
        match result:
            case {"from_name": str(question), "value": dict(value)} if len(value) == 1:
                yield from ((question, value[kind]) for kind in _ANSWERS if kind in value)


def plain_answer(cell: str) -> str | list[str]:
    """Unwrap a cell in which Label Studio has several choices, a rating or a number."""
    if cell.startswith(('{"choices"', '[{"rating"', '[{"number"')):
        with suppress(ValueError):
            match json.loads(cell, parse_int=str, parse_float=str):
                case {"choices": list(names)}:
                    return list(map(str, names))
                case [{"rating": str(number)} | {"number": str(number)}]:
                    return number
    return cell
