"""The interface of a kind of label. Each target with a label column has one in its `cells.py`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from stagework.config import registry

if TYPE_CHECKING:
    from stagework.config.data import LabelSettings
    from stagework.sources.labels.spellings import Spellings

DEFAULT_KIND = "class"


class Evidence(IntEnum):
    """How strongly a column speaks for a guess. The strongest guess is taken."""

    NONE = 0
    HINT = 1
    PATTERN = 2  # across the cells, such as parts that recur
    VALUES = 3  # nearly every cell parses
    SYNTAX = 4  # the cells are written in a notation of this kind


class Guess(NamedTuple):
    kind: str
    evidence: Evidence
    reason: str  # continues the words "The labels"
    other: str | None = None  # the kind that they could also be


class LabelKind(ABC):
    """Parses a column's cells into labels, which are stored as one text for each example.

    An instance reads one column: `survey` every distinct cell, then `settle`, then `read`.
    The static methods need no column.
    """

    name: ClassVar[str]  # in the registry, and as `ingest.label_kind`
    plural: ClassVar[str]  # for messages
    is_one_class: ClassVar[bool] = False  # so a folder's name or a one-hot row can give a label
    has_names: ClassVar[bool] = True  # whether labels are made of names, which `parts` gives
    may_be_empty: ClassVar[bool] = False  # whether an empty cell is a label
    calibrates_apart: ClassVar[bool] = False  # on half of the validation split, kept from choosing
    strata_column: ClassVar[str | None] = None  # the examples' column that `split` balances

    def __init__(self, settings: LabelSettings, key: str, spellings: Spellings) -> None:
        """`key` is that of the task's `ingest` section, for messages."""
        self.settings = settings
        self.key = key
        self.spellings = spellings

    @staticmethod
    @abstractmethod
    def guess(cells: Counter[str], column: str) -> Guess | None:
        """Judge from the filled cells and the lower-case column name whether this kind fits."""

    @staticmethod
    def guess_from_flags(marks: set[int], columns: int) -> Guess | None:
        """Like `guess`, for 0/1 columns. `marks` has the numbers of ones that occur in a row."""
        return None

    @abstractmethod
    def survey(self, table: str, cell: str, count: int) -> None:
        """Take note of a cell, since how one reads can depend on the others."""

    def settle(self) -> list[str]:
        """Choose the format once all cells are surveyed, and return what was inferred."""
        return []

    @abstractmethod
    def read(self, table: str, cell: str) -> str:
        """Return the label to store, or raise `Unreadable`."""

    @abstractmethod
    def read_flags(self, table: str, marked: Sequence[str]) -> str:
        """Like `read`, for the names of the 0/1 columns that a row marks."""

    def is_total(self, table: str, cells: Iterable[str], label: str) -> bool:
        """Whether a row sums up those above it. Call it on a table's rows in their order."""
        return False

    @staticmethod
    @abstractmethod
    def parts(label: str) -> list[str]:
        """Split a stored label into its names."""

    @staticmethod
    def merge(labels: Sequence[str]) -> str | None:
        """Join the different labels of one example's rows, or return None if they conflict."""
        return None

    @staticmethod
    def spelt(label: str, spellings: Mapping[str, str]) -> str:
        """Give a stored label back in the user's spelling."""
        return spellings.get(label, label)


def kind_named(name: str) -> type[LabelKind]:
    return registry.plugin("targets", name, "cells").Cells
