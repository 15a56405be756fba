"""The files of a folder, an archive or a single path."""

import lzma
import re
import shutil
import tarfile
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any

from stagework.core.errors import StageworkError

DAMAGED_ARCHIVE = (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error, EOFError)
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "icon\r"}


@dataclass(frozen=True)
class SourceFile:
    name: str  # within the source, with forward slashes
    path: Path

    @property
    def ending(self) -> str:
        """The extension in lower case, ignoring compression: `.csv` for `A.CSV.gz`."""
        return PurePosixPath(re.sub(r"\.(gz|bz2|xz)$", "", self.name.lower())).suffix

    @property
    def stem(self) -> str:
        """The name up to its ending."""
        return self.name[: self.name.lower().rfind(self.ending)]


@dataclass
class Source:
    """Files in the order of their names. `hints` is what a named set tells its reader."""

    files: list[SourceFile]
    hints: dict[str, Any] = field(default_factory=dict)
    unpacked: tempfile.TemporaryDirectory[str] | None = None


def is_clutter(name: str) -> bool:
    """Whether an operating system or an editor left this file behind."""
    return any(
        part.startswith((".", "~$")) or part.lower() in _CLUTTER or part.endswith(".dvc")
        for part in PurePosixPath(name).parts
    )


def open_source(path: Path, wanted: Callable[[str], bool] = lambda name: True) -> Source:
    unpacked = None
    if path.is_file() and _ARCHIVE.search(path.name):
        unpacked = tempfile.TemporaryDirectory(prefix="stagework-")
        root = Path(unpacked.name)
        _unpack(path, root, wanted)
        while len(inside := list(root.iterdir())) == 1 and inside[0].is_dir():
            root = inside[0]
    elif path.is_file():
        return Source([SourceFile(path.name, path)])
    else:
        root = path
    files = [
        SourceFile(unicodedata.normalize("NFC", name), file)
        for file in root.rglob("*")
        if not file.is_dir() and not is_clutter(name := file.relative_to(root).as_posix())
        if unpacked or wanted(name)
    ]
    if not files:
        raise StageworkError(f"{path} is empty. Put your files there.")
    if len(files) == 1 and _ARCHIVE.search(files[0].name) and not unpacked:
        return open_source(files[0].path, wanted)
    return Source(sorted(files, key=lambda file: file.name), unpacked=unpacked)


def _unpack(archive: Path, folder: Path, wanted: Callable[[str], bool]) -> None:
    try:
        for name, content in _members(archive):
            # Dropping "/" and refusing ".." (as clutter) keeps every member inside the folder.
            name = PurePosixPath(name.replace("\\", "/").lstrip("/")).as_posix()
            if wanted(name) and not is_clutter(name):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
    except (*DAMAGED_ARCHIVE, RuntimeError, KeyError, OSError) as error:
        if getattr(error, "errno", None):  # the system's, not the archive's
            raise
        cause = str(error).splitlines()[0].rstrip(":")
        raise StageworkError(f"{archive} cannot be unpacked ({cause}). Copy it again.") from None


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for entry in zipped.infolist():
                if not entry.filename.endswith(("/", "\\")):
                    with zipped.open(entry) as content:
                        yield entry.filename, content
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                is_file = member.isfile() or member.islnk()
                if is_file and (member_content := tar.extractfile(member)):
                    yield member.name, member_content
