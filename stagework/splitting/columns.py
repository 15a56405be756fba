"""Read what may steer the split: the rows' other cells, their labels, and the task's settings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import numpy as np

from stagework.config.data import PATIENT_IN_PATH
from stagework.core.errors import StageworkError, listing
from stagework.core.names import column_key
from stagework.store.columns import Table
from stagework.store.label_kinds import kind_named
from stagework.store.labels import label_kind
from stagework.store.other_cells import FILE_PATH, OTHER_CELLS, cells_named, unpack

_SAMPLED_ROWS = 2000


@dataclass(frozen=True)
class Column:
    name: str
    values: list[str]  # the distinct cells, which may include the empty one
    places: np.ndarray  # each row's index in `values`

    @classmethod
    def of(cls, name: str, cells: Iterable[str]) -> "Column":
        numbers: defaultdict[str, int] = defaultdict(count().__next__)
        places = np.fromiter(map(numbers.__getitem__, cells), np.int64)
        return cls(name, list(numbers), places)


class Steering:
    def __init__(self, examples: Table, needs_named: bool = True) -> None:
        """Without `needs_named`, a column that a setting names and the data lacks is ignored."""
        settings = examples.meta.get("steering", {})
        self.examples = examples
        self.key: str = settings.get("key", "ingest")
        self.has_tables = "group" in settings  # whether the task has `group` and `time`
        has_files = FILE_PATH in examples or "documents" in examples.meta
        self.has_paths: bool = settings.get("has_paths", False) or has_files
        self.pattern: str = settings.get("patient", PATIENT_IN_PATH)
        self.group = self._named("group", settings.get("group"), needs_named)
        self.time = self._named("time", settings.get("time"), needs_named)
        if examples.meta.get("target") == "identity":  # its reader groups by person
            self.group = self.time = "none"

    def _named(self, setting: str, given: str | None, is_needed: bool) -> str | None:
        if given is None or given == "none":
            return given
        if names := self._spellings.get(column_key(given)):
            return names[0]
        if not is_needed:
            return None
        others = f" Other columns: {listing(self.samples)}." if self.samples else ""
        raise StageworkError(
            f"{self.key}.{setting}: the data has no column '{given}' with any value, apart from "
            f"the label.{others}"
        )

    @cached_property
    def _sampled(self) -> dict[str, list[str]]:
        cells = defaultdict(list)
        if OTHER_CELLS in self.examples:
            rows = np.random.default_rng(0).permutation(len(self.examples))[:_SAMPLED_ROWS]
            firsts = np.unique(self.files.places, return_index=True)[1][:_SAMPLED_ROWS]
            for packed in self.examples[OTHER_CELLS].take(np.union1d(rows, firsts)):
                for name, cell in unpack(packed):
                    cells[name].append(cell)
        return cells

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        """The names of each column, which two tables may spell differently."""
        names = defaultdict(list)
        for name in self._sampled:
            names[column_key(name)].append(name)
        return names

    @cached_property
    def samples(self) -> dict[str, list[str]]:
        """Some filled cells of each column, to rule columns out without reading them."""
        return {
            names[0]: [cell for name in names for cell in self._sampled[name]]
            for names in self._spellings.values()
        }

    def column(self, name: str) -> Column:
        names = self._spellings[column_key(name)]
        return Column.of(name, cells_named(self.examples[OTHER_CELLS], names))

    @cached_property
    def files(self) -> Column:
        return Column.of("file", self.examples["file"])

    @cached_property
    def paths(self) -> Column:
        """Each example's file, followed for a table's row by the first file that it names."""
        if FILE_PATH not in self.examples:
            return self.files
        both = zip(self.examples["file"], self.examples[FILE_PATH], strict=True)
        return Column.of("file", map("/".join, both))

    @cached_property
    def labels(self) -> Column | None:
        has_labels = "label" in self.examples and "label_kind" in self.examples.meta
        return Column.of("label", self.examples["label"]) if has_labels else None

    @cached_property
    def classes(self) -> Column | None:
        """The labels, if each example has one class that every split should hold."""
        is_class = kind_named(label_kind(self.examples.meta)).is_one_class
        return self.labels if is_class and "stratum" in self.examples else None


def distinct_pairs(first: np.ndarray, second: np.ndarray) -> int:
    return len(np.unique(first * (int(second.max()) + 1) + second)) if len(first) else 0


def numbered(values: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
