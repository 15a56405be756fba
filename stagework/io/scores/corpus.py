"""The scores that come with the music21 package."""

import importlib.util
from pathlib import Path

from stagework.core.errors import StageworkError
from stagework.io.sources.files import Source, SourceFile


def corpus_source(*patterns: str) -> Source:
    package = importlib.util.find_spec("music21")
    root = Path(str(package and package.origin)).parent / "corpus"
    files = sorted(path for pattern in patterns for path in root.glob(pattern))
    if not files:
        raise StageworkError(
            "this set comes with music21, whose corpus is missing. Run 'make setup'."
        )
    return Source([SourceFile(path.relative_to(root).as_posix(), path) for path in files])
