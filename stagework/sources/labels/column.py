"""Turning the cells of a label column into examples' labels, for every reader and every kind."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from stagework.config.data import LabelSettings
from stagework.core.errors import StageworkError, Unreadable, Unsuitable, listing
from stagework.sources.labels.guess import Guess, guess_kind
from stagework.sources.labels.lists import ListFormat, read_flag
from stagework.sources.labels.numbers import NumberFormat
from stagework.sources.labels.spellings import Spellings
from stagework.sources.skips import Skips
from stagework.sources.split_names import is_held_out
from stagework.sources.tables.rows import SPREADSHEET_ERRORS, Listed
from stagework.store.labels import check_labels, joined_labels, separate_labels

LabelCells = tuple[str, Sequence[str]]  # a table's name, and one row's cells of `ingest.label`

# By table, cells and type, since a cell that was stored as a number reads differently.
Counts = Counter[tuple[str, tuple[str, ...], type]]
_MOST_GUESSED = 20_000  # distinct cells that the kind is told from
_PLACEHOLDERS = ("-", "-1")
_TAKEN_AS = {"class": "classes", "multilabel": "several labels", "number": "numbers"}
LONGEST_LABEL = 1000  # characters


class NoLabels(StageworkError):
    """A table's columns cannot be told. `found` has their names."""

    def __init__(self, message: str, found: Sequence[str]) -> None:
        super().__init__(message)
        self.found = found


