"""Read a table whose columns are numbers, categories, dates, texts, photos and recordings."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stagework import task
from stagework.core.errors import StageworkError
from stagework.core.files import write_csv
from stagework.core.hashing import stable_hash
from stagework.inputs.category.input import plain_category
from stagework.inputs.input import Columns
from stagework.inputs.text.copies import copy_key
from stagework.sources.files import Source
from stagework.sources.labels.column import LabelColumn
from stagework.sources.labels.tables import TableRow, Tables
from stagework.sources.skips import Skips
from stagework.sources.tables.files import table_files
from stagework.sources.tables.wanted import WantedColumns
from stagework.store.other_cells import FILE_PATH, OTHER_CELLS, unpack
from stagework.store.splits import GIVEN_SPLIT
from stagework.supervised.table.columns import AllColumns, CellReader, NamedColumns, in_blocks
from stagework.supervised.table.data_settings import DataSections
from stagework.supervised.table.kinds import IGNORED
from stagework.supervised.table.named_files import FILE_KINDS, NamedFiles, without_named_files
from stagework.supervised.table.spellings import SPELLING_KEYS
from stagework.supervised.table.survey import KEY, Survey

_OF_THE_COLUMN = {"kind", "column", *SPELLING_KEYS}


class Reader(task.Reader[DataSections]):
    def write_toy(self, folder: Path) -> None:
        rng, count = np.random.default_rng(0), 800
        ages, towns = rng.integers(18, 80, count), rng.choice(["Hove", "Oban", "Wick"], count)
        amounts = rng.lognormal(6, 1, count).round(2)
        risk = (amounts > 500) * 1.0 + (ages < 35) + (towns == "Wick") + rng.normal(0, 0.3, count)
        labels = np.where(risk > 1.5, "yes", "no")
        rows = zip(range(1, count + 1), ages, towns, amounts, labels, strict=True)
        write_csv(folder / "claims.csv", ["id", "age", "town", "amount", "label"], rows)

    def rows(
        self, source: Source, labels: LabelColumn, skips: Skips, wanted: WantedColumns | None = None
    ) -> Iterator[TableRow]:
        """Yield the rows with the wanted columns, or else with all of them."""
        settings = self.settings.ingest
        ignored = [name for name, kind in settings.columns.items() if kind == IGNORED]
        tables = Tables(settings, labels, skips, wanted or AllColumns(settings, ignored))
        return tables.rows(list(table_files(without_named_files(source), skips)))

    def read(self, source: Source, skips: Skips) -> Iterator[Mapping[str, Any]]:
        settings = self.settings.ingest
        labels = LabelColumn(settings, "table", skips, self.model_facts)
        description = self._describe(source, labels, skips)
        self.meta |= description | {"label_kind": labels.kind.name}
        cells = CellReader(self.settings, description)
        wanted = NamedColumns(cells.names, settings.label_columns)
        wanted.categories = cells.of_kind("category", "date")
        # DVC would not see a change to a file outside the data.
        named = NamedFiles(
            source, of_files := cells.of_kind(*FILE_KINDS), may_leave=bool(self.model_facts)
        )
        if of_files and not (named.paths or self.model_facts):
            raise StageworkError(
                f"data: the column '{of_files[0]}' names files, but the data holds none. Give the "
                f"folder that has the table and those files, or ignore the column in {KEY}."
            )
        rows = _labelled(self.rows(source, labels, skips, wanted), labels, skips)

        def skip(entry: tuple[TableRow, str], reason: str) -> None:
            row, label = entry
            skips.bad(row.table, reason, row.line, labels.kind.parts(label), False)

        for block in in_blocks(rows, bool(of_files)):
            usable, columns = cells.read(
                block, lambda entry: named.located(entry[0].inputs, entry[0].table), skip
            )
            if usable:
                if of_files:
                    columns[FILE_PATH] = [row.inputs[of_files[0]] for row, _ in usable]
                yield columns | _about(usable, columns, description["rows_recur"])
        skips.used(*named.used)
        skips.unused_columns.clear()  # the survey has named them, with the reasons
        self.meta |= labels.finish()

    def _describe(self, source: Source, labels: LabelColumn, skips: Skips) -> dict[str, Any]:
        if facts := self.model_facts:
            description = {
                "inputs": {
                    key: {name: entry[name] for name in entry.keys() & _OF_THE_COLUMN}
                    for key, entry in facts["inputs"].items()
                },
                "rows_recur": facts["rows_recur"],
            }
            names = CellReader(self.settings, description).names
            wanted = NamedColumns(names, self.settings.ingest.label_columns)
            labels.survey(
                (row.table, row.label) for row in self.rows(source, labels, Skips(), wanted)
            )
            return description
        survey = Survey(self.settings)
        labels.survey(survey.watch(self.rows(source, labels, Skips())))
        if not survey.count:
            raise StageworkError("data: there is no table with rows here.")
        return survey.describe(labels, skips.notes)


def _labelled(
    rows: Iterator[TableRow], labels: LabelColumn, skips: Skips
) -> Iterator[tuple[TableRow, str]]:
    def cells(row: TableRow) -> Iterator[str]:
        yield from row.inputs.values()
        yield from (cell for _, cell in unpack(row.others))

    for row in rows:
        if (label := labels.read(row.table, row.label, row.line)) is None:
            continue
        if labels.kind.is_total(row.table, cells(row), label):
            skips.left_out(row.table, "it is the total of the rows above", row.line)
        else:
            yield row, label


def _about(rows: Sequence[tuple[TableRow, str]], inputs: Columns, rows_recur: bool) -> Columns:
    """Return the columns that say where each example is from, and which are copies."""
    ids = [f"{row.table}:{row.line}" for row, _ in rows]
    numbers = [column for name, column in inputs.items() if name.endswith(".value")]
    numbers = [column for column in numbers if isinstance(column, np.ndarray)]
    parts: list[Any] = [map(np.ndarray.tobytes, np.stack(numbers, 1))] if numbers else []
    for name, column in inputs.items():
        if name.endswith((".text", ".value")) and isinstance(column, list):
            parts.append(map(copy_key if name.endswith(".text") else plain_category, column))
        elif name.endswith((".pixels", ".samples")):
            parts.append(map(np.ndarray.tobytes, column))
    fingerprints = list(map(stable_hash, *parts, *([ids] if rows_recur else [])))
    labels = [label for _, label in rows]
    return {
        "file": [row.table for row, _ in rows],
        "id": ids,
        "fingerprint": fingerprints,
        "label": labels,
        "stratum": labels,
        GIVEN_SPLIT: np.array([row.split for row, _ in rows], np.int8),
        OTHER_CELLS: [row.others for row, _ in rows],
    }
