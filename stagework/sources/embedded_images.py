"""Unpack the images that a Parquet table holds, so that they read like files beside it."""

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


def images_inside(file: SourceFile) -> Iterator[tuple[str, bytes]]:
    if file.ending == ".parquet":
        # Reading the table's rows will name any fault.
        with suppress(Unreadable), opened_parquet(file.path) as table:
            for name, content in embedded_files(table, file.path.name):
                yield posixpath.join(posixpath.dirname(file.name), name), content


def with_embedded_images(source: Source) -> Source:
    images: list[SourceFile] = []
    for name, content in (image for file in source.files for image in images_inside(file)):
        if not images:
            source.unpacked.append(TemporaryDirectory())
        (path := Path(source.unpacked[-1].name, str(len(images)))).write_bytes(content)
        images.append(SourceFile(name, path))
    return replace(source, files=[*source.files, *images])
