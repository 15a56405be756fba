"""Turning the cells of a label column into examples' labels, for every reader and every kind."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from stagework.config.data import LabelSettings
from stagework.core.errors import StageworkError, Unreadable, Unsuitable, listing
from stagework.io.labels.guess import Guess, guess_kind
from stagework.io.labels.lists import ListFormat, read_flag
from stagework.io.labels.numbers import NumberFormat
from stagework.io.sources.skips import Skips
from stagework.io.tables.rows import SPREADSHEET_ERRORS, Listed
from stagework.store.labels import canonical_label, joined_labels

LabelCells = tuple[str, Sequence[str]]  # a table's name, and one row's cells of `ingest.label`

_MOST_VALUES_COUNTED = 20_000
LONGEST_LABEL = 1000  # characters


class NoLabels(StageworkError):
    """A table's columns cannot be told. `found` has their names."""

    def __init__(self, message: str, found: Sequence[str]) -> None:
        super().__init__(message)
        self.found = found


class LabelColumn:
    """How a cell reads can depend on the others, so `survey` sees them all before `read` does."""

    def __init__(self, settings: LabelSettings, task: str, skips: Skips) -> None:
        self.kind, self.key, self._skips = settings.label_kind, f"tasks.{task}.ingest", skips
        self.width = len(settings.label_columns) or 1  # the cells that a label takes
        self._flags = settings.label if isinstance(settings.label, list) else []
        self.name = settings.label if isinstance(settings.label, str) else ""
        self._numbers = NumberFormat(settings.decimal, self.key)
        self._lists = ListFormat(settings.label_separator, self.key)
        self._canonical = lru_cache(1024)(canonical_label)
        self._values: Counter[str] = Counter()
        self._keeps_spelling = settings.keep_spelling
        self.written = Counter(self._flags)  # labels that no cell spells, such as folders' names
        self._labelled_tables: set[str] = set()
        self._gaps: Counter[tuple[str, str]] = Counter()  # rows with no label, by table and reason

    def survey(self, rows: Iterable[LabelCells]) -> None:
        """Classes need no survey, so for them `rows` is not started."""
        if self.kind == "class":
            return
        format_ = self._numbers if self.kind == "number" else self._lists
        for table, cells in rows:
            if not self._flags:
                format_.survey(table, cells[0])
            elif any(map(read_flag, cells)):
                self._labelled_tables.add(table)
        if not self._flags:
            for note in format_.settle():
                self._skips.notes.inferred(note)
            self._labelled_tables = self._lists.labelled_tables()

    def read(
        self, table: str, cells: Sequence[str], line: int | None = None, place: str = ""
    ) -> str | None:
        """The label as the examples hold it, or None if the row was listed as skipped.

        It is listed under its `place`, if it has one apart from the table's name.
        """
        try:
            label = self._label(table, cells)
        except Unreadable as error:
            self._skips.failed(place or table, error, line)
            self._gaps[table, str(error)] += isinstance(error, Unsuitable)
            return None
        self._labelled_tables.add(table)
        return label

    def _label(self, table: str, cells: Sequence[str]) -> str:
        if self.kind == "number":
            return repr(self._numbers.read(table, cells[0])).removesuffix(".0")
        if self.kind == "multilabel":
            if table not in self._labelled_tables:  # such as a competition's test file
                raise Unsuitable("no row of this table has a label")
            names = self._flagged(cells) if self._flags else self._lists.read(table, cells[0])
            return joined_labels(set(map(_within_limit, names)))
        if self._flags:
            if len(names := self._flagged(cells)) > 1 or len(self._flags) == 1:
                raise StageworkError(
                    f"{table}: the columns in {self.key}.label do not mark one class for each "
                    f"row. Set {self.key}.label_kind to multilabel."
                )
            label = "".join(names)
        else:
            if isinstance(cells[0], Listed):
                raise Unreadable(f"the label is a list; set {self.key}.label_kind to multilabel")
            self._count(_within_limit(cells[0]))
            label = "" if cells[0] in SPREADSHEET_ERRORS else self._canonical(cells[0])
        if not label:
            raise Unsuitable("the label is empty")
        return label

    def _flagged(self, cells: Sequence[str]) -> list[str]:
        flags = dict(zip(self._flags, map(read_flag, cells), strict=True))
        if odd := [name for name, flag in flags.items() if flag is None]:
            raise Unreadable(f"{listing(odd, 3)} should hold 0 or 1, true or false, or yes or no")
        return [self._canonical(name) for name, flag in flags.items() if flag]

    def _count(self, cell: str) -> None:
        if len(self._values) < _MOST_VALUES_COUNTED:
            self._values[cell] += 1

    def guess(self, rows: Iterable[LabelCells]) -> Guess | None:
        """The kind that the cells look like, whatever the settings say. None if there are none."""
        marked = set()
        for _, cells in rows:
            if self._flags:
                marked.add(sum(bool(read_flag(cell)) for cell in cells))
            else:
                self._count(cells[0])
        if marked == {1} and self.width > 1:
            return Guess("class", "mark one column in each row", "multilabel")
        if marked:
            return Guess("multilabel", "are 0/1 columns")
        return guess_kind(self._values, self.name) if self._values else None

    def spellings(self) -> dict[str, Any]:
        """The part of the examples' `meta` that has each label's commonest spelling."""
        if not self._keeps_spelling:
            return {}
        counts = Counter[str]()
        for text, count in (self.written + self._values + self._lists.written_labels()).items():
            counts[" ".join(text.split())] += count
        ranked = sorted(counts, key=lambda text: (counts[text], text))
        commonest = {canonical_label(text): text for text in ranked}
        # A spreadsheet's 1.0 is not how its user spelt 1.
        spellings = {key: text for key, text in commonest.items() if not key.lstrip("-").isdigit()}
        return {"spellings": {key: text for key, text in sorted(spellings.items()) if key != text}}

    def finish(self) -> dict[str, Any]:
        """Return the examples' `meta`."""
        for (table, reason), count in (+self._gaps).items():
            if table in self._labelled_tables:  # one with no label at all was never meant for this
                self._skips.count_as_lost(table, reason, count)
        guess = self.guess([]) if self.kind == "class" else None
        meta = {"label_kind": self.kind, **self.spellings()}
        if guess is None or guess.kind == "class":
            return meta
        warning = (
            f"The labels {guess.reason}, but each value is taken as one class. Unless that is "
            f"meant, set {self.key}.label_kind to {guess.kind}."
        )
        self._skips.notes.warn(warning)
        return meta | {"label_notes": [warning]}


def _within_limit(label: str) -> str:
    if len(label) > LONGEST_LABEL:
        raise Unreadable(f"a label is above the limit of {LONGEST_LABEL:,} characters")
    return label