class LabelColumn:
    """How a cell reads can depend on the others, so `survey` sees them all before `read` does."""

    def __init__(
        self, settings: LabelSettings, task: str, skips: Skips, model_facts: Mapping[str, Any] = {}
    ) -> None:
        """`model_facts` are those of the saved model that the labels are read for, if any."""
        self.key, self._skips, self._given_kind = f"tasks.{task}.ingest", skips, settings.given_kind
        self.kind = settings.given_kind or "class"  # until the survey
        self.width = len(settings.label_columns) or 1  # the cells that a label takes
        self._flags = settings.label if isinstance(settings.label, list) else []
        self.name = settings.label if isinstance(settings.label, str) else ""
        self._numbers = NumberFormat(settings.decimal, self.key)
        self._lists = ListFormat(settings.label_separator, self.key)
        known = model_facts.get("labels", []) if model_facts else None
        self.spellings = Spellings(settings.similar_labels, f"{self.key}.similar_labels", known)
        self._known = known
        self._placeholders: set[tuple[str, str]] = set()  # by table
        self._labelled_tables: set[str] = set()
        self._gaps: Counter[tuple[str, str]] = Counter()  # rows with no label, by table and reason

    def infer_kind(self, rows: Iterable[LabelCells]) -> None:
        """For a source whose cells depend on the kind. `survey` does this for the others."""
        self._infer_kind(_counted(rows))

    def _infer_kind(self, counts: Counts) -> None:
        if self._given_kind or not counts:
            return
        if self._flags:
            marked = {sum(bool(read_flag(cell)) for cell in cells) for _, cells, _ in counts}
            guess = Guess("multilabel", "are 0/1 columns")
            if marked == {1} and self.width > 1:
                guess = Guess("class", "mark one column in each row", "multilabel")
        else:
            values, doubtful = Counter[str](), self._held_out_placeholders(counts)
            for (table, (cell,), _), count in counts.items():
                if (table, cell) not in doubtful and (
                    cell in values or len(values) < _MOST_GUESSED
                ):
                    values[cell] += count
            guess = guess_kind(values, self.name)
        self.kind = self._given_kind = guess.kind
        if guess.kind != "class" or guess.other:
            place = listing(self._flags, 10) or self.name
            other = f" They could also be {_TAKEN_AS[guess.other]}." if guess.other else ""
            self._skips.notes.inferred(
                f"The labels {f'in {place} ' if place else ''}{guess.reason}, so they are taken as "
                f"{_TAKEN_AS[guess.kind]} ({self.key}.label_kind: {guess.kind}).{other}"
            )

    def _held_out_placeholders(self, counts: Counts) -> set[tuple[str, str]]:
        """`-` and `-1` where training has none, as in a test file whose answers are withheld."""
        marks = {(table, cells[0]) for table, cells, _ in counts if cells[0] in _PLACEHOLDERS}
        if self._known is not None:
            return {(table, cell) for table, cell in marks if cell not in self._known}
        tables = {table for table, _, _ in counts}
        training = {table for table in tables if not is_held_out(table)}
        trained = {cell for table, cell in marks if table in training}
        return {(table, cell) for table, cell in marks if training and cell not in trained}

    def survey(self, rows: Iterable[LabelCells]) -> None:
        self._infer_kind(counts := _counted(rows))
        notes = []
        if self._flags:
            self._labelled_tables = {own for own, cells, _ in counts if any(map(read_flag, cells))}
            self.spellings.count("", self._flags)
        elif self.kind == "class":
            self._placeholders = self._held_out_placeholders(counts)
            for (table, (cell,), _), count in counts.items():
                if cell and len(cell) <= LONGEST_LABEL and (table, cell) not in self._placeholders:
                    self.spellings.count(table, {cell: count})
        else:
            format_ = self._numbers if self.kind == "number" else self._lists
            for (table, (cell,), _), count in counts.items():
                format_.survey(table, cell, count)
            notes = format_.settle()
            self._labelled_tables = self._lists.labelled_tables()
            for table, labels in self._lists.written_labels():
                self.spellings.count(table, labels)
            varied = {table for table, (cell,), _ in counts if cell not in _PLACEHOLDERS}
            # -1 is a number like any other, unless a table has nothing else.
            self._placeholders = {
                own for own in self._held_out_placeholders(counts) if own[0] not in varied
            }
        for note in (*notes, *self.spellings.settle(are_folders=bool(self._flags))):
            self._skips.notes.inferred(note)
        if self.kind != "number" and self._known is None:
            check_labels(self.spellings.totals(), self.key, may_be_unique=self.kind != "class")

    def read(
        self, table: str, cells: Sequence[str], line: int | None = None, place: str = ""
    ) -> str | None:
        """The label as the examples hold it, or None if the row was listed as skipped.

        It is listed under its `place`, if it has one apart from the table's name.
        """
        if (table, cells[0]) in self._placeholders:
            reason = f"the label {cells[0]} is not trained on, so it is taken to mean none"
            self._skips.left_out(place or table, reason, line)
            return None
        try:
            label = self._label(table, cells)
        except Unreadable as error:
            self._skips.failed(place or table, error, line)
            self._gaps[table, str(error)] += isinstance(error, Unsuitable)
            return None
        self._labelled_tables.add(table)
        return label

    def parts(self, label: str) -> list[str]:
        """The classes or labels in what `read` gave."""
        if self.kind == "multilabel":
            return separate_labels(label)
        return [label] if self.kind == "class" else []

    def _label(self, table: str, cells: Sequence[str]) -> str:
        if self.kind == "number":
            return repr(self._numbers.read(table, cells[0])).removesuffix(".0")
        if self.kind == "multilabel":
            if table not in self._labelled_tables:  # such as a competition's test file
                raise Unsuitable("no row of this table has a label")
            names = self._flagged(cells) if self._flags else self._lists.read(table, cells[0])
            return joined_labels({self.spellings.label(_within_limit(name)) for name in names})
        if self._flags:
            if len(names := self._flagged(cells)) > 1 or len(self._flags) == 1:
                raise StageworkError(
                    f"{table}: the columns in {self.key}.label do not mark one class for each "
                    f"row. Set {self.key}.label_kind to multilabel."
                )
            text = "".join(names)
        elif isinstance(cells[0], Listed):
            raise Unreadable(f"the label is a list; set {self.key}.label_kind to multilabel")
        else:
            text = "" if cells[0] in SPREADSHEET_ERRORS else _within_limit(cells[0])
        if not (label := self.spellings.label(text)):
            raise Unsuitable("the label is empty")
        return label

    def _flagged(self, cells: Sequence[str]) -> list[str]:
        flags = dict(zip(self._flags, map(read_flag, cells), strict=True))
        if odd := [name for name, flag in flags.items() if flag is None]:
            raise Unreadable(f"{listing(odd, 3)} should hold 0 or 1, true or false, or yes or no")
        return [name for name, flag in flags.items() if flag]

    def finish(self) -> dict[str, Any]:
        """Return the examples' `meta`."""
        for (table, reason), count in (+self._gaps).items():
            if table in self._labelled_tables:  # one with no label at all was never meant for this
                self._skips.count_as_lost(table, reason, count)
        columns = {"label_columns": self._flags} if self._flags else {}
        return {"label_kind": self.kind, **self.spellings.meta(), **columns}


def _counted(rows: Iterable[LabelCells]) -> Counts:
    return Counter((table, tuple(cells), type(cells[0])) for table, cells in rows)


def _within_limit(label: str) -> str:
    if len(label) > LONGEST_LABEL:
        raise Unreadable(f"a label is above the limit of {LONGEST_LABEL:,} characters")
    return label
