"""Running a reader over a source, and keeping the account of what it used."""

from pathlib import Path
from typing import Any

from stagework.core import paths
from stagework.io.sources.files import Source
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter
from stagework.task import Reader


def ingest(reader: Reader[Any], source: Source, task: str, data: str, root: Path = Path()) -> int:
    """Write the examples, the skipped inputs and the notes under `root`. Return how many."""
    with TableWriter(root / paths.EXAMPLES) as writer:
        found, skips = [file.name for file in source.files], source.skips
        for block in reader.read(source, skips):
            writer.append(Table({"group": block["id"], **block}))
            skips.used(*block["file"])
            del block  # a large scan must go before the next is read
        writer.meta = reader.meta
        skips.balance(found, writer.rows)
        # Only a project keeps these files, so only there may a message point to them.
        skips.report(root / paths.SKIPPED, root / paths.INGEST_NOTES, are_kept=root == Path())
        key = f"tasks.{task}.ingest.max_bad_share"
        skips.check(writer.rows, data, reader.settings.ingest.max_bad_share, key)
    return writer.rows
