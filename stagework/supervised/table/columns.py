"""Find a table's columns, and turn their cells into the values of the inputs."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from stagework.config.data import TableSettings
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.names import column_key
from stagework.inputs.input import Columns, InputSet
from stagework.sources.annotations.tools import of_examples
from stagework.sources.labels.split_columns import SPLIT_NAMES, optional_column
from stagework.sources.tables.wanted import Places, WantedColumns, place_of, usual_name
from stagework.store.input_keys import by_input, prefixed
from stagework.supervised.table.data_settings import DataSections

Row = TypeVar("Row")
_LABELS = [{"label"}, {"target"}, {"labels", "class", "y"}]  # a table's other names are inputs
_KEYS = "tasks.table.ingest.label and .columns"


class NamedColumns(WantedColumns):
    """Finds each input's column by its exact name, or else regardless of case and punctuation."""

    says_roles = False

    def __init__(
        self, names: Sequence[str], label: Sequence[str] | None, keys: str = _KEYS
    ) -> None:
        super().__init__({name: name for name in names}, label, keys)
        self._header: Sequence[str] = ()

    def input_places(self, keys: Sequence[str]) -> dict[str, int | None]:
        exact = {name: place for place, name in enumerate(self._header)}
        for name in (name for name, count in Counter(self._header).items() if count > 1):
            del exact[name]
        return {name: exact.get(name, place_of(name, keys)) for name in self.inputs}

    def label_places(self, keys: Sequence[str]) -> list[int | None]:
        if self.label is None or self.label:
            return super().label_places(keys)
        return [place_of(usual_name(keys, _LABELS), keys)]

    def find(self, header: Sequence[str]) -> Places | None:
        self._header = header
        return super().find(header)


class AllColumns(NamedColumns):
    """Takes every column of the first table that has the label, except one of splits."""

    def __init__(self, settings: TableSettings, ignored: Sequence[str]) -> None:
        super().__init__([], settings.label_columns)
        self._split = settings.split
        self._ignored = set(map(column_key, ignored))

    def find_in_export(self, header: Sequence[str], asked: Collection[str] = ()) -> Places | None:
        return self.find(of_examples(header, asked))  # any column could be the label

    def find(self, header: Sequence[str]) -> Places | None:
        if not self.inputs and len(header) > 1 and (places := super().find(header)):
            names = header if places.in_header else [f"#{n + 1}" for n in range(len(header))]
            taken = [*places.label, optional_column(names, self._split, SPLIT_NAMES, places.label)]
            wanted = [name for place, name in enumerate(names) if name and place not in taken]
            for name in (name for name in wanted if wanted.count(name) > 1):
                raise Unreadable(f"it has two columns named '{name}'; rename one")
            self.inputs = {name: name for name in wanted if column_key(name) not in self._ignored}
            if wanted and not self.inputs:
                raise Unreadable(f"no column is left to learn from; {_KEYS} take them all")
        return super().find(header) if self.inputs else None


class CellReader:
    def __init__(self, settings: DataSections, description: dict[str, Any]) -> None:
        """`description` is the examples' `meta`, or a normaliser's facts."""
        self._inputs = InputSet.create(settings, description)
        self._entries = by_input(description)
        self.names = [entry["column"] for entry in self._entries.values()]

    def of_kind(self, *kinds: str) -> list[str]:
        return [entry["column"] for entry in self._entries.values() if entry["kind"] in kinds]

    def read(
        self,
        rows: Sequence[Row],
        cells_of: Callable[[Row], Mapping[str, str]],
        skip: Callable[[Row, str], None],
    ) -> tuple[Sequence[Row], Columns]:
        """Parse a block of rows. Return those that could be read, and their inputs' columns."""
        with suppress(Unreadable):
            return rows, self._columns(list(map(cells_of, rows)))
        self._check_spellings(rows, cells_of)
        usable = []
        for row in rows:
            try:
                self._columns([cells_of(row)])
                usable.append(row)
            except Unreadable as error:
                skip(row, str(error))
        return usable, self._columns(list(map(cells_of, usable))) if usable else {}

    def _check_spellings(
        self, rows: Sequence[Row], cells_of: Callable[[Row], Mapping[str, str]]
    ) -> None:
        """Stop if skipping the unreadable cells of a column would leave misread ones."""
        all_cells = []
        for row in rows:
            with suppress(Unreadable):
                all_cells.append(cells_of(row))
        for key, entry in self._entries.items():
            if why := self._inputs[key].other_spelling(
                [c[entry["column"]] for c in all_cells], entry
            ):
                raise StageworkError(f"the column '{entry['column']}' {why}")

    def _columns(self, rows: Sequence[Mapping[str, str]]) -> Columns:
        columns: Columns = {}
        for key, entry in self._entries.items():
            name = entry["column"]
            try:
                columns |= prefixed(key, self._inputs[key].read([row[name] for row in rows], entry))
            except Unreadable as error:
                raise Unreadable(f"in the column '{name}', {error}") from None
        return columns


def block_rows(has_files: bool) -> int:
    return 128 if has_files else 2000


def in_blocks(rows: Iterator[Row], has_files: bool) -> Iterator[list[Row]]:
    while block := list(islice(rows, block_rows(has_files))):
        yield block
