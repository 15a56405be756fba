"""Judge the tables and sheets that lack the wanted columns: are they notes, or lost data?"""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from stagework.core.names import column_key
from stagework.sources.files import SourceFile
from stagework.sources.split_names import split_word
from stagework.sources.tables.read import first_rows
from stagework.store.labels import canonical_label

_ROW_NUMBER = re.compile(r"|(test|row|sample|example)?id|idx|index|unnamed0")


class OtherTable(NamedTuple):
    file: SourceFile
    sheet: str
    header: Sequence[str]
    may_be_notes: bool

    @property
    def name(self) -> str:
        return f"{self.file.name}/{self.sheet}" if self.sheet else self.file.name

    @property
    def split(self) -> int | None:
        """The split in its name. Notes within `train.xlsx` or `train/` are no training data."""
        parts = self.name.split("/")[::-1][: 1 if self.may_be_notes else None]
        return next((split for split in map(split_word, parts) if split is not None), None)

    def has_only(self, column_keys: set[str]) -> bool:
        """Whether it has no columns but these and a row number, as a table without labels does."""
        keys = {key for key in map(column_key, self.header) if not _ROW_NUMBER.fullmatch(key)}
        return bool(column_keys and self.header) and keys <= column_keys

    def looks_like_examples(self, labels: Collection[str], most_rows: int, by_length: bool) -> bool:
        """Whether a column repeats the labels or, with `by_length`, it has over `most_rows`."""
        rows = first_rows(self.file.path, most_rows + 1, self.sheet)
        for column in zip(*rows, strict=False):
            known = [label for label in map(canonical_label, column) if label in labels]
            if 2 * len(known) > len(column) and len(known) > len(set(known)) + 1:
                return True
        return by_length and len(rows) > most_rows
