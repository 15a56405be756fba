"""Read what a model is asked about: tables in files or in Python, and the files that they name."""

import base64
import os
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from stagework.config.data import TableSettings
from stagework.config.params import mistakes_in, validate
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.core.log import say, say_skipped
from stagework.core.names import column_key
from stagework.sources.embedded_files import files_inside
from stagework.sources.files import Source, SourceFile, input_source, is_path, open_source
from stagework.sources.matching import FileFinder
from stagework.sources.tables.column_names import is_id_name
from stagework.sources.tables.numbers import is_missing
from stagework.sources.tables.read import read_rows
from stagework.sources.tables.rows import ABSENT, Columns, Layout, NoHeader, is_blank, typed_row
from stagework.sources.tables.wanted import WantedColumns, place_of


class Entry(NamedTuple):
    """One input, which gets one row of the answers."""

    id: object
    value: Any = None
    error: str = ""  # why it has no answer
    kept: Sequence[Any] = ()  # its cells in `NewInputs.kept`
    path: Path | None = None  # of the file that it was read from


class Uploads(list[dict[str, Any]]):
    """Records from the network. A file's cell holds its content, and is never taken for a path."""


class NewInputs(ExitStack):
    def __init__(self, given: Any, options: dict[str, Any], keep: Sequence[str] = ()) -> None:
        """`keep` names the columns that come along, besides any ids."""
        super().__init__()
        self.given, self.options, self.keep = given, options, keep
        self.are_files = given is None or is_path(given)
        self.are_uploads = isinstance(given, Uploads)
        self.kept: list[str] | None = None  # known once a table's header has been found
        self._numbers, self._said = count(), set[str]()
        self._inside: dict[str, Path] = {}  # the images of a Parquet file
        self._finders: dict[Path, tuple[dict[str, Path], FileFinder]] = {}

    @cached_property
    def source(self) -> Source:
        return self.enter_context(closing(input_source(self.given)))

    def lasting_path(self, path: Path | None) -> str:
        """Return the path, or nothing for a file that was unpacked only for this run."""
        folders = [self._scratch, *(Path(folder.name) for folder in self.source.unpacked)]
        return str(path) if path and not any(map(path.is_relative_to, folders)) else ""

    @cached_property
    def _scratch(self) -> Path:
        return Path(self.enter_context(TemporaryDirectory()))

    def new_path(self, ending: str = "") -> Path:
        return self._scratch / f"{next(self._numbers)}{ending}"

    @cached_property
    def items(self) -> Sequence[Any]:
        """What Python gave, as a list. It is empty for a DataFrame or a dictionary."""
        if hasattr(self.given, "itertuples") or isinstance(self.given, Mapping):
            return []
        if isinstance(self.given, bytes) or not isinstance(self.given, Iterable):
            return [self.given]
        return self.given if isinstance(self.given, list) else list(self.given)

    @property
    def is_table(self) -> bool:
        """Whether Python gave named columns."""
        return not self.items or any(isinstance(item, Mapping) for item in self.items)

    def file(self, cell: Any, ending: str = "") -> Path:
        """Return the file that a cell from Python names, or a new one with the content it holds."""
        if self.are_uploads and not isinstance(cell, bytes):
            try:
                cell = base64.b64decode("".join(cell.split()), validate=True)
            except (AttributeError, ValueError):
                raise StageworkError(
                    "a file must be sent as its content in base64. The server reads no path or "
                    "address."
                ) from None
        if isinstance(cell, bytes):
            is_packed = ending and cell.startswith(b"\x1f\x8b")
            (path := self.new_path(ending + ".gz" * bool(is_packed))).write_bytes(cell)
        elif not is_path(cell):
            raise Unreadable("it is not a file")
        elif not os.path.isfile(path := Path(os.path.expanduser(cell))):
            raise Unreadable("there is no such file")
        return path

    def from_python(
        self, wanted: Sequence[WantedColumns], files: Collection[int] = ()
    ) -> Iterator[Entry]:
        """Yield the wanted cells as texts, except those at the places in `files`."""
        header, rows = self._grid()
        if not header and not self.items:
            self.kept = list(self.keep)
            return
        is_numbered = all(str(name).startswith("#") for name in wanted[-1].inputs.values())
        if is_numbered and all(type(name) is int for name in header):  # read with header=None
            header = [f"#{number}" for number in range(1, len(header) + 1)]
        names = list(map(str, header))
        if not (columns := self._choose(wanted, names, by_name=True)):
            raise StageworkError(self._why_not(wanted, names))
        places = [ABSENT if n in files else place for n, place in enumerate(columns.places)]
        texts = columns._replace(places=places)
        for index, cells in enumerate(rows):
            _, _, values, fault, kept = typed_row("", 1, cells, texts)
            for number in () if fault else files:
                cell = cells[columns.places[number]]
                is_empty = is_missing(cell) if isinstance(cell, str) else is_blank(cell)
                values[number] = "" if is_empty else cell
            yield Entry(index, values, fault or "", kept)

    def _grid(self) -> tuple[list[Any], Iterable[Sequence[Any]]]:
        given = self.given
        if hasattr(given, "itertuples"):
            return list(given.columns), given.itertuples(index=False, name=None)
        if not isinstance(given, Mapping):
            records = [item if isinstance(item, Mapping) else {} for item in self.items]
            keys = list(dict.fromkeys(chain.from_iterable(records)))
            return keys, ([record.get(key) for key in keys] for record in records)
        if not all(map(_is_column, given.values())):  # one record
            return list(given), [list(given.values())]
        columns = [list(c.values() if isinstance(c, Mapping) else c) for c in given.values()]
        if len(set(map(len, columns))) > 1:
            sizes = (f"'{name}' has {len(c):,}" for name, c in zip(given, columns, strict=True))
            raise StageworkError(f"the columns differ in length: {listing(sizes)}.")
        return list(given), zip(*columns, strict=True)

    def from_table(
        self, file: SourceFile, wanted: Sequence[WantedColumns], files: Collection[int] = ()
    ) -> Iterator[Entry]:
        """Yield the wanted cells. Those at the places in `files` become paths."""
        with mistakes_in("the options"):
            named = self.options.keys() & {"encoding", "separator"}
            asked = validate(TableSettings, {name: self.options[name] for name in named})
        layout = Layout(asked.encoding, asked.separator)
        for name, content in files_inside(file) if files else ():
            self._inside[posixpath.relpath(name, posixpath.dirname(file.name) or ".")] = (
                path := self.new_path()
            )
            path.write_bytes(content)
        try:
            for row in read_rows(file.path, lambda header: self._choose(wanted, header), layout):
                table, cells = f"{file.name}/{row.sheet}".removesuffix("/"), list[Any](row.cells)
                if not row.line:
                    say_skipped(table, row.fault or "")
                    continue
                fault = row.fault or ""
                try:
                    for place in () if fault else files:
                        cells[place] = self._named_file(cells[place], file)
                except Unreadable as error:
                    fault = str(error)
                yield Entry(f"{table}:{row.line}", cells, fault, row.kept)
        except NoHeader as error:
            raise StageworkError(f"{file.name}: {self._why_not(wanted, error.found)}") from None
        except Unreadable as error:
            cause = str(error).replace("the task's ingest.", "the option ")
            raise StageworkError(f"{file.name}: {cause}.") from None
        if layout.encoding and not layout.encoding.startswith("utf"):
            say(f"{file.name} was read as {layout.encoding} (the option encoding).")

    def _named_file(self, cell: str, table: SourceFile) -> Path | str:
        if is_missing(cell):
            return ""
        if cell in self._inside:
            return self._inside[cell]
        if os.path.isfile(path := (folder := table.path.parent) / cell):
            return path
        if folder not in self._finders:  # a partial name is looked for as in training
            is_alone = len(self.source.files) == 1
            files = (open_source(folder, nested=False) if is_alone else self.source).files
            paths = {file.name: file.path for file in files}
            self._finders[folder] = paths, FileFinder(paths)
        paths, finder = self._finders[folder]
        return paths[finder.find(cell, table.name)]

    def _choose(
        self, wanted: Sequence[WantedColumns], header: Sequence[str], by_name: bool = False
    ) -> Columns | None:
        """Find the first of the `wanted` layouts, and the columns that come along."""
        found = ((layout, places) for layout in wanted if (places := layout.find(header)))
        layout, places = next(found, (None, None))
        if not (layout and places) or (by_name and not places.in_header):
            return None
        names = header if places.in_header else [f"#{n}" for n in range(1, len(header) + 1)]
        asked = [_place(name, names) for name in self.keep]
        if ABSENT in asked:
            return None
        inputs = list(places.inputs.values())
        if self.kept is None:
            ids = [n for n, name in enumerate(names) if is_id_name(name) and n not in inputs]
            self.kept = list(dict.fromkeys(names[place] for place in (*ids, *asked)))
        for role, place in places.inputs.items():
            is_known = layout.inputs.get(role) or column_key(names[place]) == column_key(role)
            if not is_known and names[place] not in self._said:
                self._said.add(names[place])
                say(f"The column '{names[place]}' is read as the {role.replace('_', ' ')}.")
        kept = [_place(name, names) for name in self.kept]
        return Columns(inputs, places.in_header, kept=kept, is_verbatim=layout.is_verbatim)

    def _why_not(self, wanted: Sequence[WantedColumns], header: Sequence[str]) -> str:
        lacking = [name for name in self.keep if _place(name, header) == ABSENT]
        if lacking and any(layout.find(header) for layout in wanted):
            return (
                f"there is no column '{lacking[0]}' to keep. Found: {listing(map(repr, header))}."
            )
        cause = wanted[0].explain(header)
        has_advice = wanted[0].keys and not self.are_uploads
        return cause if has_advice else cause.partition(" Name the columns")[0]


def _is_column(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes)


def _place(name: str, header: Sequence[str]) -> int:
    if name in header:
        return header.index(name)
    place = place_of(name, list(map(column_key, header)))
    return ABSENT if place is None else place
