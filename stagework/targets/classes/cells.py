"""Read a column of labels as one class for each example."""

from collections import Counter
from collections.abc import Sequence

from stagework.core.errors import StageworkError, Unreadable, Unsuitable
from stagework.sources.tables.rows import SPREADSHEET_ERRORS, Listed
from stagework.store.label_kinds import Evidence, Guess, LabelKind
from stagework.store.labels import LONGEST_LABEL, only_item, within_limit


def _unlisted(cell: str) -> str:
    return "" if cell == "[]" else only_item(cell) or cell


class Cells(LabelKind):
    name = "class"
    plural = "classes"
    is_one_class = True
    strata_column = "stratum"

    @staticmethod
    def guess(cells: Counter[str], column: str) -> Guess:
        names = {cell.lower() for cell in cells}
        return Guess("class", Evidence.NONE, f"have {len(names):,} values")

    @staticmethod
    def guess_from_flags(marks: set[int], columns: int) -> Guess | None:
        if marks == {1} and columns > 1:
            return Guess("class", Evidence.PATTERN, "mark one column in each row", "multilabel")
        return None

    def survey(self, table: str, cell: str, count: int) -> None:
        cell = _unlisted(cell)
        if cell and len(cell) <= LONGEST_LABEL:
            self.spellings.count(table, {cell: count})

    def read(self, table: str, cell: str) -> str:
        if isinstance(cell := _unlisted(cell), Listed):
            raise Unreadable(f"the label is a list; set {self.key}.label_kind to multilabel")
        return self._label("" if cell in SPREADSHEET_ERRORS else within_limit(cell))

    def read_flags(self, table: str, marked: Sequence[str]) -> str:
        if len(marked) > 1 or len(self.settings.label_columns) == 1:
            raise StageworkError(
                f"{table}: the columns in {self.key}.label do not mark one class for each "
                f"row. Set {self.key}.label_kind to multilabel."
            )
        return self._label("".join(marked))

    def _label(self, text: str) -> str:
        if not (label := self.spellings.label(text)):
            raise Unsuitable("the label is empty")
        return label

    @staticmethod
    def parts(label: str) -> list[str]:
        return [label]
