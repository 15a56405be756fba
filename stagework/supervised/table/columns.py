"""Turn the cells of a table's row into the values of its inputs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from stagework.core.errors import StageworkError, Unreadable
from stagework.inputs.input import Columns, InputSet
from stagework.sources.tables.wanted import WantedColumns
from stagework.store.input_keys import by_input, nested, prefixed
from stagework.supervised.table.data_settings import DataSections


def describe_inputs(settings: DataSections) -> dict[str, dict[str, Any]]:
    """Return each input's kind and column by its key, which can name a file or a tensor."""
    used = {name: kind for name, kind in settings.ingest.columns.items() if kind != "ignore"}
    if not used:
        raise StageworkError(
            "tasks.table.ingest.columns is empty. List the columns to learn from, such as "
            "{age: number, town: category, notes: text}."
        )
    return {
        f"{number}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}": {"kind": kind, "column": name}
        for number, (name, kind) in enumerate(used.items(), 1)
    }


class RowReader:
    def __init__(self, settings: DataSections) -> None:
        self.description = nested(describe_inputs(settings))
        self._inputs = InputSet.create(settings, self.description)
        self._keys = {entry["column"]: key for key, entry in by_input(self.description).items()}
        self.names = list(self._keys)
        self._categories = [
            name for name in self.names if settings.ingest.columns[name] == "category"
        ]

    def wanted(self, label: Sequence[str] | None) -> WantedColumns:
        keys = "tasks.table.ingest.columns and .label"
        wanted = WantedColumns({name: name for name in self.names}, label, keys)
        wanted.says_roles = False  # which would only repeat the settings
        wanted.categories = self._categories
        return wanted

    def values(self, cells: Mapping[str, str]) -> dict[str, Any]:
        """Parse a row's cells, given by column. Raise `Unreadable` for a bad one."""
        values: dict[str, Any] = {}
        for name, key in self._keys.items():
            try:
                values |= prefixed(key, self._inputs[key].read(cells[name]))
            except Unreadable as error:
                raise Unreadable(f"in the column '{name}', {error}") from None
        return values


def in_blocks(rows: Iterator[dict[str, Any]], size: int = 2000) -> Iterator[Columns]:
    while block := list(islice(rows, size)):
        yield {name: [row[name] for row in block] for name in block[0]}
