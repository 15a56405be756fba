"""Write a command's outputs where the user asks, without destroying any file of theirs.

An output is written beside its target and then renamed, so a failure leaves the earlier one whole.
"""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, Self

from stagework.core.errors import StageworkError
from stagework.core.files import files_under, read_json, write_json
from stagework.core.hashing import file_digest
from stagework.core.log import say

_WRITTEN = ".stagework-outputs.json"  # in a folder of outputs: the SHA-256 of each


def refuse_input(target: Path, inputs: Iterable[Path]) -> None:
    """Raise if the target is one of these files, or of the files in these folders, by any link."""
    files = (file for path in inputs for file in files_under(path))
    if target.exists() and any(file.exists() and target.samefile(file) for file in files):
        raise StageworkError(f"writing {target} would replace an input. Choose another output.")


def backup_path(path: Path) -> Path:
    names = (f"{path.name}.bak{number or ''}" for number in count())
    return next(backup for name in names if not os.path.lexists(backup := path.with_name(name)))


@contextmanager
def replacing(target: Path, is_earlier_output: Callable[[bytes], bool]) -> Iterator[Path]:
    """Yield a path to write, which replaces the target if the block succeeds.

    A file that is no earlier output, judged by its first bytes, is kept under another name.
    """
    if target.is_dir():
        raise StageworkError(f"{target} is a folder. Name a file.")
    place = target.resolve()  # a link stays a link
    place.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".stagework-", dir=place.parent) as folder:
        yield (written := Path(folder, place.name))
        if place.exists():
            shutil.copymode(place, written)
            with place.open("rb") as file:
                start = file.read(1 << 16)
            if start and not is_earlier_output(start):
                kept = place.rename(backup_path(place))
                say(f"{target} was not an earlier output, so it is kept as {kept.name}.")
        written.replace(place)


class OutputFolder:
    """Files are written into `staging`, and `commit` moves them to the folder.

    They replace only files that were put there in this way, and have not been edited since.
    """

    def __init__(self, folder: Path, inputs: Iterable[Path]) -> None:
        self._folder = folder
        self._inputs = cache(lambda: list(inputs))  # which only a name that is taken needs
        self.staging = folder / f".stagework-{os.urandom(4).hex()}"
        self._checked: set[str] = set()

    def __enter__(self) -> Self:
        self._is_new = not self._folder.exists()
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.staging, ignore_errors=True)
        if self._is_new:
            with suppress(OSError):  # unless it has got files
                self._folder.rmdir()

    def with_final_paths(self, block: Mapping[str, Any]) -> Mapping[str, Any]:
        """Check the files that are staged, and name their final places in the block's columns."""
        if not self._staged():
            return block

        def is_numeric(column: Any) -> bool:
            return hasattr(column, "dtype") and column.dtype.kind in "biuf"

        def final(cell: Any) -> Any:
            if isinstance(cell, str | Path) and Path(cell).is_relative_to(self.staging):
                return str(self._folder / Path(cell).relative_to(self.staging))
            return cell

        return {
            name: column if is_numeric(column) else list(map(final, column))
            for name, column in block.items()
        }

    def commit(self) -> None:
        if not (names := self._staged()):
            return
        written = self._written() | {name: file_digest(self.staging / name) for name in names}
        write_json(self.staging / _WRITTEN, written)
        for name in (*names, _WRITTEN):
            (self._folder / name).parent.mkdir(exist_ok=True, parents=True)
            (self.staging / name).replace(self._folder / name)

    def _written(self) -> dict[str, str]:
        return read_json(path) if (path := self._folder / _WRITTEN).is_file() else {}

    def _staged(self) -> list[str]:
        """List the staged files. Raise if one would replace a file of the user's."""
        files = (path for path in files_under(self.staging) if path.name != _WRITTEN)
        names = [path.relative_to(self.staging).as_posix() for path in files]
        for name in set(names) - self._checked:
            if os.path.lexists(target := self._folder / name):
                refuse_input(target, self._inputs())
                if not target.is_file() or self._written().get(name) != file_digest(target):
                    raise StageworkError(
                        f"{target} exists, and is not an earlier output or has been edited. "
                        "Choose another folder, or delete it first."
                    )
        self._checked.update(names)
        return names
