"""Tables in Parquet."""

from collections.abc import Iterator
from typing import Any

from stagework.core.errors import Unreadable
from stagework.io.tables.rows import Choose, NoHeader, Row, typed_row

_BLOCK_ROWS = 2000


def parquet_rows(file: Any, choose: Choose) -> Iterator[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        table = parquet.ParquetFile(file)
        header = table.schema_arrow.names
        if (columns := choose(header)) is None:
            raise NoHeader(header)
        names = [header[place] if place >= 0 else None for place in columns.places]
        wanted = list(dict.fromkeys(name for name in names if name is not None))
        blocks = table.iter_batches(_BLOCK_ROWS, columns=wanted, use_threads=False)
        for line, record in enumerate((row for block in blocks for row in block.to_pylist()), 1):
            values = map(record.get, names)  # some writers mark their texts as bytes
            cells = [value.decode() if isinstance(value, bytes) else value for value in values]
            yield typed_row("", line, cells, columns.list_at)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).splitlines()[0][:150]
        raise Unreadable(f"it is a Parquet file that is cut off or damaged ({cause})") from None
