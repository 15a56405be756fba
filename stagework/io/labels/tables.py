"""Reading a source's labelled tables, with every table and row accounted for.

All readers of tables go through here, so none can lose a row or keep an inference to itself.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from stagework.config.data import TableSettings
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.io.labels.column import LabelColumn, NoLabels
from stagework.io.sources.files import SourceFile
from stagework.io.sources.parallel import read_ahead
from stagework.io.sources.skips import Skips
from stagework.io.sources.split_names import names_a_split, split_word
from stagework.io.tables.read import SPLIT_ENDINGS, read_rows
from stagework.io.tables.rows import ABSENT, Choose, Columns, Layout, NoHeader, column_key
from stagework.store.splits import NOT_GIVEN, TEST

_LARGE_BYTES = 1 << 20  # worth a second process
_ROWS_THAT_TELL = 1000
_SUBMISSION = re.compile(r"(?i)(sample|example)[\W_]*(submission|solution)|(^|/)submission\.")
_SPLIT_NAMES = ("split", "subset", "partition")
_ROW_NUMBERS = {"", "id", "idx", "index", "unnamed0"}


class TableRow(NamedTuple):
    table: str
    line: int
    cells: list[str]  # the input's, the label's, and any more that `choose` took
    group: str
    split: int


class _Unclear(NamedTuple):
    """A table or a sheet without the wanted columns."""

    name: str
    header: Sequence[str]
    may_be_notes: bool

    @property
    def split(self) -> int | None:
        """The notes in `train.xlsx` or in `train/` are no training data."""
        parts = self.name.split("/")[::-1][: 1 if self.may_be_notes else None]
        return next((own for own in map(split_word, parts) if own is not None), None)


@dataclass
class Tables:
    settings: TableSettings
    labels: LabelColumn
    skips: Skips
    choose: Choose
    explain: Callable[[Sequence[str]], str]  # why a header will not do
    input_key: str  # the setting that names the first column
    group_names: Sequence[str]  # recognised, in the order of their rank
    needs_all: bool  # whether a table without the columns is more likely lost data than notes
    group_column: str = ""  # once it has been found
    _headers: set[str] = field(default_factory=set)  # the keys of the usable tables' columns
    _chosen: str = ""
    _splits: dict[str, int] = field(default_factory=lambda: {"": NOT_GIVEN})  # by their cells

    def rows(self, files: Sequence[SourceFile]) -> Iterator[TableRow]:
        """The caller makes an example of each row, or lists it with its line."""
        unclear: list[_Unclear] = []
        seen: dict[str, str] = {}
        for file in files:
            stem = file.name if file.ending in SPLIT_ENDINGS else file.stem
            if _SUBMISSION.search(file.name) and len(files) > 1:
                self.skips.left_out(file.name, "it is a sample submission, with made-up labels")
            elif stem in seen:  # sets such as SNLI ship the same rows in two formats
                self.skips.left_out(file.name, f"taken for another copy of {seen[stem]}")
                self.skips.notes.warn(
                    f"not read beside {seen[stem]}. If it differs, rename it.", file.name
                )
            else:
                try:
                    yield from self._file_rows(file, unclear)
                    seen[stem] = file.name
                except NoHeader as error:
                    may_be_notes = file.ending in (".txt", ".json")
                    unclear.append(_Unclear(file.name, error.found, may_be_notes))
                except Unreadable as error:
                    raise StageworkError(f"{file.name}: {error}.") from None
        # A table that is plainly meant as data has the most telling message.
        for table in sorted(unclear, key=lambda own: (own.may_be_notes, own.split == TEST)):
            self._leave_out(table)
        self._check_splits()

    @property
    def meta(self) -> dict[str, str]:
        """What `split` says about the groups."""
        source = f"the column '{self.group_column}' ({self.labels.key}.group)"
        return {"groups_from": source} if self.group_column else {}

    def _file_rows(self, file: SourceFile, unclear: list[_Unclear]) -> Iterator[TableRow]:
        layout = Layout(self.settings.encoding, self.settings.separator)
        skips, count, sample, first_labels = self.skips, 0, "", []
        for sheet, line, cells, fault in _read(file, self._choose, layout):
            name = f"{file.name}/{sheet}" if sheet else file.name
            if not line:  # a whole sheet
                if cells:
                    unclear.append(_Unclear(name, cells, True))
                else:
                    skips.left_out(name, fault)
                continue
            count += 1
            if fault:
                skips.bad(name, fault, line)
                continue
            if not sample and not (cells[0].isascii() and cells[1].isascii()):
                sample = cells[cells[0].isascii()]
            if count <= _ROWS_THAT_TELL:
                first_labels.append(cells[1])
            split, group = cells.pop(), cells.pop()
            if split not in self._splits:
                code = split_word(split) if names_a_split(split, []) else None
                self._splits[split] = NOT_GIVEN if code is None else code
            yield TableRow(name, line, cells, group, self._splits[split])
        skips.rows_found += count
        if not count:
            skips.left_out(file.name, "it has a header and no rows")
        self._describe(file.name, layout, sample)
        if layout.separator and not layout.header_line and _starts_with_a_name(first_labels):
            skips.notes.warn(
                f"its first row is read as an example, with the label '{first_labels[0][:40]}'. "
                "If it is a header, give the columns by name and not by number.",
                file.name,
            )

    def _check_splits(self) -> None:
        if not (odd := [cell for cell, code in self._splits.items() if cell and code == NOT_GIVEN]):
            return
        key = f"{self.labels.key}.split"
        problem = (
            f"the column of splits holds {listing(map(repr, odd), 5)}, and not train, valid or test"
        )
        if self.settings.split or len(odd) + 1 < len(self._splits):
            raise StageworkError(
                f"data: {problem}. Rename those values, or set {key} to none to ignore the column."
            )
        self.skips.notes.warn(f"{problem.capitalize()}, so it is not used ({key}).")

    def _choose(self, header: Sequence[str]) -> Columns | None:
        """Add the group's and the split's column to those of `choose`, and note them all."""
        if (columns := self.choose(header)) is None:
            return None
        names = [name if columns.in_header else f"#{n}" for n, name in enumerate(header, 1)]
        group = _place(names, self.settings.group, self.group_names, columns.places[1:])
        split = _place(names, self.settings.split, _SPLIT_NAMES, columns.places)
        if group is None or split is None:
            return None
        places = [*columns.places, group, split]
        self.labels.name = names[places[1]]
        self.group_column = names[group] if group != ABSENT else self.group_column
        self._headers.update(map(column_key, names))
        unused = (name for n, name in enumerate(names) if name and n not in places)
        self.skips.unused_columns |= dict.fromkeys(unused)

        end = 1 + self.labels.width
        roles = {
            self.input_key: places[:1],
            "text_pair": places[end:-2],
            "label": places[1:end],
            "group": places[-2:-1],
            "split": places[-1:],
        }
        self._chosen = "; ".join(
            f"{role}: " + listing((repr(names[place][:40]) for place in own), 5)
            for role, own in roles.items()
            if own and own != [ABSENT]
        )
        is_list = isinstance(self.settings.label, list)
        return Columns(places, columns.in_header, None if is_list else 1)

    def _describe(self, name: str, layout: Layout, sample: str) -> None:
        key, parts = self.labels.key, []
        if layout.encoding:
            parts.append(f"encoding: {layout.encoding}")
        if layout.separator:
            parts.append(f"separator: {layout.separator!r}")
        where = f" The header is line {layout.header_line}." if layout.header_line else ""
        where = where or " There is no header." * bool(layout.separator)
        chosen = "; ".join([*parts, self._chosen])
        self.skips.notes.inferred(f"{chosen} (keys of {key}).{where}", name)
        if sample and layout.encoding and not layout.encoding.startswith("utf"):
            start = max(next(n for n, own in enumerate(sample) if not own.isascii()) - 20, 0)
            tell = self.skips.notes.inferred if self.settings.encoding else self.skips.notes.warn
            tell(
                f"read as {layout.encoding}, which gives '{sample[start : start + 60]}'. If that "
                f"is garbled, set {key}.encoding.",
                name,
            )

    def _leave_out(self, table: _Unclear) -> None:
        """List a table without the columns, or stop if losing it would change the data."""
        (name, found, may_be_notes), split = table, table.split
        keys, cause = set(map(column_key, found)) - _ROW_NUMBERS, self.explain(found)
        for key, given in {"group": self.settings.group, "split": self.settings.split}.items():
            if self.choose(found) and _place(found, given, (), ()) is None:
                cause = (
                    f"there is no column '{given}' ({self.labels.key}.{key}). "
                    f"Found: {listing(found)}."
                )
        if self._headers and split == TEST and found and keys <= self._headers:
            self.skips.left_out(name, "it has no labels, so it cannot be tested on")
        elif (
            self._headers
            and split is None
            and (not self.needs_all or (may_be_notes and not keys & self._headers))
        ):
            self.skips.left_out(name, cause)
            if len(found) > 1:
                self.skips.notes.warn("not used, since it lacks the other tables' columns.", name)
        else:
            if table.split == TEST and not self._headers:
                cause += " If it is a test file without labels, give the training file instead."
            raise NoLabels(f"{name}: {cause}", found)


def _starts_with_a_name(labels: list[str]) -> bool:
    """Whether the first is the only one that does not repeat."""
    return len(labels) > 4 and [own for own, n in Counter(labels).items() if n == 1] == labels[:1]


def _place(
    names: Sequence[str], given: str | None, usual: Iterable[str], taken: Sequence[int]
) -> int | None:
    """The place of an optional column: `ABSENT` if there is none, and None if a named one lacks."""
    keys = [column_key(name) for name in names]
    if given is None:
        places = (keys.index(key) for key in usual if key in keys)
        return next((place for place in places if place not in taken), ABSENT)
    if column_key(given) in keys:
        return keys.index(column_key(given))
    return ABSENT if given == "none" else None


def _read(file: SourceFile, choose: Choose, layout: Layout) -> Iterator[Any]:
    rows = read_rows(file.path, choose, layout)
    yield from islice(rows, 1)  # here, so that this process sees the header
    if layout.encoding and file.path.stat().st_size > _LARGE_BYTES:
        yield from read_ahead(map(tuple, rows))  # plain tuples travel faster
    else:
        yield from rows
