"""Find the photos and recordings that a table's cells name."""

from collections.abc import Sequence
from dataclasses import replace

from stagework.core.errors import Unreadable
from stagework.inputs.audio import files as sounds
from stagework.inputs.image import files as images
from stagework.sources.files import Source
from stagework.sources.matching import FileFinder
from stagework.sources.tables.numbers import is_missing

FILE_KINDS = {"image": images.ENDINGS, "audio": sounds.ENDINGS}
_ENDINGS = {ending for endings in FILE_KINDS.values() for ending in endings}


def without_named_files(source: Source) -> Source:
    others = [file for file in source.files if file.ending not in _ENDINGS]
    return replace(source, files=others or source.files)


class NamedFiles:
    def __init__(self, source: Source, columns: Sequence[str], may_leave: bool = True) -> None:
        """With `may_leave`, a cell can also name a file outside the source, from its table."""
        self.paths = {file.name: file.path for file in source.files if file.ending in _ENDINGS}
        self.used: set[str] = set()
        self._columns = columns
        self._finder = FileFinder(self.paths)
        self._folders = {file.name: file.path.parent for file in source.files if may_leave}

    def located(self, cells: dict[str, str], table: str) -> dict[str, str]:
        """Replace each file's cell by its path. Raise `Unreadable` if there is no such file."""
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
