"""Look at a sample of a table's rows, and decide which columns are inputs, and of what kind."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from stagework.core.errors import StageworkError, Unreadable, choices, listing
from stagework.core.log import say_table
from stagework.core.names import column_key
from stagework.core.notes import Notes
from stagework.inputs.category.input import plain_category
from stagework.inputs.input import InputSet
from stagework.sources.labels.column import LabelCells, LabelColumn
from stagework.sources.labels.tables import TableRow
from stagework.sources.tables.numbers import is_missing, parse_number
from stagework.store.input_keys import nested
from stagework.supervised.table.data_settings import DataSections
from stagework.supervised.table.giveaways import Values, find_giveaways
from stagework.supervised.table.kinds import IGNORED, Kind, infer_kind
from stagework.supervised.table.spellings import decimal_evidence, infer_spelling

KEY = "tasks.table.ingest.columns"
_MOST_CELLS, _MOST_ROWS, _FEWEST_ROWS = 1_000_000, 20_000, 2000
_STRETCH = 50  # rows that are sampled together, so that a row number still counts up
_WIDEST_LIST = 88
_RECURRING_SHARE = 0.1  # of the rows that chance alone would repeat


class Survey:
    def __init__(self, settings: DataSections) -> None:
        self._settings = settings
        self._rows: list[TableRow] = []
        self.count = 0

    def watch(self, rows: Iterable[TableRow]) -> Iterator[LabelCells]:
        """Yield every row's label, and keep a sample that is spread over all rows."""
        step, most = 1, _MOST_ROWS
        for row in rows:
            if self.count // _STRETCH % step == 0:
                most = min(max(_MOST_CELLS // len(row.inputs), _FEWEST_ROWS), most)
                self._rows.append(row)
                if len(self._rows) >= 2 * _STRETCH * (most // _STRETCH):
                    step *= 2
                    self._rows = [
                        kept for n, kept in enumerate(self._rows) if n // _STRETCH % 2 == 0
                    ]
            self.count += 1
            yield row.table, row.label

    def cells(self, name: str) -> list[str]:
        return [row.inputs[name] for row in self._rows]

    def kinds(self) -> dict[str, Kind]:
        """Return each column's kind: the one in the settings, or else the inferred one."""
        names, ingest = list(self._rows[0].inputs), self._settings.ingest
        given = self._given(names)
        is_group = column_key(ingest.group or "").__eq__
        return {
            name: Kind(given[name], "as set" * (given[name] == IGNORED))
            if name in given
            else Kind(IGNORED, "the group")
            if is_group(column_key(name))
            else infer_kind(name, self.cells(name))
            for name in names
        }

    def _given(self, names: Sequence[str]) -> dict[str, str]:
        by_key, given = {column_key(name): name for name in names}, {}
        for listed, kind in self._settings.ingest.columns.items():
            if name := (listed if listed in names else by_key.get(column_key(listed))):
                given[name] = kind
            elif column_key(listed) in map(column_key, self._settings.ingest.label_columns):
                raise StageworkError(f"{KEY} lists the label, '{listed}'. Remove it.")
            elif kind != IGNORED:
                raise StageworkError(
                    f"{KEY}: there is no column '{listed}'. {choices(listed, names)}"
                )
        return given

    def describe(self, labels: LabelColumn, notes: Notes) -> dict[str, Any]:
        """Return the examples' `meta`: each input's kind, column and spelling, by its key."""
        kinds = self.kinds()
        used = {name: kind.name for name, kind in kinds.items() if kind.name != IGNORED}
        _show(kinds, notes)
        if not used:
            raise StageworkError(f"data: no column is left to learn from. Name some in {KEY}.")
        marks = Counter[str]()
        for name in (name for name in used if used[name] == "number"):
            marks += decimal_evidence(self.cells(name))
        decimal: str | None = self._settings.ingest.decimal
        decimal = decimal or (next(iter(marks)) if len(marks) == 1 else None)
        entries = {}
        for number, (name, kind) in enumerate(used.items(), 1):
            try:
                spelling = infer_spelling(kind, self.cells(name), decimal)
            except Unreadable as error:
                raise StageworkError(
                    f"the column '{name}' is taken for {kind}s, but {error}. Correct it, or give "
                    f"it another kind in {KEY}."
                ) from None
            if blanks := spelling.get("blanks"):
                notes.inferred(f"In '{name}', {listing(map(repr, blanks), 5)} count as blank.")
            # A key can name a file or a tensor.
            key = f"{number}_{re.sub(r'[^A-Za-z0-9]+', '_', name)[:40]}"
            entries[key] = {"kind": kind, "column": name, **spelling}
        texts = [name for name, kind in used.items() if kind in ("text", "image", "audio")]
        self._check_giveaways(self._values(entries), texts, labels)
        return nested(entries) | {"rows_recur": self._rows_recur(list(used))}

    def _values(self, entries: dict[str, dict[str, Any]]) -> dict[str, Values]:
        inputs, values = InputSet.create(self._settings, nested(entries)), {}
        for key, entry in entries.items():
            cells = self.cells(entry["column"])
            if entry["kind"] in ("number", "date", "category"):
                try:
                    column = inputs[key].read(cells, entry)["value"]
                except Unreadable:  # the rows will be listed
                    continue
                is_ordered = entry["kind"] != "category"
                if not is_ordered:
                    column = np.unique(list(map(plain_category, column)), return_inverse=True)[1]
                values[entry["column"]] = Values(column.astype(float), is_ordered)
            else:  # such as a reason for leaving, which only those who left have
                values[entry["column"]] = Values(
                    np.array(list(map(is_missing, cells)), float), False
                )
        return values

    def _check_giveaways(
        self, columns: dict[str, Values], texts: list[str], labels: LabelColumn
    ) -> None:
        stored = [labels.peek(row.table, row.label) for row in self._rows]
        # Repeated rows agree in every column, and would look like a rule.
        inputs = zip(stored, *(column.codes.tolist() for column in columns.values()), strict=True)
        contents = zip(inputs, *map(self.cells, texts), strict=True)
        distinct = {content: n for n, content in enumerate(contents) if stored[n] is not None}
        is_repetitive = 2 * len(distinct) < len(stored)
        rows = (
            [n for n, label in enumerate(stored) if label is not None]
            if is_repetitive
            else list(distinct.values())
        )
        if not rows:
            return
        cells = [str(stored[n]) for n in rows]
        is_ordered = all(
            re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell) and parse_number(cell).values
            for cell in set(cells)
        )
        numbers = np.array(cells, float) if is_ordered else np.unique(cells, return_inverse=True)[1]
        sampled = {
            name: Values(column.numbers[rows], column.is_ordered)
            for name, column in columns.items()
        }
        given = self._given(list(self._rows[0].inputs))
        found = [
            (names, how)
            for names, how in find_giveaways(sampled, Values(numbers.astype(float), is_ordered))
            if not given.keys() >= set(names)
        ]
        if found:
            causes = "; ".join(
                f"{' and '.join(map(repr, names))} {how}" for names, how in found[:5]
            )
            listed = ", ".join(f"{name}: ignore" for names, _ in found for name in names)
            raise StageworkError(
                f"data: {causes}. If new rows lack that, the score would be false. Leave out what "
                f"is known only with the label, as in {KEY}: {{{listed}}}. To keep a column, list "
                "its kind there."
            )

    def _rows_recur(self, names: Sequence[str]) -> bool:
        """Whether the inputs have so few values that equal rows are different cases, not copies."""
        chances = np.ones(len(self._rows))
        for name in names:
            counts = Counter(cells := self.cells(name))
            chances *= [(counts[cell] - 1) / len(cells) for cell in cells]
        is_varied = 2 * len(set(zip(*map(self.cells, names), strict=True))) > len(self._rows)
        return bool(
            (len(names) > 1 or not is_varied)
            and np.mean(-np.expm1(-self.count * chances)) > _RECURRING_SHARE
        )


def _fitting(names: list[str]) -> int:
    """Count the names that fit in a line of the terminal."""
    return max(int((np.cumsum([len(name) + 2 for name in names]) <= _WIDEST_LIST).sum()), 1)


def _show(kinds: dict[str, Kind], notes: Notes) -> None:
    used, ignored = defaultdict(list), []
    for name, kind in kinds.items():
        if kind.name == IGNORED:
            ignored.append(f"'{name[:40]}' ({kind.reason})")
        else:
            used[kind.name].append(name[:40])
            if kind.reason:
                notes.warn(f"'{name[:40]}' is taken for categories, since {kind.reason} ({KEY}).")
    if used:
        rows = [[kind, len(names), listing(names, _fitting(names))] for kind, names in used.items()]
        say_table(["kind", "count", f"columns ({KEY})"], rows)
    if ignored:
        notes.inferred(f"Left out: {listing(ignored, 8)}.")
