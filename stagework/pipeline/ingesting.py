"""Running a reader over a source, and keeping the account of what it used."""

from collections import Counter
from copy import deepcopy
from pathlib import Path
from typing import Any

from stagework.core import paths
from stagework.io.labels.column import NoLabels
from stagework.io.sources.files import Source
from stagework.io.sources.losses import check_losses
from stagework.pipeline.flag_columns import flag_columns, with_label
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter
from stagework.store.labels import separate_labels
from stagework.task import Reader


def ingest(reader: Reader[Any], source: Source, task: str, data: str, root: Path = Path()) -> int:
    """Write the examples, the skipped inputs and the notes under `root`. Return how many."""
    skips = deepcopy(source.skips)
    try:
        return _ingest(reader, source, task, data, root)
    except NoLabels as error:
        source.skips = skips
        if not (flags := flag_columns(reader, source, error)):
            raise
    reader.settings, reader.meta = with_label(reader.settings, flags), {}
    return _ingest(reader, source, task, data, root)


def _ingest(reader: Reader[Any], source: Source, task: str, data: str, root: Path) -> int:
    with TableWriter(root / paths.EXAMPLES) as writer:
        found, skips, cells = [file.name for file in source.files], source.skips, Counter[Any]()
        for block in reader.read(source, skips):
            writer.append(Table({"group": block["id"], **block}))
            skips.used(*block["file"])
            if reader.meta.get("label_kind") != "number":
                cells.update(own for own in block.get("label", ()) if isinstance(own, str))
            del block  # a large scan must go before the next is read
        writer.meta = reader.meta
        skips.balance(found, writer.rows)
        # Only a project keeps these files, so only there may a message point to them.
        skips.report(root / paths.SKIPPED, root / paths.INGEST_NOTES, are_kept=root == Path())
        kept = cells if reader.meta.get("label_kind") == "class" else Counter()
        for cell in cells if reader.meta.get("label_kind") == "multilabel" else ():
            kept.update(dict.fromkeys(separate_labels(cell), cells[cell]))
        key, share = f"tasks.{task}.ingest.max_bad_share", reader.settings.ingest.max_bad_share
        check_losses(skips, writer.rows, kept, data, share, key)
    return writer.rows
