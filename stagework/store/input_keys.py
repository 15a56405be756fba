"""Keep several inputs apart in one table, normaliser or lock.

Each input has a key. Its columns and arrays are named `<key>.<name>`, and its JSON is under
`inputs.<key>`. A preset's only input has the empty key, and no prefix or nesting.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from stagework.store.columns import Table

Value = TypeVar("Value")


def prefixed(key: str, values: Mapping[str, Value]) -> dict[str, Value]:
    return {f"{key}.{name}" if key else name: value for name, value in values.items()}


def unprefixed(key: str, values: Mapping[str, Value]) -> dict[str, Value]:
    prefix = f"{key}." if key else ""
    return {name.removeprefix(prefix): values[name] for name in values if name.startswith(prefix)}


def nested(entries: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Join the inputs' JSON into one object. `by_input` undoes it."""
    return entries[""] if "" in entries else {"inputs": dict(entries)}


def by_input(content: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """A custom task's facts may use the name `inputs` for something else."""
    entries = content.get("inputs")
    is_nested = isinstance(entries, dict) and all(isinstance(e, dict) for e in entries.values())
    return content["inputs"] if is_nested else {"": content}


def input_table(table: Table, key: str) -> Table:
    """Return a view of one input's columns and of `example`, with that input's `meta`."""
    if not key:
        return table
    shared = {"example": table["example"]} if "example" in table else {}
    return Table(unprefixed(key, table.columns) | shared, by_input(table.meta).get(key))
