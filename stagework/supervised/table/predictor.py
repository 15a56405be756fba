"""Answer the rows of a table file, a DataFrame or a list of dictionaries."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from stagework.config.data import TableSettings
from stagework.config.params import mistakes_in, validate
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.core.log import say_skipped
from stagework.sources.files import input_source, is_path
from stagework.sources.tables import rows
from stagework.sources.tables.files import table_files
from stagework.sources.tables.read import read_rows
from stagework.sources.tables.rows import NoHeader, as_text
from stagework.supervised.predictor import TargetPredictor
from stagework.supervised.table.columns import RowReader, in_blocks

Entry = tuple[object, Mapping[str, str]]  # a row's id, and its cells by column


class Predictor(TargetPredictor):
    options = ("encoding", "separator")

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        cells = RowReader(self.settings)
        is_file = inputs is None or is_path(inputs)
        entries = _from_files(inputs, cells, options) if is_file else _from_records(inputs, cells)
        for block in in_blocks(_examples(entries, cells)):
            yield {"id": block.pop("id"), **self.network.answers(block, output)}


def _examples(entries: Iterator[Entry], cells: RowReader) -> Iterator[dict[str, Any]]:
    for name, row in entries:
        try:
            yield {"id": name, **cells.values(row)}
        except Unreadable as error:
            say_skipped(str(name), str(error))


def _from_records(records: Any, cells: RowReader) -> Iterator[Entry]:
    if hasattr(records, "to_dict"):
        records = records.astype(object).where(records.notna(), None).to_dict("records")
    for index, record in enumerate(records):
        if missing := [name for name in cells.names if name not in record]:
            raise StageworkError(f"row {index} lacks the columns {listing(map(repr, missing))}.")
        yield index, {name: as_text(record[name]) for name in cells.names}


def _from_files(inputs: Any, cells: RowReader, options: dict[str, Any]) -> Iterator[Entry]:
    source, wanted = input_source(inputs), cells.wanted(None)
    with mistakes_in("the options"):
        asked = validate(TableSettings, options)

    def choose(header: Sequence[str]) -> rows.Columns | None:
        places = wanted.find(header)
        return rows.Columns(list(places.inputs.values()), places.in_header) if places else None

    for file in table_files(source, source.skips):
        layout = rows.Layout(asked.encoding, asked.separator)
        try:
            for sheet, line, row, fault in read_rows(file.path, choose, layout):
                name = f"{file.name}/{sheet}:{line}" if sheet else f"{file.name}:{line}"
                if fault:
                    say_skipped(name.removesuffix(":0"), fault)
                else:
                    yield name, dict(zip(cells.names, row, strict=True))
        except NoHeader as error:
            cause = wanted.explain(error.found).partition(" Name the columns")[0]
            raise StageworkError(f"{file.name}: {cause}") from None
        except Unreadable as error:
            raise StageworkError(f"{file.name}: {error}.") from None
    for name, _, reason in source.skips.entries:
        say_skipped(name, reason)
