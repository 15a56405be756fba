"""Run a reader over a source, write its examples, and check what it skipped."""

from collections import Counter
from contextlib import closing, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from stagework.config.data import DataSections, LabelTableSettings
from stagework.core import paths
from stagework.core.errors import StageworkError, UnknownLayout
from stagework.sources.files import Source
from stagework.sources.labels.column import LabelColumn, NoLabels, read_flag
from stagework.sources.manifest import with_draft
from stagework.sources.skips import Skips, check_losses
from stagework.sources.tables.wanted import has_label_name
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter
from stagework.store.label_kinds import kind_named
from stagework.store.labels import label_kind
from stagework.task import Reader

_ROWS_OF_A_FLAG = 500  # that are checked, once a 1 has been seen


def flag_columns(reader: Any, source: Source, error: NoLabels) -> list[str]:
    """Find the 0/1 columns of a table that has no label column, if it has several of them."""
    if not hasattr(reader, "label_cells") or reader.settings.ingest.label:
        return []
    if has_label_name(error.header):
        return []
    flags = [name for name in error.header if _is_flag(reader, source, name)]
    return flags if len(flags) > 1 else []


def with_label(sections: DataSections, names: list[str]) -> DataSections:
    ingest = sections.ingest.model_copy(update={"label": names})
    return sections.model_copy(update={"ingest": ingest})


def _is_flag(reader: Any, source: Source, name: str) -> bool:
    sections: Any = with_label(reader.settings, [name])
    rows = type(reader)(sections).label_cells(source, LabelColumn(sections.ingest, "", Skips()))
    seen: set[bool | None] = set()
    with suppress(StageworkError), closing(rows):
        for count, (_, cells) in enumerate(rows):
            seen.add(read_flag(cells[0]))
            if None in seen or (True in seen and count > _ROWS_OF_A_FLAG):
                break
    return True in seen and None not in seen


def ingest(reader: Reader[Any], source: Source, task: str, data: str, root: Path = Path()) -> int:
    """Write the examples, the skipped inputs and the notes under `root`. Return how many."""
    skips = deepcopy(source.skips)
    try:
        return _ingest(reader, source, task, data, root)
    except UnknownLayout as error:
        if root != Path() or not hasattr(reader, "draft_manifest"):  # only a project keeps a draft
            raise
        names, truths = reader.draft_manifest(source)
        raise with_draft(error, names, truths, data) from None
    except NoLabels as error:
        source.skips = skips
        if not (flags := flag_columns(reader, source, error)):
            raise
    reader.settings, reader.meta = with_label(reader.settings, flags), {}
    return _ingest(reader, source, task, data, root)


def _ingest(reader: Reader[Any], source: Source, task: str, data: str, root: Path) -> int:
    with TableWriter(root / paths.EXAMPLES) as writer:
        files = [file.name for file in source.files]
        skips = source.skips
        labels = Counter[str]()
        for block in reader.read(source, skips):
            writer.append(Table({"group": block["id"], **block}))
            skips.used(*block["file"])
            if kind_named(label_kind(reader.meta)).has_names:
                labels.update(label for label in block.get("label", ()) if isinstance(label, str))
            del block  # a large scan must go before the next is read
        # What `split` needs of these settings. Only a task that reads tables has the last two.
        settings = reader.settings.ingest.model_dump(include={"patient", "group", "time"})
        has_paths = isinstance(reader.settings.ingest, LabelTableSettings)
        steering = {"key": f"tasks.{task}.ingest", "has_paths": has_paths, **settings}
        writer.meta = reader.meta | {"steering": steering | reader.meta.get("steering", {})}
        skips.balance(files, writer.rows)
        # Only a project keeps these files, so only there may a message point to them.
        skips.report(root / paths.SKIPPED, root / paths.INGEST_NOTES, are_kept=root == Path())
        kept = Counter[str]()
        if "label_kind" in reader.meta:
            kind = kind_named(reader.meta["label_kind"])
            for label, count in labels.items():
                kept.update(dict.fromkeys(kind.parts(label), count))
        key = f"tasks.{task}.ingest.max_bad_share"
        check_losses(skips, writer.rows, kept, data, reader.settings.ingest.max_bad_share, key)
    return writer.rows
