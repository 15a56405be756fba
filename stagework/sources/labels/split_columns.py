"""Read a table's optional column that gives each row's split."""

from collections.abc import Collection, Iterable, Sequence

from stagework.config.data import TableSettings
from stagework.core.errors import StageworkError, listing
from stagework.core.names import column_key
from stagework.core.notes import Notes
from stagework.sources.split_names import names_a_split, split_word
from stagework.sources.tables.dates import looks_like_date
from stagework.sources.tables.rows import ABSENT
from stagework.store.splits import NOT_GIVEN

SPLIT_NAMES = ("split", "subset", "partition")


class SplitColumn:
    def __init__(self, settings: TableSettings, key: str) -> None:
        self._is_named = bool(settings.split)
        self._key = f"{key}.split"
        self._codes = {"": NOT_GIVEN}

    def read(self, cell: str) -> int:
        if cell not in self._codes:
            code = split_word(cell) if names_a_split(cell, []) else None
            self._codes[cell] = NOT_GIVEN if code is None else code
        return self._codes[cell]

    def check(self, notes: Notes) -> None:
        """Stop at values that name no split, or only warn if the column means something else."""
        if not (odd := [cell for cell, code in self._codes.items() if cell and code == NOT_GIVEN]):
            return
        problem = (
            f"column of splits holds {listing(map(repr, odd), 5)}, and not train, valid or test"
        )
        if self._is_named and looks_like_date(odd[0]):
            raise StageworkError(
                f"{self._key} names a column of dates. To test on the latest rows, name it in "
                f"{self._key.removesuffix('split')}time instead."
            )
        if self._is_named or len(odd) + 1 < len(self._codes):
            raise StageworkError(
                f"data: the {problem}. Rename those values, or set {self._key} to none to ignore "
                "the column."
            )
        notes.warn(f"The {problem}, so it is not used ({self._key}).")


def optional_column(
    names: Sequence[str], given: str | None, usual: Iterable[str], taken: Collection[int]
) -> int | None:
    """Find an optional column. Return `ABSENT` if there is none, or None if a named one lacks."""
    keys = [column_key(name) for name in names]
    if given is None:
        places = (keys.index(key) for key in usual if key in keys)
        return next((place for place in places if place not in taken), ABSENT)
    if column_key(given) in keys:
        return keys.index(column_key(given))
    return ABSENT if given == "none" else None
