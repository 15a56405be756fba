"""Join a second table, such as one of patients or of dates, to the rows that have the labels."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice

from stagework.config.data import TableSettings
from stagework.core.errors import Unreadable
from stagework.core.names import column_key, plain_id
from stagework.sources.files import SourceFile
from stagework.sources.tables.column_names import is_id_name, may_steer_split, person_rank
from stagework.sources.tables.read import read_rows
from stagework.sources.tables.rows import Columns, Layout
from stagework.store.other_cells import pack, unpack

_SAMPLED_ROWS = 200


class SideTable:
    def __init__(self, file: SourceFile, settings: TableSettings) -> None:
        self.file = file
        self.header: Sequence[str] = ()
        self.key = ""  # the column that it is joined on
        self.matches = 0
        self._settings = settings
        self._by_key: dict[str, str] = {}
        with suppress(Unreadable):
            next(read_rows(file.path, self._every_column, self._layout()), None)

    def _layout(self) -> Layout:
        return Layout(self._settings.encoding, self._settings.separator)

    def _every_column(self, header: Sequence[str]) -> Columns | None:
        if sum(map(bool, header)) < 2:
            return None
        self.header = header
        return Columns(list(range(len(header))), blanks_nested=True)

    @property
    def steering(self) -> list[str]:
        """Its columns that the split may use."""
        named = self._settings.steering_keys
        return [name for name in self.header if may_steer_split(name) or column_key(name) in named]

    @cached_property
    def rows(self) -> list[dict[str, str]]:
        return self._first_rows(None)

    @cached_property
    def sample(self) -> list[dict[str, str]]:
        return self._first_rows(_SAMPLED_ROWS)

    def _first_rows(self, count: int | None) -> list[dict[str, str]]:
        with suppress(Unreadable):
            rows = islice(read_rows(self.file.path, self._every_column, self._layout()), count)
            usable = (row.cells for row in rows if row.line and not row.fault)
            return [dict(zip(self.header, cells, strict=False)) for cells in usable]
        return []

    def join_on(self, names: Collection[str]) -> str | None:
        """Index the rows by one of the main table's columns, and return that column's name."""
        theirs = {column_key(name): name for name in names}
        added = [name for name in self.steering if column_key(name) not in theirs]
        shared = (name for name in self.header if name and column_key(name) in theirs)
        # An id is a better key than a column that happens to be unique, and a person a coarser one.
        for key in sorted(
            shared, key=lambda name: (not is_id_name(name), person_rank(name) is not None)
        ):
            cells = {
                (plain_id(row[key]), pack((name, row[name]) for name in added))
                for row in (self.rows if added else ())
                if row[key]
            }
            if cells and len(by_key := dict(cells)) == len(cells):
                self.key, self._by_key = key, by_key
                return theirs[column_key(key)]
        return None

    def cells_for(self, packed: str) -> str:
        """Return this table's cells for a row of the main table, given that row's other cells."""
        keys = (cell for name, cell in unpack(packed) if column_key(name) == column_key(self.key))
        cells = self._by_key.get(plain_id(next(keys, "")), "")
        self.matches += bool(cells)
        return cells
