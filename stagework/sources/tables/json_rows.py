"""Read rows from JSON Lines, and from the shapes of JSON that pandas and data sets use."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from stagework.core.errors import Unreadable
from stagework.sources.annotations.records import flat_records
from stagework.sources.annotations.tools import tool_of
from stagework.sources.tables.rows import (
    Choose,
    Exact,
    NoHeader,
    Row,
    Whole,
    grid_rows,
    likeliest,
    of_several,
    typed_row,
)

# Numbers stay as they were written, as they would in a CSV file. `json.loads` with these options
# would build a decoder for every line.
_DECODER = json.JSONDecoder(parse_float=Exact, parse_int=Whole, strict=False)
_RECORDS_FOR_KEYS = 1000


def is_json(head: list[tuple[int, str]]) -> bool:
    return bool(head and re.match(r'\s*(\{\s*("|$)|\[\s*([{\[\]]|$))', head[0][1]))


def _parsed(text: str) -> Any:
    """Return the JSON value, or the error if the text is not valid."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        return error


def json_rows(
    head: list[tuple[int, str]], rest: Iterator[tuple[int, str]], choose: Choose
) -> Iterator[Row]:
    first, *others = (line.strip() for _, line in head if line.strip())
    lines = chain(head, rest)
    if others and not first.startswith("[") and first != "{":
        records = ((number, _parsed(line)) for number, line in lines if line.strip())
        yield from _records(records, choose, "")
        return
    document = _parsed("\n".join(line for _, line in lines))
    if isinstance(document, Exception):
        raise Unreadable(f"it is not valid JSON: {document}")
    yield from of_several(_document(document, choose))


def _document(document: Any, choose: Choose, sheet: str = "") -> Iterator[Iterator[Row]]:
    if isinstance(document, list):
        if document and isinstance(document[0], list):
            yield grid_rows(
                (row if isinstance(row, list) else [row] for row in document), choose, sheet
            )
        else:
            yield _records(enumerate(document, 1), choose, sheet)
    elif isinstance(document, dict):
        values = list(document.values())
        if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
            yield from _document([document["columns"], *document["data"]], choose, sheet)
        elif choose(list(document)) is None:
            has_lists = any(isinstance(value, list) for value in values)
            for name, value in document.items() if has_lists else ():
                yield from _document(value, choose, f"{sheet}/{name}".lstrip("/"))
            if has_lists and sheet:
                return
            yield _records(
                enumerate(values if all(isinstance(v, dict) for v in values) else [document], 1),
                choose,
                sheet,
            )
        elif all(isinstance(value, list | dict) for value in values):  # column by column
            columns = [
                value if isinstance(value, dict) else dict(enumerate(value)) for value in values
            ]
            keys = dict.fromkeys(key for column in columns for key in column)
            yield grid_rows(
                [list(document), *([column.get(key) for column in columns] for key in keys)],
                choose,
                sheet,
            )
        else:
            yield _records([(1, document)], choose, sheet)


def _records(records: Iterable[tuple[int, Any]], choose: Choose, sheet: str) -> Iterator[Row]:
    """Make rows of JSON objects, whose keys may differ from one to the next.

    Many writers leave out the keys of blank values, so a record needs only its label's key.
    """
    columns_of = lru_cache(256)(choose)
    records = (
        (line, row)
        for line, record in records
        for row in (flat_records(record) if isinstance(record, dict) else [record])
    )
    head = list(islice(records, _RECORDS_FOR_KEYS))
    # A tool's export may start with any number of records that have no label's key.
    is_export = any(isinstance(record, dict) and tool_of(record) for _, record in head[:1])
    head += records if is_export else ()
    blanks = {key: None for _, record in head if isinstance(record, dict) for key in record}
    usual = columns_of(tuple(blanks))
    label = None
    if usual and usual.label_at is not None:
        label = list(blanks)[usual.places[usual.label_at]]
    waiting: list[Row] = []  # faults count only once the columns have been found
    keys: Sequence[str] = ()
    has_columns = False
    last_line = None
    for line, record in chain(head, records):
        if line == last_line and usual and usual.kept is not None:
            continue  # a prediction is for the task, and not for each of its annotations
        last_line = line
        is_sparse = usual and isinstance(record, dict) and record and not columns_of(tuple(record))
        if (is_export and isinstance(record, dict)) or (
            is_sparse and (not label or label in record)
        ):
            record = blanks | record
        if isinstance(record, dict) and (columns := columns_of(tuple(record))):
            waiting.append(typed_row(sheet, line, list(record.values()), columns))
            has_columns = True
        elif not isinstance(record, dict):
            waiting.append(Row(sheet, line, [], "the line is not a valid JSON object"))
        elif record or (usual and usual.kept is not None):
            keys = likeliest([keys, list(record)])
            waiting.append(Row(sheet, line, [], "the record lacks one of the columns"))
        if has_columns:
            yield from waiting
            waiting.clear()
    if not has_columns:
        raise NoHeader(keys, sheet)
