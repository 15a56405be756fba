"""Find the photos that a table's cells name."""

from collections.abc import Sequence
from dataclasses import replace

from stagework.core.errors import Unreadable
from stagework.inputs.image.files import ENDINGS
from stagework.sources.files import Source
from stagework.sources.matching import FileFinder
from stagework.sources.tables.numbers import is_missing


def without_photos(source: Source) -> Source:
    others = [file for file in source.files if file.ending not in ENDINGS]
    return replace(source, files=others or source.files)


class Photos:
    def __init__(self, source: Source, columns: Sequence[str], may_leave: bool = True) -> None:
        """With `may_leave`, a cell can also name a file outside the source, from its table."""
        self.paths = {file.name: file.path for file in source.files if file.ending in ENDINGS}
        self.used: set[str] = set()
        self._columns = columns
        self._finder = FileFinder(self.paths)
        self._folders = {file.name: file.path.parent for file in source.files if may_leave}

    def located(self, cells: dict[str, str], table: str) -> dict[str, str]:
        """Replace each photo's cell by its path. Raise `Unreadable` if there is no such file."""
        paths = {}
        for column in (column for column in self._columns if not is_missing(cells[column])):
            folder = self._folders.get(table)
            try:
                self.used.add(name := self._finder.find(cells[column], table))
                paths[column] = str(self.paths[name])
            except Unreadable as error:
                if not (folder and (folder / cells[column]).is_file()):
                    raise Unreadable(f"in the column '{column}', {error}") from None
                paths[column] = str(folder / cells[column])
        return cells | paths if paths else cells
