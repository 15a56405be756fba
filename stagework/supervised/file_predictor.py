"""The base of a predictor whose inputs are files, which a table may list."""

from collections.abc import Iterator, Sequence
from itertools import chain

from stagework.core.errors import Unreadable
from stagework.sources.embedded_files import files_inside
from stagework.sources.label_tables import is_label_table
from stagework.sources.labelled import path_column
from stagework.sources.tables.wanted import WantedColumns
from stagework.supervised.new_inputs import Entry, NewInputs
from stagework.supervised.predictor import TargetPredictor


class _FileColumn(WantedColumns):
    def input_places(self, keys: Sequence[str]) -> dict[str, int | None]:
        return {"file": path_column(keys, self.inputs["file"])}


class FilePredictor(TargetPredictor):
    kind: str  # of its input

    @property
    def _channels(self) -> Sequence[str]:
        """The names of the files of one input, if it has several."""
        return ()

    @property
    def fields(self) -> dict[str, str]:
        return dict.fromkeys(self._channels or [self.settings.ingest.path or "file"], self.kind)

    def listed(self, new: NewInputs) -> Iterator[Entry] | None:
        """Yield the cells that name or hold each input's files. Return None without a table."""
        wanted: list[WantedColumns] = [_FileColumn({"file": self.settings.ingest.path}, None, "")]
        if self._channels:
            wanted = [WantedColumns({name: name for name in self._channels}, None, "")]
        places = range(len(self.fields))
        if not new.are_files:
            return new.from_python(wanted, places) if new.is_table else None
        files = new.source.files
        tables = [file for file in files if next(files_inside(file), None)]
        tables = tables or [file for file in files if len(files) == 1 and is_label_table(file)]
        rows = chain.from_iterable(new.from_table(table, wanted, places) for table in tables)
        return rows if tables else None


def check_filled(cell: object) -> None:
    if isinstance(cell, str) and not cell:
        raise Unreadable("no file is given")
