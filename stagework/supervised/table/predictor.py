"""Answer the rows of a table file, a DataFrame or a list of dictionaries."""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

from stagework.config.data import TableSettings
from stagework.config.params import mistakes_in, validate
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.core.log import say, say_skipped
from stagework.core.names import column_key
from stagework.inputs.category.input import CategoryInput
from stagework.sources.files import input_source, is_path
from stagework.sources.tables import rows
from stagework.sources.tables.files import table_files
from stagework.sources.tables.read import read_rows
from stagework.sources.tables.rows import NoHeader, as_text
from stagework.store.columns import Table
from stagework.store.input_keys import unprefixed
from stagework.supervised.predictor import TargetPredictor
from stagework.supervised.table.columns import CellReader, NamedColumns, in_blocks
from stagework.supervised.table.photos import Photos, without_photos

Entry = tuple[object, Mapping[str, str]]  # a row's id, and its cells by column


class Predictor(TargetPredictor):
    options = ("encoding", "separator")

    def predict(self, inputs: Any, output: Path, **options: Any) -> Iterator[Mapping[str, Any]]:
        cells = CellReader(self.settings, self.network.facts)
        inputs_by_key = self.network.inputs.items()
        categories = {
            key: input for key, input in inputs_by_key if isinstance(input, CategoryInput)
        }
        is_file = inputs is None or is_path(inputs)
        entries = _from_files(inputs, cells, options) if is_file else _from_records(inputs, cells)
        for block in in_blocks(entries, bool(cells.of_kind("image"))):
            usable, columns = cells.read(
                block, itemgetter(1), lambda entry, why: say_skipped(str(entry[0]), why)
            )
            if usable:
                for key, input in categories.items():
                    input.transform(Table(unprefixed(key, columns)))  # which counts new values
                yield {"id": [name for name, _ in usable], **self.network.answers(columns, output)}
        for note in (note for input in categories.values() for note in input.notes()):
            say(f"Warning: {note}")


def _from_records(records: Any, cells: CellReader) -> Iterator[Entry]:
    if hasattr(records, "to_dict"):
        records = records.astype(object).where(records.notna(), None).to_dict("records")
    names: dict[tuple[Any, ...], list[Any]] = {}
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise StageworkError("give a path, a DataFrame, or a list of dictionaries by column.")
        if (keys := tuple(record)) not in names:
            by_key = {column_key(str(key)): key for key in keys}
            names[keys] = [
                name if name in record else by_key.get(column_key(name)) for name in cells.names
            ]
        if missing := [
            name for name, key in zip(cells.names, names[keys], strict=True) if key is None
        ]:
            raise StageworkError(f"row {index} lacks the columns {listing(map(repr, missing))}.")
        yield (
            index,
            {
                name: as_text(record[key])
                for name, key in zip(cells.names, names[keys], strict=True)
            },
        )


def _from_files(inputs: Any, cells: CellReader, options: dict[str, Any]) -> Iterator[Entry]:
    source, wanted = input_source(inputs), NamedColumns(cells.names, None)
    with mistakes_in("the options"):
        asked = validate(TableSettings, options)
    photos = Photos(source, cells.of_kind("image"))

    def choose(header: Sequence[str]) -> rows.Columns | None:
        places = wanted.find(header)
        return rows.Columns(list(places.inputs.values()), places.in_header) if places else None

    for file in table_files(without_photos(source), source.skips):
        layout = rows.Layout(asked.encoding, asked.separator)
        try:
            for sheet, line, row, fault in read_rows(file.path, choose, layout):
                name = f"{file.name}/{sheet}:{line}" if sheet else f"{file.name}:{line}"
                if fault:
                    say_skipped(name.removesuffix(":0"), fault)
                    continue
                try:
                    yield name, photos.located(dict(zip(cells.names, row, strict=True)), file.name)
                except Unreadable as error:
                    say_skipped(name, str(error))
        except NoHeader as error:
            cause = wanted.explain(error.found).partition(" Name the columns")[0]
            raise StageworkError(f"{file.name}: {cause}") from None
        except Unreadable as error:
            raise StageworkError(f"{file.name}: {error}.") from None
    for name, _, reason in source.skips.entries:
        say_skipped(name, reason)
