"""A file with its label, and the column of a table that names such files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from stagework.core.errors import Unreadable
from stagework.core.names import column_key
from stagework.sources.labels.column import LabelColumn
from stagework.sources.skips import Skips
from stagework.store.splits import NOT_GIVEN

_PATHS = (
    *("path", "filepath", "imagepath", "file", "filename", "image", "imageid", "scan", "series"),
    *("photo", "picture", "img", "audio", "recording", "clip", "wav", "fname"),
)
_OTHER_PATH = re.compile(r"(?!.*(mask|label|seg))((image|img|scan)(file|name)|.*(path|filename))")
_IDS = ("case", "id", "name", "patient", "patientid", "subject", "subjectid")


@dataclass(frozen=True)
class Labelled:
    name: str  # of the file or folder, within the source
    label: str
    table: str = ""
    line: int | None = None
    others: str = ""  # its rows' other cells, packed
    split: int = NOT_GIVEN
    files: Mapping[str, str] = field(default_factory=dict)  # its channels and masks, by column

    @property
    def file(self) -> str:
        """The table's and the file's name, in which `split` looks for the names of splits."""
        return f"{self.table}/{self.name}".lstrip("/")

    def failed(self, error: Unreadable, skips: Skips, column: LabelColumn) -> None:
        skips.failed(self.name, error, labels=column.kind.parts(self.label))
        if self.table:
            skips.left_out(self.table, "the file that the row names cannot be used", self.line)


def first_column(keys: Sequence[str], given: str | None, usual: Iterable[str]) -> int | None:
    wanted = [column_key(given)] if given else usual
    return next((keys.index(key) for key in wanted if key in keys), None)


def path_column(keys: Sequence[str], given: str | None) -> int | None:
    return first_column(keys, given, [*_PATHS, *filter(_OTHER_PATH.fullmatch, keys), *_IDS])
