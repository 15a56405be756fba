"""Read a table whose columns are numbers, categories and texts."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.hashing import stable_hash
from stagework.core.names import column_key
from stagework.inputs.text.copies import copy_key
from stagework.sources.files import Source
from stagework.sources.labels.column import LabelCells, LabelColumn
from stagework.sources.labels.tables import Tables
from stagework.sources.skips import Skips
from stagework.sources.tables.files import table_files
from stagework.store.other_cells import OTHER_CELLS
from stagework.store.splits import GIVEN_SPLIT
from stagework.supervised.table.columns import RowReader, in_blocks
from stagework.supervised.table.data_settings import DataSections


class Reader(task.Reader[DataSections]):
    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        settings, cells = self.settings.ingest, RowReader(self.settings)
        for name in set(map(column_key, settings.label_columns)) & set(
            map(column_key, cells.names)
        ):
            raise StageworkError(
                f"tasks.table.ingest.columns lists the label, '{name}', as an input. Remove it."
            )
        labels = LabelColumn(settings, "table", skips, self.model_facts)
        labels.survey(self.label_cells(source, labels))
        self.meta |= cells.description | {"label_kind": labels.kind.name}
        tables = self._tables(labels, skips)
        for block in in_blocks(_examples(source, tables, cells)):
            yield block | {GIVEN_SPLIT: np.array(block[GIVEN_SPLIT], np.int8)}
        self.meta |= labels.finish()

    def label_cells(self, source: Source, labels: LabelColumn) -> Iterator[LabelCells]:
        """Yield the labels as they are saved, for a first look at the whole column."""
        tables = self._tables(labels, Skips())
        for row in tables.rows(list(table_files(source, tables.skips))):
            yield row.table, row.label

    def _tables(self, labels: LabelColumn, skips: Skips) -> Tables:
        wanted = RowReader(self.settings).wanted(self.settings.ingest.label_columns)
        return Tables(self.settings.ingest, labels, skips, wanted)


def _examples(source: Source, tables: Tables, cells: RowReader) -> Iterator[dict[str, Any]]:
    for row in tables.rows(list(table_files(source, tables.skips))):
        if (label := tables.labels.read(row.table, row.label, row.line)) is None:
            continue
        try:
            values = cells.values(row.inputs)
        except Unreadable as error:
            tables.skips.bad(
                row.table, str(error), row.line, tables.labels.kind.parts(label), False
            )
            continue
        fingerprint = stable_hash(*(copy_key(str(value)) for value in values.values()))
        yield values | {
            "file": row.table,
            "id": f"{row.table}:{row.line}",
            "group": f"{fingerprint:x}",
            OTHER_CELLS: row.others,
            "fingerprint": fingerprint,
            "label": label,
            "stratum": label,
            GIVEN_SPLIT: row.split,
        }
