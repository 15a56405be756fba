"""The manifest: a table that lists each example's files, for a layout that nothing else reads."""

from collections.abc import Iterable, Sequence

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.files import write_csv
from stagework.sources.files import SourceFile

UNLISTED = "the manifest does not list it"


def is_manifest(file: SourceFile) -> bool:
    return file.path.name.lower().partition(".")[0] == "manifest"


def with_draft(
    error: StageworkError, names: Sequence[str], truths: Iterable[str], data: str
) -> StageworkError:
    """Write a manifest of these files, and add to the error how to finish it."""
    header = ["path", *truths, "group", "split"]
    rows = ([f"./{name}" if name[0] in "=+-@" else name, *[""] * len(header[1:])] for name in names)
    write_csv(paths.DRAFT_MANIFEST, header, rows)
    return StageworkError(
        f"{error}\nFor any layout you can list the examples in a manifest. A draft with the "
        f"{len(names):,} files is in {paths.DRAFT_MANIFEST}.\nFill in its column "
        f"{' or '.join(header[1:-2])}, delete other rows, and save it as manifest.csv in {data}."
    )
