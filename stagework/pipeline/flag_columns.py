"""Finding the 0/1 columns that hold a table's labels, where no column is named like a label."""

from contextlib import closing, suppress
from typing import Any

from stagework.config.data import DataSections
from stagework.core.errors import StageworkError
from stagework.io.labels.column import LabelColumn, NoLabels
from stagework.io.labels.lists import read_flag
from stagework.io.sources.files import Source
from stagework.io.sources.skips import Skips
from stagework.io.tables.text_columns import has_label_name

_ROWS_OF_A_FLAG = 500  # that are checked, once a 1 has been seen


def flag_columns(reader: Any, source: Source, error: NoLabels) -> list[str]:
    """Those of the table that the reader found no labels in. Empty unless there are several."""
    if not hasattr(reader, "label_cells") or reader.settings.ingest.label:
        return []
    if has_label_name(error.found):
        return []
    flags = [name for name in error.found if _is_flag(reader, source, name)]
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
