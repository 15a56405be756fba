"""Tell which task suits the user's files, for `stagework init`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from stagework.config import registry
from stagework.config.data import TextTableSettings
from stagework.core.errors import StageworkError, Unreadable
from stagework.core.names import column_key
from stagework.inputs.image.files import ENDINGS as IMAGE_ENDINGS
from stagework.inputs.volume.dicom import is_dicom
from stagework.inputs.volume.scans import SCAN_ENDING
from stagework.sources.annotations.tools import of_examples, tool_of
from stagework.sources.arrays import input_shapes, is_array_file
from stagework.sources.embedded_files import files_inside
from stagework.sources.files import Source, SourceFile, is_paperwork
from stagework.sources.labels.split_columns import SPLIT_NAMES
from stagework.sources.spans.files import has_spans
from stagework.sources.tables.read import ENDINGS as TABLE_ENDINGS
from stagework.sources.tables.read import read_rows
from stagework.sources.tables.rows import Columns, Layout, NoHeader
from stagework.sources.tables.text_columns import TextColumns
from stagework.supervised.audio.reader import is_recording
from stagework.supervised.table.kinds import IGNORED, infer_kind
from stagework.supervised.text.data_settings import Ingest
from stagework.supervised.text.documents import has_documents

_SAMPLED_ROWS, _SAMPLED_FILES = 2000, 20
_MOST_CHANNELS = 4  # an array's last axis holds colours up to this length, and else slices


class TableInputs(NamedTuple):
    label: str | None
    kinds: dict[str, str]  # of the columns that a model could learn from

    def beyond(self, kind: str) -> list[str]:
        """List the columns that a task with one input of this kind would not use."""
        used = next((name for name in self.kinds if self.kinds[name] == kind), None)
        # A date alone is more often the row's time stamp than a reason for its label.
        return [name for name in self.kinds if name != used and self.kinds[name] != "date"]


def infer_task(source: Source) -> str:
    files = [file for file in source.files if not is_paperwork(file.name)]
    sounds = sum(map(is_recording, files))
    if sounds > sum(file.ending in IMAGE_ENDINGS for file in files):
        return "audio"  # even beside a table, whose other columns mostly describe the collecting
    if has_spans(source, Ingest()):
        return "text"
    if has_documents(source, Ingest()):
        is_scan = any(is_dicom(file.path) for file in files[:_SAMPLED_FILES])
        return "volumes" if is_scan else "text"
    music = registry.plugin("tasks", "orchestration", "reader")
    counts = Counter(
        images=sum(file.ending in IMAGE_ENDINGS for file in files),
        volumes=sum(bool(SCAN_ENDING.search(file.name)) or file.ending == ".dcm" for file in files),
        scores=sum(map(music.is_score, files)),
        table=int(any(file.ending in TABLE_ENDINGS for file in files)),
    )
    for shape in (shape for file in files if is_array_file(file) for shape in input_shapes(file)):
        is_volume = len(shape) > 4 or (len(shape) == 4 and min(shape[1], shape[3]) > _MOST_CHANNELS)
        counts["volumes" if is_volume else "images"] += shape[0]
    for name, _ in filter(
        None, (next(files_inside(file), None) for file in files[:_SAMPLED_FILES])
    ):
        return "audio" if name.endswith(".wav") else "images"
    if not counts.total() and any(is_dicom(file.path) for file in files[:_SAMPLED_FILES]):
        return "volumes"
    if not counts.total() and len(files) > 1:
        raise StageworkError(
            "--data: there is no table, image, recording, scan or score to tell the task by. "
            "Give --task."
        )
    commonest = counts.most_common(1)[0][0] if counts.total() else "table"
    if commonest == "scores":
        return "orchestration" if music.has_ensembles(files) else "melody"
    if commonest == "volumes":
        return commonest
    table = table_inputs(source, {})
    if commonest == "images":
        is_table = table and table.label and "image" in table.kinds.values()
        return "table" if table and is_table and table.beyond("image") else commonest
    return (
        "text" if table and "text" in table.kinds.values() and not table.beyond("text") else "table"
    )


def table_inputs(source: Source, ingest: Mapping[str, Any]) -> TableInputs | None:
    """Infer the columns' kinds from the first rows of the largest table, if it can be read."""
    tables = (
        file
        for file in source.files
        if len(source.files) == 1 or (file.ending in TABLE_ENDINGS and not is_paperwork(file.name))
    )
    if not (file := max(tables, key=lambda file: file.path.stat().st_size, default=None)):
        return None
    known = {key: ingest[key] for key in ingest.keys() & TextTableSettings.model_fields}
    settings = TextTableSettings.model_validate(known)
    with suppress(Unreadable):
        cells = _first_cells(file, Layout(settings.encoding, settings.separator))
        wanted, names = TextColumns(settings), list(cells)
        keys = list(map(column_key, names))
        found = wanted.find_in_export(names)
        label_places = found.label if found else wanted.label_places(keys)
        labels = [names[place] for place in label_places if place is not None]
        places = {role: at for role, at in wanted.input_places(keys).items() if at is not None}
        texts = [names[place] for place in places.values()]
        if "text_pair" in places:  # the other columns of a set of pairs are about how it was made
            return TableInputs(next(iter(labels), None), {texts[0]: "text"})
        unused = {*SPLIT_NAMES, *settings.steering_keys, *map(column_key, labels)}
        unused |= {"id"} if tool_of(names) else set()  # it repeats for each annotator
        kinds = dict.fromkeys(texts[:1], "text") | {
            name: infer_kind(name, cells[name]).name
            for name, kept in zip(names, of_examples(names), strict=True)
            if kept == name not in texts and column_key(name) not in unused
        }
        used = {name: kind for name, kind in kinds.items() if kind != IGNORED}
        return TableInputs(labels[0] if len(labels) == 1 else None, used)
    return None


def _first_cells(file: SourceFile, layout: Layout) -> dict[str, list[str]]:
    """Read the first rows by column. The header is the first line with the most names."""
    header: Sequence[str] = ()
    try:
        next(read_rows(file.path, lambda names: None, layout), None)
    except NoHeader as error:
        header = error.found

    def choose(names: Sequence[str]) -> Columns | None:
        if not set(header) <= set(names):
            return None
        return Columns(list(map(names.index, header)), blanks_nested=True)

    rows = (row.cells for row in read_rows(file.path, choose, layout) if row.line and not row.fault)
    return dict(
        zip(header, map(list, zip(*islice(rows, _SAMPLED_ROWS), strict=True)), strict=False)
    )
