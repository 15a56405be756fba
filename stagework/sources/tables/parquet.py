"""Read rows from a Parquet file. A field within a column is named with a dot."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stagework.core.errors import Unreadable
from stagework.sources.annotations import hugging_face
from stagework.sources.tables.rows import Choose, NoHeader, Row, typed_row

_BLOCK_ROWS = 2000


@contextmanager
def opened_parquet(file: Any) -> Iterator[Any]:
    import pyarrow
    from pyarrow import parquet

    try:
        yield parquet.ParquetFile(file)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None):  # such as a full disk, while its images are unpacked
            raise
        cause = str(error).splitlines()[0][:150]
        raise Unreadable(f"it is a Parquet file that is cut off or damaged ({cause})") from None


def _fields(columns: Any, whole: list[str]) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Yield the path of each field, and whether it is a list. Those in `whole` stay as they are."""
    from pyarrow.types import is_struct

    for column in columns:
        if is_struct(column.type) and column.name not in whole:
            inner = _fields(column.type, [])
            yield from (((column.name, *path), is_list) for path, is_list in inner)
        else:
            yield (column.name,), bool(column.type.num_fields)


def parquet_rows(file: Any, name: str, choose: Choose) -> Iterator[Row]:
    with opened_parquet(file) as table:
        schema = table.schema_arrow
        files, classes = hugging_face.file_columns(schema), hugging_face.class_names(schema)
        fields = list(_fields(schema, files))
        header = [".".join(path) for path, _ in fields]
        if (columns := choose(header)) is None:
            raise NoHeader(header)
        # Lists are of no use to the split, and slow to read.
        places = {place for place, _, _ in columns.others or () if not fields[place][1]}
        places |= {place for place in (*columns.places, *(columns.kept or ())) if place >= 0}
        wanted = list({fields[place][0][0] for place in places})
        blocks = table.iter_batches(_BLOCK_ROWS, columns=wanted, use_threads=False)
        for line, record in enumerate((row for block in blocks for row in block.to_pylist()), 1):
            for column in record.keys() & classes:
                record[column] = hugging_face.named(record[column], classes[column])
            for column in (column for column in files if record.get(column)):
                content = record[column]["bytes"]
                inside = content and hugging_face.embedded_name(name, column, line, content)
                record[column] = inside or record[column]["path"]
            yield typed_row("", line, [_value(record, path) for path, _ in fields], columns)


def _value(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if value else None
    # Some writers mark their texts as bytes.
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
