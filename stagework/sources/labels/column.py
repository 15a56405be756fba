"""Turn the cells of a label column into examples' labels, for every reader and every kind."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from stagework.config.data import LABEL_KINDS, LabelSettings
from stagework.core.errors import StageworkError, Unreadable, Unsuitable, listing
from stagework.sources.labels.spellings import Spellings
from stagework.sources.skips import Skips
from stagework.sources.split_names import is_held_out
from stagework.sources.tables.numbers import is_missing, parse_number
from stagework.store.label_kinds import DEFAULT_KIND, Evidence, Guess, kind_named
from stagework.store.labels import (
    UNKNOWN,
    UNLABELLED_TABLE,
    canonical_label,
    check_labels,
    joined_labels,
)

LabelCells = tuple[str, Sequence[str]]  # a table's name, and one row's cells of `ingest.label`

# By table, cells and type, since a cell that was stored as a number reads differently.
Counts = Counter[tuple[str, tuple[str, ...], type]]
_MOST_GUESSED = 20_000  # distinct cells that the kind is inferred from
_UNCERTAIN = "-1"
_PLACEHOLDERS = ("-", "-1")
_FLAGS = {
    **dict.fromkeys(["1", "true", "yes", "y", "t", "x", "✓", "✔"], True),
    **dict.fromkeys(["0", "false", "no", "n", "f", "-", ""], False),
}


class NoLabels(StageworkError):
    """A table lacks the wanted columns. `header` has the names of those that it has."""

    def __init__(self, message: str, header: Sequence[str]) -> None:
        super().__init__(message)
        self.header = header


def read_flag(cell: str) -> bool | None:
    """Whether a cell of a 0/1 column says yes, or None if it says neither yes nor no."""
    return _FLAGS.get(canonical_label(cell))


def guess_kind(cells: Counter[str], column: str) -> Guess:
    filled = Counter({cell: count for cell, count in cells.items() if not is_missing(cell)})
    return _strongest(kind_named(name).guess(filled, column.lower()) for name in LABEL_KINDS)


def _strongest(guesses: Iterable[Guess | None]) -> Guess:
    return max(filter(None, guesses), key=lambda guess: guess.evidence)


class LabelColumn:
    """Reads a source's labels. `survey` must see all cells before `read` is given one."""

    def __init__(
        self, settings: LabelSettings, task: str, skips: Skips, model_facts: Mapping[str, Any] = {}
    ) -> None:
        """`model_facts` are those of the saved model that the labels are read for, if any."""
        self.key = f"tasks.{task}.ingest"
        self.name = settings.label if isinstance(settings.label, str) else ""
        self.width = len(settings.label_columns) or 1  # the cells that a label takes
        self._settings = settings
        self._skips = skips
        self._flags = settings.label if isinstance(settings.label, list) else []
        self._known = model_facts.get("labels", []) if model_facts else None
        similar_key = f"{self.key}.similar_labels"
        self.spellings = Spellings(settings.similar_labels, similar_key, self._known)
        self._is_kind_known = bool(settings.given_kind)
        self._use_kind(settings.given_kind or DEFAULT_KIND)
        self._placeholders: set[tuple[str, str]] = set()  # by table
        self._labelled_tables: set[str] = set()
        self.agreement: dict[str, float] | None = None  # of the annotators, if there were several
        self._gaps: Counter[tuple[str, str]] = Counter()  # rows with no label, by table and reason

    def _use_kind(self, name: str) -> None:
        self.kind = kind_named(name)(self._settings, self.key, self.spellings)

    def infer_kind(self, rows: Iterable[LabelCells]) -> None:
        """Infer the kind early, for a source whose cells depend on it. Else `survey` does so."""
        self._infer_kind(_counted(rows))

    def _infer_kind(self, counts: Counts) -> None:
        if self._is_kind_known or not counts:
            return
        guess = self._guess(counts)
        self._is_kind_known = True
        self._use_kind(guess.kind)
        if guess.kind != DEFAULT_KIND or guess.other:
            place = listing(self._flags, 10) or self.name
            other = f" They could also be {kind_named(guess.other).plural}." if guess.other else ""
            self._skips.notes.inferred(
                f"The labels {f'in {place} ' if place else ''}{guess.reason}, so they are taken as "
                f"{self.kind.plural} ({self.key}.label_kind: {guess.kind}).{other}"
            )

    def _guess(self, counts: Counts) -> Guess:
        if self._flags and any(self._unknown(cells) for _, cells, _ in counts):
            return Guess("multilabel", Evidence.SYNTAX, "are 0/1 columns")
        if self._flags:
            marks = {sum(bool(self._flag(cell)) for cell in cells) for _, cells, _ in counts}
            kinds = map(kind_named, LABEL_KINDS)
            return _strongest(kind.guess_from_flags(marks, self.width) for kind in kinds)
        values = Counter[str]()
        placeholders = self._held_out_placeholders(counts)
        for (table, (cell,), _), count in counts.items():
            has_room = cell in values or len(values) < _MOST_GUESSED
            if has_room and (table, cell) not in placeholders:
                values[cell] += count
        return guess_kind(values, self.name)

    def _held_out_placeholders(self, counts: Counts) -> set[tuple[str, str]]:
        """Find `-` and `-1` where training has none, as in a test file without its answers."""
        marks = {(table, cell) for table, (cell,), _ in counts if cell in _PLACEHOLDERS}
        if self._known is not None:
            return {(table, cell) for table, cell in marks if cell not in self._known}
        tables = {table for table, _, _ in counts}
        training = {table for table in tables if not is_held_out(table)}
        trained = {cell for table, cell in marks if table in training}
        return {(table, cell) for table, cell in marks if training and cell not in trained}

    def survey(self, rows: Iterable[LabelCells]) -> None:
        counts = _counted(rows)
        odd = {
            cell
            for _, cells, _ in counts
            for cell in cells
            if self._flags and self._flag(cell) is None
        }
        if sum(bool(parse_number(cell).values) for cell in odd) > 2:
            raise StageworkError(
                f"{self.key}.label: {listing(self._flags, 5)} hold numbers, and a model predicts "
                "only one. Name one column, and train a model for each."
            )
        self._infer_kind(counts)
        notes = []
        if self._flags:
            self._labelled_tables = {
                table for table, cells, _ in counts if any(map(self._flag, cells))
            }
            self.spellings.count("", self._flags)
        else:
            self._placeholders = self._held_out_placeholders(counts)
            if not self.kind.is_one_class:  # -1 is then a value, unless a table has no other
                varied = {table for table, (cell,), _ in counts if cell not in _PLACEHOLDERS}
                self._placeholders -= {(table, cell) for table in varied for cell in _PLACEHOLDERS}
            for (table, (cell,), _), count in counts.items():
                if (table, cell) not in self._placeholders:
                    self.kind.survey(table, cell, count)
            notes = self.kind.settle()
        for note in (*notes, *self.spellings.settle(are_folders=bool(self._flags))):
            self._skips.notes.inferred(note)
        if self._known is None:
            may_be_unique = not self.kind.is_one_class
            check_labels(self.spellings.totals(), self.key, may_be_unique)

    def read(
        self, table: str, cells: Sequence[str], line: int | None = None, place: str = ""
    ) -> str | None:
        """Return the label to store, or list the row as skipped and return None.

        The row is listed under `place`, or else under the table's name.
        """
        if self._placeholders and (table, cells[0]) in self._placeholders:
            reason = f"the label {cells[0]} is not trained on, so it is taken to mean none"
            self._skips.left_out(place or table, reason, line)
            return None
        try:
            label = self._read_flags(table, cells) if self._flags else self.kind.read(table, *cells)
        except Unreadable as error:
            self._skips.failed(place or table, error, line)
            self._gaps[table, str(error)] += isinstance(error, Unsuitable)
            return None
        self._labelled_tables.add(table)
        return label

    def peek(self, table: str, cells: Sequence[str]) -> str | None:
        """Like `read`, but without listing a row that has no usable label."""
        with suppress(Unreadable):
            return self._read_flags(table, cells) if self._flags else self.kind.read(table, *cells)
        return None

    def _flag(self, cell: str) -> bool | None:
        if self._settings.uncertain and canonical_label(cell) == _UNCERTAIN:
            return self._settings.uncertain == "yes"
        return read_flag(cell)

    def _unknown(self, cells: Sequence[str]) -> list[str]:
        if self._settings.uncertain != "unknown":
            return []
        marks = zip(self._flags, map(canonical_label, cells), strict=True)
        return [name for name, mark in marks if mark == _UNCERTAIN]

    def _read_flags(self, table: str, cells: Sequence[str]) -> str:
        if self.kind.may_be_empty and table not in self._labelled_tables:
            raise Unsuitable(UNLABELLED_TABLE)
        flags = dict(zip(self._flags, map(self._flag, cells), strict=True))
        if odd := [name for name, flag in flags.items() if flag is None]:
            if _UNCERTAIN in map(canonical_label, cells):
                raise Unreadable(f"a label is -1; set {self.key}.uncertain to yes, no or unknown")
            raise Unreadable(f"{listing(odd, 3)} should hold 0 or 1, true or false, or yes or no")
        label = self.kind.read_flags(table, [name for name, flag in flags.items() if flag])
        if not (unknown := self._unknown(cells)):
            return label
        marked = joined_labels(self.spellings.label(name) + UNKNOWN for name in unknown)
        return self.kind.merge([label, marked]) or label  # one class rules out the others

    def check_needs_no_table(self, inputs: str) -> None:
        """Stop if the labels' kind needs a table, where the `inputs` come without one."""
        if not self.kind.is_one_class:
            raise StageworkError(
                f"{self.key}.label_kind: {self.kind.name} needs a table of paths and labels, and "
                f"the data has none. Add one beside the {inputs}, or set it to {DEFAULT_KIND}."
            )

    def finish(self) -> dict[str, Any]:
        """Count the rows without a label as lost, and return the examples' `meta`."""
        for (table, reason), count in (+self._gaps).items():
            if table in self._labelled_tables:  # a table with no labels at all is no training data
                self._skips.count_as_lost(table, reason, count)
        columns = {"label_columns": self._flags} if self._flags else {}
        agreement = {"agreement": self.agreement} if self.agreement else {}
        return {"label_kind": self.kind.name, **self.spellings.meta(), **columns, **agreement}


def _counted(rows: Iterable[LabelCells]) -> Counts:
    return Counter((table, tuple(cells), type(cells[0])) for table, cells in rows)
