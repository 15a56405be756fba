"""Write files so that equal contents give equal bytes, and check their format versions."""

import csv
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from stagework.core.errors import StageworkError
from stagework.core.log import printable

_FORMULA = re.compile(r"(?![-+]?[\d.,]+$)[=+\-@\t\r]")


def write_json(path: Path, content: object) -> None:
    text = json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False)
    write_atomically(path, (text + "\n").encode("utf-8", "backslashreplace"))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise StageworkError(f"{path} is damaged ({error}). Restore or rebuild it.") from None


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows(map(inert, row) for row in chain([header], rows))


class Listing(list[Any]):
    """A cell that is a list in Python and in JSON, and JSON's text in a table."""

    def __str__(self) -> str:
        text = json.dumps(self, ensure_ascii=False)
        return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def inert(cell: object) -> object:
    """Escape text that a spreadsheet would run as a formula, or a terminal as a control code."""
    if not isinstance(cell, str):
        return cell
    return ("'" if _FORMULA.match(cell) else "") + printable(cell)


def read_csv(path: Path) -> Iterator[list[str]]:
    """Read the rows that `write_csv` wrote, undoing its escaping of formulas."""
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.reader(file):
            yield [cell.removeprefix("'") if _FORMULA.match(cell, 1) else cell for cell in row]


def write_atomically(path: Path, content: bytes) -> None:
    """Write the file so that a crash leaves either the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def files_under(path: Path) -> Iterator[Path]:
    """List the file itself, or all files in the folder."""
    if path.is_file():
        yield path
    for folder, _, names in os.walk(path):
        yield from (Path(folder, name) for name in sorted(names))


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # some file systems have no hard links
        shutil.copyfile(source, target)


def copy_tree(
    source: Path,
    target: Path,
    copy: Callable[[Path, Path], object] = shutil.copyfile,
    ignored: Sequence[str] = (),
) -> None:
    """Copy a file or a folder. Unlike `shutil.copytree`, raise the first error unchanged."""
    if not source.is_dir():
        copy(source, target)
        return
    target.mkdir()
    for path in source.iterdir():
        if not any(map(path.match, ignored)):
            copy_tree(path, target / path.name, copy, ignored)


def check_version(path: Path, version: object, supported: int) -> None:
    if not isinstance(version, int):
        raise StageworkError(f"{path} was not written by stagework: it has no format version.")
    if version > supported:
        raise StageworkError(
            f"{path} has format version {version}, but this stagework reads up to {supported}. "
            "Upgrade stagework."
        )
