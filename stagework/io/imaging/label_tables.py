"""A table that gives labels to files or folders."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from stagework.config.data import LabelTableSettings
from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.io.imaging.arrays import array_label_cells, is_array_file
from stagework.io.labels.column import LabelCells, LabelColumn, NoLabels
from stagework.io.sources.files import Source, SourceFile, open_source
from stagework.io.sources.skips import Skips
from stagework.io.tables.read import read_rows
from stagework.io.tables.rows import Columns, NoHeader, column_key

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
    """Find the columns of the path, the labels and any group, in that order."""
    keys, places = [column_key(name) for name in header], []
    labels = [("label", name) for name in settings.label_columns or [""]]
    for role, given in [("path", settings.path), *labels, ("group", settings.group)]:
        usual = (*_USUAL[role], *(settings.more_label_names if role == "label" else ()))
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


def _rows(
    source: Source, settings: LabelTableSettings, labels: LabelColumn, skips: Skips
) -> Iterator[tuple[str, str, int, list[str]]]:
    """Each row's folder, table, line and cells."""
    choose = labels.watching(partial(_choose, settings=settings))
    for table in filter(is_label_table, source.files):
        try:
            for sheet, line, cells, fault in read_rows(table.path, choose):
                place = f"{table.name}/{sheet}" if sheet else table.name
                if fault:
                    skips.bad(place, fault, line)
                else:
                    yield table.name.rpartition("/")[0], place, line, cells
        except NoHeader as error:
            raise NoLabels(
                f"{table.name}: the columns of paths and labels cannot be told. Found: "
                f"{listing(error.found)}. Name them in {labels.key}.path and .label.",
                error.found,
            ) from None
        except Unreadable as error:
            raise StageworkError(f"{table.name}: {error}.") from None


def label_cells(
    source: Source, settings: LabelTableSettings, labels: LabelColumn
) -> Iterator[LabelCells]:
    """The labels of the source's arrays or tables as they are saved."""
    if any(map(is_array_file, source.files)):
        yield from array_label_cells(source, labels)
        return
    for _, table, _, cells in _rows(source, settings, labels, Skips()):
        yield table, cells[1 : 1 + labels.width]


def read_labels(
    source: Source,
    names: Iterable[str],
    settings: LabelTableSettings,
    labels: LabelColumn,
    skips: Skips,
) -> Iterator[Labelled]:
    """Match the table's rows to files. A path may be partial, in any case, or lack its ending."""
    unlabelled = dict.fromkeys(names)
    known = defaultdict(list)
    for name in unlabelled:
        for spelling in {_plain(name), re.sub(r"\.[a-z]+(\.gz)?$", "", _plain(name))}:
            parts = spelling.split("/")
            for start in range(len(parts)):
                known["/".join(parts[start:])].append(name)

    labels.survey(label_cells(source, settings, labels))
    end = 1 + labels.width
    for folder, table, line, cells in _rows(source, settings, labels, skips):
        path = _plain(f"{folder}/{cells[0]}")
        matches = known.get(path) or known.get(_plain(cells[0]), [])
        matches = [name for name in matches if _plain(name) == path] or matches
        if len(matches) != 1:
            cause = "several files" if matches else "no file here"
            skips.bad(table, f"{cells[0]} names {cause}", line)
        elif (label := labels.read(table, cells[1:end], line)) is not None:
            unlabelled.pop(matches[0], None)
            yield Labelled(matches[0], table, label, "".join(cells[end:]).casefold())
    for name in unlabelled:
        skips.left_out(name, "no row of the table labels it")
