"""Unpack zip and tar files, within limits."""

import errno
import lzma
import os
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from stagework.core.errors import StageworkError, Unreadable
from stagework.core.hashing import file_digest

DAMAGED_ARCHIVE = (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error, EOFError)
ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
MOST_MEMBERS = 5_000_000
ALWAYS_ALLOWED_BYTES, MOST_RATIO = 500_000_000, 200
_UTF8_FLAG = 0x800
_NAME_FAULTS = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)

Member = tuple[str, Callable[[], IO[bytes] | None]]  # its name, and what opens it


class UnpackLimit:
    """Limits the bytes and files that come out of a source's archives, nested ones included."""

    def __init__(self, packed_bytes: int) -> None:
        self._limit = max(ALWAYS_ALLOWED_BYTES, MOST_RATIO * packed_bytes)
        self._bytes = self._members = 0

    def take(self, nbytes: int, members: int = 1) -> None:
        self._bytes, self._members = self._bytes + nbytes, self._members + members
        if self._bytes > self._limit or self._members > MOST_MEMBERS:
            raise Unreadable(
                f"it would unpack to more than the limit of {self._limit / 1e9:,.1f} GB or "
                f"{MOST_MEMBERS:,} files"
            )

    def take_zip(self, zipped: zipfile.ZipFile) -> None:
        """Count the sizes in the zip's directory, since zipfile reads no more than those."""
        entries = zipped.infolist()
        self.take(sum(entry.file_size for entry in entries), len(entries))


def unpack(
    archive: Path, shown: str, folder: Path, wanted: Callable[[str], bool], limit: UnpackLimit
) -> list[tuple[str, str]]:
    """Unpack the wanted members into `folder`. Return those that are lost, with the reason."""
    lost = []
    try:
        for name, open_member in _members(archive, limit):
            # Dropping "/" and refusing ".." keeps every member inside the folder.
            name = PurePosixPath(name.lstrip("/")).as_posix()
            if ".." in name.split("/"):
                lost.append((name, "its name leads out of the archive"))
            elif wanted(name) and (fault := _write(open_member(), folder / name)):
                lost.append((name, fault))
    except Unreadable as error:
        raise StageworkError(f"{shown}: {error}. If that is meant, unpack it yourself.") from None
    except (*DAMAGED_ARCHIVE, RuntimeError, KeyError, OSError, ValueError) as error:
        if getattr(error, "errno", None):  # the system's, not the archive's
            raise
        cause = (str(error) or "it ends early").splitlines()[0].rstrip(":")
        fix = "Unpack it yourself." if isinstance(error, RuntimeError) else "Copy it again."
        if "password" in cause:
            cause = "it needs a password"
        raise StageworkError(f"{shown} cannot be unpacked ({cause}). {fix}") from None
    return lost


def _write(content: IO[bytes] | None, path: Path) -> str | None:
    if content is None:
        return "it is a link or a device, not a file"
    with content:
        try:
            earlier = file_digest(path) if path.is_file() else None
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(content, file)
        except OSError as error:
            if error.errno not in _NAME_FAULTS:
                raise
            return f"its name cannot be used ({error.strerror})"
    if earlier and earlier != file_digest(path):
        raise Unreadable(f"it holds two different files named {path.name}")
    return None


def _members(archive: Path, limit: UnpackLimit) -> Iterator[Member]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            limit.take_zip(zipped)
            for entry in zipped.infolist():
                name = entry.filename
                if not entry.flag_bits & _UTF8_FLAG and not name.isascii():
                    # zipfile takes such a name for DOS's, but its bytes may be in any encoding.
                    name = os.fsdecode(entry.orig_filename.encode("cp437"))
                if not name.endswith(("/", "\\")):
                    yield name.replace("\\", "/"), partial(zipped.open, entry)
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                limit.take(member.size)
                if member.isfile() or member.islnk():
                    yield member.name.replace("\\", "/"), partial(tar.extractfile, member)
                elif not member.isdir():
                    yield member.name, lambda: None
