"""Find the file that a cell of a label table means."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import product
from urllib.parse import unquote

from stagework.core.errors import Unreadable, listing
from stagework.sources.split_names import split_word
from stagework.sources.tables.rows import as_text

_LABEL_STUDIO = re.compile(r"/data/(?:upload/\d+/([^/]+)|local-files/?\?d=(.+))$")
_ENDING = re.compile(r"\.[A-Za-z][A-Za-z\d]{1,4}(\.gz)?$")


def _exact(path: str) -> str:
    return posixpath.normpath("/".join(map(as_text, path.replace("\\", "/").split("/"))))


def _caseless(path: str) -> str:
    return _exact(path).casefold()


def _without_zeros(path: str) -> str:
    """Drop leading zeros, as a spreadsheet does with the name 007."""
    return re.sub(r"(?<![^/])0*(\d+)(\.0+$)?", r"\1", _caseless(path))


def _as_uploaded(path: str) -> str:
    """Rename a file as Label Studio does with an upload: `a (1).png` becomes `a_1.png`."""
    return re.sub(r"[^-\w./]", "", _caseless(path).replace(" ", "_"))


def _paths_meant(cell: str) -> list[str]:
    """Add what a Label Studio address stands for. It puts eight characters before an upload."""
    if not (address := _LABEL_STUDIO.search(cell)):
        return [cell]
    path = unquote(address[1] or address[2])
    return [cell, path, re.sub(r"^[0-9a-f]{8}-", "", path)]


class FileFinder:
    """Matches paths that are absolute, relative to their table, partial or without an ending."""

    def __init__(self, names: Iterable[str], are_folders: bool = False) -> None:
        """With `are_folders`, a folder that holds a single one of the names stands for it too."""
        self._names = list(names)
        self._are_folders = are_folders
        self._indexes: dict[Callable[[str], str], dict[str, list[str]]] = {}
        self._folders = {part for name in self._names for part in _caseless(name).split("/")[:-1]}

    def survey(self, cells: Iterable[str]) -> None:
        """Learn the paths' folders: if some exist here, paths in the others match no file."""
        folders = {_caseless(cell).rpartition("/")[0].rpartition("/")[2] for cell in cells}
        self._folders |= folders - {""} if folders & self._folders else set()

    def find(self, cell: str, table: str) -> str:
        """Return the name that the cell means. `table` is the table's name within the source."""
        spellings = [_exact, _caseless, _without_zeros, *[_as_uploaded] * ("/upload/" in cell)]
        for path, spell in product(_paths_meant(cell), spellings):
            for matches in self._attempts(spell, path, table):
                if len(matches) > 1:  # train.csv means train/1.png, and not test/1.png
                    split = split_word(posixpath.basename(table))
                    in_split = [
                        name for name in matches if split in map(split_word, name.split("/"))
                    ]
                    matches = in_split if split is not None and in_split else matches
                if len(matches) == 1:
                    return matches[0]
                if matches:
                    raise Unreadable(f"{cell[:200]} names several files: {listing(matches, 3)}")
        raise Unreadable(f"{cell[:200]} names no file here" if cell else "the path is empty")

    def find_or_none(self, cell: str, table: str) -> str | None:
        with suppress(Unreadable):
            return self.find(cell, table)
        return None

    def _attempts(self, spell: Callable[[str], str], cell: str, table: str) -> Iterator[list[str]]:
        index = self._index(spell)
        yield index.get(f"/{spell(posixpath.join(posixpath.dirname(table), cell))}", [])
        parts = spell(cell).lstrip("/").split("/")
        yield index.get("/" + "/".join(parts), [])
        for start in range(len(parts)):
            yield index.get("/".join(parts[start:]), [])
            if parts[start].casefold() in self._folders:
                return  # a missing train/1.png is not test/1.png

    def _index(self, spell: Callable[[str], str]) -> dict[str, list[str]]:
        """Index the names by every suffix of their paths, and by a slash and the whole path."""
        if spell not in self._indexes:
            index = self._indexes[spell] = defaultdict(list)
            for name in self._names:
                paths = {spell(name), spell(_ENDING.sub("", name))}
                if self._are_folders:
                    parts = spell(name).split("/")
                    paths |= {"/".join(parts[:end]) for end in range(1, len(parts))}
                ends = {
                    path.split("/", n)[-1] for path in paths for n in range(path.count("/") + 1)
                }
                for key in ends | {f"/{path}" for path in paths}:
                    index[key].append(name)
        return self._indexes[spell]
