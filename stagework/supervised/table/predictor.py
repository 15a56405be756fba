"""Read new rows of a table, and find the columns that their answers rest on."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError, Unreadable
from stagework.core.log import say_skipped
from stagework.inputs.image.writing import write_image
from stagework.inputs.input import Columns
from stagework.sources.files import is_path
from stagework.sources.tables.files import table_files
from stagework.store.columns import Table
from stagework.store.input_keys import by_input, prefixed
from stagework.supervised.new_inputs import Entry, NewInputs
from stagework.supervised.occlusion import Occlusion
from stagework.supervised.predictor import Examples, TargetPredictor
from stagework.supervised.table.columns import CellReader, NamedColumns, block_rows
from stagework.supervised.table.named_files import FILE_KINDS, without_named_files


class Predictor(TargetPredictor):
    options = ("encoding", "separator")
    explained_in_report = 10

    @cached_property
    def _cells(self) -> CellReader:
        return CellReader(self.settings, self.network.facts)

    @cached_property
    def fields(self) -> dict[str, str]:
        return {entry["column"]: entry["kind"] for entry in by_input(self.network.facts).values()}

    @cached_property
    def _files(self) -> list[int]:
        return [place for place, kind in enumerate(self.fields.values()) if kind in FILE_KINDS]

    def entries(self, new: NewInputs) -> Iterator[Entry]:
        for entry in self._rows(new):
            if not entry.error and all(isinstance(cell, str) and not cell for cell in entry.value):
                yield entry._replace(error="every column that the model reads is empty")
                continue
            try:
                for place in () if entry.error else self._files:
                    entry.value[place] = _file_path(entry.value[place], new)
                yield entry
            except Unreadable as error:
                yield entry._replace(error=f"in the column '{self._cells.names[place]}', {error}")

    def _rows(self, new: NewInputs) -> Iterator[Entry]:
        wanted = [NamedColumns(self._cells.names, None, keys="")]
        if not new.are_files and new.is_table:
            yield from new.from_python(wanted, self._files)
            return
        if not new.are_files and (hasattr(new.given, "keys") or not all(map(is_path, new.items))):
            raise StageworkError(
                "this model finds its columns by name. Give a path, a DataFrame, a list of "
                "dictionaries, or a dictionary of columns."
            )
        for file in table_files(without_named_files(new.source), new.source.skips):
            yield from new.from_table(file, wanted, self._files)
        for name, _, reason in new.source.skips.entries:
            say_skipped(name, reason)

    def share_of_block(self, entry: Entry) -> float:
        return 1 / block_rows(bool(self._files))

    def examples(self, block: list[Entry]) -> Examples:
        def cells_of(place: int) -> dict[str, str]:
            return dict(zip(self._cells.names, block[place].value, strict=True))

        def fail(place: int, reason: str) -> None:
            block[place] = block[place]._replace(error=reason)

        usable = [place for place, entry in enumerate(block) if not entry.error]
        return self._cells.read(usable, cells_of, fail)[1]

    def reasons(self, examples: Table, predictions: Table, files: list[Path]) -> Columns:
        """Compare each answer with its mean over the typical values of one column at a time."""
        occlusion, rows = Occlusion(self.network, examples, predictions), np.arange(len(examples))
        effects = []
        for key, input in self.network.inputs.items():
            values, shares = input.stand_ins()
            changed = Table(values).take(np.tile(np.arange(len(shares)), len(rows)))
            lost = occlusion.effects(rows.repeat(len(shares)), prefixed(key, changed.columns))
            effects.append(lost.reshape(len(rows), -1) @ shares)
        by_row = np.stack(effects, 1)
        return occlusion.columns([dict(zip(self.fields, row, strict=True)) for row in by_row])


def _file_path(cell: Any, new: NewInputs) -> str:
    if isinstance(cell, str) and not cell:
        return ""
    is_file = new.are_uploads or isinstance(cell, bytes) or is_path(cell)
    return str(new.file(cell) if is_file else write_image(cell, new.new_path()))
