"""The files that a predictor reads and writes."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from stagework.core.errors import StageworkError
from stagework.io.sources.files import Source, SourceFile, open_source


def is_path(inputs: object) -> bool:
    return isinstance(inputs, str | os.PathLike)


def input_source(inputs: Any, nested: bool = True) -> Source:
    """The files of a path, or of a list of files."""
    if inputs is None:
        raise StageworkError("this task needs an input: a file, a folder or an archive.")
    given = [Path(path).expanduser() for path in ([inputs] if is_path(inputs) else inputs)]
    for path in given:
        if not os.path.exists(path):
            raise StageworkError(f"the input {path} does not exist.")
    if is_path(inputs) or len(given) == 1:
        return open_source(given[0], nested=nested)
    root = os.path.commonpath([path.absolute().parent for path in given] or [Path()])
    return Source([SourceFile(os.path.relpath(path.absolute(), root), path) for path in given])


def input_paths(inputs: Any, options: Mapping[str, Any]) -> Iterator[Path]:
    """The files and folders among what a predictor is given."""
    given = inputs if isinstance(inputs, list | tuple) else [inputs]
    paths = (os.path.expanduser(own) for own in (*given, *options.values()) if is_path(own))
    yield from map(Path, filter(os.path.exists, paths))
