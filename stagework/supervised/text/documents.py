"""Read texts that have a file each, as in a folder for each class."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress

from stagework.core.errors import Unreadable
from stagework.sources.archives import DAMAGED_ARCHIVE
from stagework.sources.files import Source, SourceFile, is_paperwork
from stagework.sources.skips import Skips
from stagework.sources.streams import read_lines
from stagework.sources.tables.read import read_rows
from stagework.sources.tables.rows import LONGEST_CELL, Layout, as_text
from stagework.sources.tables.text_columns import choose_columns
from stagework.supervised.text.data_settings import Ingest


def document_files(source: Source) -> list[SourceFile]:
    return [
        file
        for file in source.files
        if file.ending in (".txt", "") and not (len(source.files) > 1 and is_paperwork(file.name))
    ]


def has_documents(source: Source, settings: Ingest) -> bool:
    """Whether most files are texts in subfolders. A `.txt` file can also be a table."""
    files = [file for file in document_files(source) if posixpath.dirname(file.name)]
    if settings.label_folder or not files:
        return bool(files)
    folders = {posixpath.dirname(file.name) for file in files}
    if settings.text or settings.label or len(files) <= max(len(source.files) / 2, len(folders)):
        return False
    return not _is_table(files[0], settings)


def has_loose_documents(source: Source, settings: Ingest) -> bool:
    """Whether most files are texts, though no folders give their classes."""
    files = document_files(source)
    return len(files) > len(source.files) / 2 and not _is_table(files[0], settings)


def _is_table(file: SourceFile, settings: Ingest) -> bool:
    with suppress(Unreadable):
        layout = Layout(settings.encoding, settings.separator)
        next(read_rows(file.path, lambda header: choose_columns(header, settings), layout), None)
        return True
    return False


def read_documents(
    files: list[SourceFile],
    encoding: str | None,
    skips: Skips,
    labels: dict[str, str],
) -> Iterator[tuple[str, str]]:
    """Yield each file's name and text, and list those that have none."""
    for file in files:
        try:
            yield file.name, read_document(file, encoding)
        except Unreadable as error:
            skips.failed(file.name, error, labels=[labels[file.name]])


def read_document(
    file: SourceFile, encoding: str | None, convert: Callable[[str], str] = as_text
) -> str:
    if file.path.stat().st_size > LONGEST_CELL:
        raise Unreadable(f"it is above the limit of {LONGEST_CELL:,} bytes")
    try:
        text = "\n".join(read_lines(file.path, encoding))
    except DAMAGED_ARCHIVE as error:
        raise Unreadable(f"it is cut off or damaged ({error})") from None
    if "\x00" in text:
        raise Unreadable("it is no text file")
    if not (text := convert(text)).strip():
        raise Unreadable("it is empty")
    return text
