"""Unpack the images and recordings in a Parquet table, to read them like files beside it."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from stagework.core.errors import Unreadable
from stagework.sources.annotations.hugging_face import embedded_files
from stagework.sources.files import Source, SourceFile
from stagework.sources.tables.parquet import opened_parquet


def files_inside(file: SourceFile) -> Iterator[tuple[str, bytes]]:
    if file.ending == ".parquet":
        # Reading the table's rows will name any fault.
        with suppress(Unreadable), opened_parquet(file.path) as table:
            for name, content in embedded_files(table, file.path.name):
                yield posixpath.join(posixpath.dirname(file.name), name), content


def with_embedded_files(source: Source) -> Source:
    inside: list[SourceFile] = []
    for name, content in (own for file in source.files for own in files_inside(file)):
        if not inside:
            source.unpacked.append(TemporaryDirectory())
        (path := Path(source.unpacked[-1].name, str(len(inside)))).write_bytes(content)
        inside.append(SourceFile(name, path))
    return replace(source, files=[*source.files, *inside])
