"""A table that gives labels to files or folders."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from stagework.config.data import LabelTableSettings
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.io.imaging.arrays import is_array_file
from stagework.io.sources.files import Source, SourceFile, open_source
from stagework.io.sources.skips import Skips
from stagework.io.tables.read import read_rows
from stagework.io.tables.rows import Columns, NoHeader, column_key
from stagework.store.labels import canonical_label

_ENDINGS = (".csv", ".tsv", ".xlsx", ".jsonl")
_USUAL = {
    "path": (
        "path",
        "filepath",
        "imagepath",
        "file",
        "filename",
        "image",
        "imageid",
        "scan",
        "series",
        "case",
        "id",
        "name",
        "patient",
        "patientid",
    ),
    "label": ("label", "class", "category", "target", "diagnosis", "person", "identity"),
    "group": ("group", "patient", "patientid", "subject"),
}


class NoLabels(StageworkError):
    """The table has no columns of paths and labels."""


@dataclass(frozen=True)
class Labelled:
    name: str  # of the file or folder, within the source
    table: str
    label: str
    group: str


def is_label_table(file: SourceFile) -> bool:
    return file.ending in _ENDINGS


def with_neighbours(source: Source) -> Source:
    """If the source is just a label table, add the files from the table's folder."""
    (table, *others) = source.files
    if others or not is_label_table(table):
        return source
    files = open_source(table.path.parent).files
    around = [file for file in files if not is_label_table(file) and not is_array_file(file)]
    return Source([table, *around], unpacked=source.unpacked)


def _choose(header: Sequence[str], settings: LabelTableSettings) -> Columns | None:
    keys, places = [column_key(name) for name in header], []
    for role, usual in _USUAL.items():
        given = getattr(settings, role)
        found = [key for key in ([column_key(given)] if given else usual) if key in keys]
        if found:
            places.append(keys.index(found[0]))
        elif given or role != "group":
            return None
    return Columns(places)


def _plain(path: str) -> str:
    return "/".join(
        part for part in path.casefold().replace("\\", "/").split("/") if part not in ("", ".")
    )


def read_labels(
    source: Source, names: Iterable[str], settings: LabelTableSettings, skips: Skips
) -> Iterator[Labelled]:
    """Match the table's rows to files. A path may be partial, in any case, or lack its ending."""
    unlabelled = dict.fromkeys(names)
    known = defaultdict(list)
    for name in unlabelled:
        for spelling in {_plain(name), re.sub(r"\.[a-z]+(\.gz)?$", "", _plain(name))}:
            parts = spelling.split("/")
            for start in range(len(parts)):
                known["/".join(parts[start:])].append(name)

    for table in filter(is_label_table, source.files):
        folder = table.name.rpartition("/")[0]
        try:
            for sheet, line, cells, fault in read_rows(
                table.path, partial(_choose, settings=settings)
            ):
                place = f"{table.name}/{sheet}" if sheet else table.name
                if fault:
                    skips.bad(place, fault, line)
                    continue
                matches = known.get(_plain(f"{folder}/{cells[0]}")) or known.get(
                    _plain(cells[0]), []
                )
                exact = [name for name in matches if _plain(name) == _plain(f"{folder}/{cells[0]}")]
                if len(matches := exact or matches) != 1:
                    skips.bad(
                        place,
                        f"{cells[0]} names {'several files' if matches else 'no file here'}",
                        line,
                    )
                elif not cells[1]:
                    skips.left_out(place, "the label is empty", line)
                else:
                    unlabelled.pop(matches[0], None)
                    yield Labelled(
                        matches[0], place, canonical_label(cells[1]), "".join(cells[2:]).casefold()
                    )
        except NoHeader as error:
            raise NoLabels(
                f"{table.name}: the columns of paths and labels cannot be told. Found: "
                f"{listing(error.found)}. Name them in the task's ingest.path and ingest.label."
            ) from None
        except Unreadable as error:
            raise StageworkError(f"{table.name}: {error}.") from None
    for name in unlabelled:
        skips.left_out(name, "no row of the table labels it")
