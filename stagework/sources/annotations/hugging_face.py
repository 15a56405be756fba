"""Read what Hugging Face's Parquet files declare: the classes' names, and files inside them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_SOUND = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3|\xff[\xf2\xf3\xfa\xfb\xe3]", re.DOTALL)


def class_names(schema: Any) -> dict[str, list[str]]:
    """Find the names of each column of classes, or of lists of classes."""
    names = {}
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        for column, feature in json.loads(schema.metadata[b"huggingface"])["info"][
            "features"
        ].items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if inner.get("_type") == "ClassLabel" and inner.get("names"):
                names[column] = inner["names"]
    return names


def named(value: Any, names: list[str]) -> Any:
    """Replace a class's number by its name. -1 means that there is no label."""
    if isinstance(value, list):
        return [named(item, names) for item in value]
    if type(value) is not int or value >= len(names):
        return value
    return names[value] if value >= 0 else None


def file_columns(schema: Any) -> list[str]:
    return [
        column.name
        for column in schema
        if {column.type.field(n).name for n in range(column.type.num_fields)} == {"bytes", "path"}
    ]


def embedded_name(table: str, column: str, line: int, content: bytes) -> str:
    """Name a file inside a table as if the table were a folder. Its ending tells only its kind."""
    ending = "wav" if _SOUND.match(content) else "png"
    return f"{table}/{column.replace('/', '_')}-{line}.{ending}"


def embedded_files(table: Any, name: str) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each file in an opened Parquet file."""
    for column in file_columns(table.schema_arrow):
        blocks = table.iter_batches(64, columns=[column], use_threads=False)
        for line, row in enumerate((row for block in blocks for row in block.to_pylist()), 1):
            if content := (row[column] or {}).get("bytes"):
                yield embedded_name(name, column, line, content), content
