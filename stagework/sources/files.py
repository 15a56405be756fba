"""List the files of a folder, an archive or a list of paths."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from stagework.core.errors import StageworkError
from stagework.core.hashing import file_digest
from stagework.core.log import shortened
from stagework.sources.archives import ARCHIVE, UnpackLimit, unpack
from stagework.sources.skips import Skips
from stagework.sources.streams import detect_encoding

DEEPEST_ARCHIVE = 4
_CLUTTER = re.compile(
    r"(?i)__macosx|thumbs\.db|desktop\.ini|icon\r|\.ds_store|\._.*|~\$.*|\.~lock.*"
    r"|\.git(keep|ignore|attributes)|.+\.dvc|__pycache__"
)
_PAPERWORK = re.compile(r"(?i)(readme|licen[cs]e|notice|citation)(\.txt)?|.*\.(md|pdf|rst|cff)")
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class SourceFile:
    name: str  # within the source, with forward slashes
    path: Path

    @property
    def ending(self) -> str:
        """The extension in lower case, ignoring compression: `.csv` for `A.CSV.gz`."""
        return PurePosixPath(re.sub(r"\.(gz|bz2|xz|zst)$", "", self.name.lower())).suffix

    @property
    def stem(self) -> str:
        """The name up to its ending."""
        return self.name[: self.name.lower().rfind(self.ending)]


@dataclass
class Source:
    """Files in the order of their names. `hints` is what a named set tells its reader."""

    files: list[SourceFile]
    hints: dict[str, Any] = field(default_factory=dict)
    skips: Skips = field(default_factory=Skips)  # so far, what is not among the `files`
    unpacked: list[TemporaryDirectory[str]] = field(default_factory=list)

    def close(self) -> None:
        for folder in self.unpacked:
            folder.cleanup()


def open_source(
    path: Path,
    wanted: Callable[[str], bool] = lambda name: True,
    encoding: str | None = None,
    nested: bool = True,
) -> Source:
    """List the files at `path`, unpacking archives. Without `nested`, only `path` is unpacked.

    `encoding` is for names that are not UTF-8.
    """
    source = Source([])
    try:
        source.files = _walk(path, "", source) if path.is_dir() else [SourceFile(path.name, path)]
        archives = [file for file in source.files if ARCHIVE.search(file.name)]
        limit = UnpackLimit(sum(file.path.stat().st_size for file in archives))
        _refuse_pointers(archives)
        if nested or path.is_file():
            _open_archives(source, wanted, limit, path, nested)
        if not source.files:
            causes = "".join(f" {name}: {cause}." for name, _, cause in source.skips.entries[:3])
            raise StageworkError(f"{path} is empty.{causes or ' Put your files there.'}")
        _refuse_pointers(source.files)
        source.files = _with_readable_names(source, encoding)
    except BaseException:
        source.close()
        raise
    return source


def is_clutter(name: str) -> bool:
    """Whether it is hidden, or an operating system or an editor left it behind."""
    return any(part.startswith(".") or _CLUTTER.fullmatch(part) for part in name.split("/"))


def is_paperwork(name: str) -> bool:
    return bool(_PAPERWORK.fullmatch(PurePosixPath(name).name))


def _walk(root: Path, prefix: str, source: Source) -> list[SourceFile]:
    files, folders = [], [(root, prefix)]
    while folders:
        folder, start = folders.pop()
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name = start + entry.name
            if _CLUTTER.fullmatch(entry.name):
                continue
            if entry.name.startswith("."):
                source.skips.left_out(name, "it is hidden")
            elif entry.is_dir(follow_symlinks=False):
                folders.append((Path(entry), f"{name}/"))
            elif entry.is_file():
                files.append(SourceFile(name, Path(entry)))
            else:
                source.skips.bad(name, "it is a link that leads to no file, or a device")
    return files


def _open_archives(
    source: Source, wanted: Callable[[str], bool], limit: UnpackLimit, path: Path, nested: bool
) -> None:
    for depth in range(DEEPEST_ARCHIVE + 1 if nested else 1):
        if not (archives := [file for file in source.files if ARCHIVE.search(file.name)]):
            return
        if depth == DEEPEST_ARCHIVE:
            raise StageworkError(
                f"{path} has archives within archives, deeper than the limit of {DEEPEST_ARCHIVE}. "
                "Unpack it yourself."
            )
        is_alone = len(source.files) == 1
        source.files = [file for file in source.files if not ARCHIVE.search(file.name)]
        loose = list(source.files)
        for archive in archives:
            source.unpacked.append(folder := TemporaryDirectory())
            shown = str(path) if is_alone else archive.name
            for name, reason in unpack(archive.path, shown, Path(folder.name), wanted, limit):
                source.skips.bad(f"{archive.name}/{name}", reason)
            root, place = Path(folder.name), "" if is_alone else ARCHIVE.sub("/", archive.name)
            while len(inside := _entries(root)) == 1 and inside[0].is_dir():
                if not is_alone and inside[0].name != PurePosixPath(place).name:
                    break  # among several archives, it may name a class or a split
                root = inside[0]
            if [entry.name for entry in inside] == [PurePosixPath(place).name]:  # such as a.csv.zip
                place = place.removesuffix(f"{inside[0].name}/")
            members = _walk(root, place, source)
            if _is_copy(archive, members, loose, place):
                source.skips.left_out(archive.name, "its files are also here unpacked")
            else:
                source.files += members


def _entries(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not _CLUTTER.fullmatch(path.name)]


def _is_copy(
    archive: SourceFile, members: list[SourceFile], loose: list[SourceFile], place: str
) -> bool:
    """Whether the loose files hold all of the archive. Raise if it is another version of them."""
    members = [file for file in members if not is_paperwork(file.name)]
    sizes = {file.path.stat().st_size for file in members}
    contents = {file_digest(file.path) for file in loose if file.path.stat().st_size in sizes}
    new = [file for file in members if not contents or file_digest(file.path) not in contents]
    names, beside = {file.name for file in loose}, posixpath.dirname(archive.name)
    unpacked_as = (
        name
        for file in members
        for name in (file.name, posixpath.join(beside, file.name.removeprefix(place)))
    )
    if new and (twin := next(filter(names.__contains__, unpacked_as), None)):
        raise StageworkError(
            f"{archive.name} has {twin} too, but is no copy of the unpacked files: they lack its "
            f"{new[0].name.removeprefix(place)}, or have another. Move one version out of the data."
        )
    return not new


def _refuse_pointers(files: list[SourceFile]) -> None:
    for file in files:
        if file.path.stat().st_size < 200 and file.path.read_bytes().startswith(_LFS_POINTER):
            raise StageworkError(
                f"{file.name} is a Git LFS pointer, not the file itself. Run 'git lfs pull' where "
                "it came from, and copy it again."
            )


def _with_readable_names(source: Source, encoding: str | None) -> list[SourceFile]:
    foreign = {file.name for file in source.files if re.search("[\udc80-\udcff]", file.name)}
    if foreign:
        parts = sorted({part for name in foreign for part in name.split("/") if not part.isascii()})
        encoding = encoding or detect_encoding(os.fsencode("\n".join(parts)))
        sample = os.fsencode(parts[0]).decode(encoding, "backslashreplace")
        source.skips.notes.warn(
            f"Some names are not UTF-8. They are read as {encoding}, which gives '{sample}' "
            "(the task's ingest.encoding)."
        )
    named: dict[str, Path] = {}
    for file in sorted(source.files, key=lambda file: file.name):
        name = file.name
        if name in foreign:
            name = os.fsencode(name).decode(encoding or "utf-8", "backslashreplace")
        if named.setdefault(name := unicodedata.normalize("NFC", name), file.path) != file.path:
            source.skips.bad(name, "another file has the same name")
    return [SourceFile(name, path) for name, path in sorted(named.items())]


def is_path(inputs: object) -> bool:
    return isinstance(inputs, str | os.PathLike)


def input_source(inputs: Any, nested: bool = True) -> Source:
    """List the files of a path, or of a list of files."""
    if inputs is None:
        raise StageworkError("this task needs an input: a file, a folder or an archive.")
    listed = [inputs] if is_path(inputs) else list(inputs)
    if hasattr(inputs, "keys") or not all(map(is_path, listed)):
        raise StageworkError("this task takes a file, a folder, an archive or a list of files.")
    given = [Path(path).expanduser() for path in listed]
    for path in given:
        if not os.path.exists(path):
            raise StageworkError(f"the input {shortened(str(path), 300)} does not exist.")
    if is_path(inputs) or len(given) == 1:
        return open_source(given[0], nested=nested)
    root = os.path.commonpath([path.absolute().parent for path in given] or [Path()])
    return Source([SourceFile(os.path.relpath(path.absolute(), root), path) for path in given])


def input_paths(inputs: Any, options: Mapping[str, Any]) -> Iterator[Path]:
    """Yield the files and folders among what a predictor is given."""
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = (os.path.expanduser(value) for value in (*given, *options.values()) if is_path(value))
    yield from map(Path, filter(os.path.exists, paths))
