"""Columns of examples: plain arrays, ragged arrays and strings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths. Row i is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: Sequence[int] | np.ndarray) -> Self:
        return cls(values, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Any:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def grid(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Indices into `values` for the rows, padded to the longest, and which of them are real."""
        starts, ends = self.offsets[rows, None], self.offsets[rows + 1, None]
        index = starts + np.arange((ends - starts).max())
        return np.minimum(index, ends - 1), index < ends

    def take(self, rows: np.ndarray) -> Self:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        if len(rows) and lengths.mean() > 64:  # slices beat an index per value
            values = np.concatenate([Ragged.__getitem__(self, row) for row in rows])
        else:
            values = self.values[np.repeat(starts, lengths) + ranges(lengths)]
        return self.from_lengths(values, lengths)


class Strings(Ragged):
    """Texts, held as UTF-8."""

    def __getitem__(self, row: int) -> str:
        return str(super().__getitem__(row).tobytes(), "utf-8")

    def __iter__(self) -> Iterator[str]:
        content, bounds = self.values.tobytes(), self.offsets.tolist()
        return (content[start:end].decode() for start, end in pairwise(bounds))


def ranges(lengths: np.ndarray) -> np.ndarray:
    """0..n-1 for each length n, end to end."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def as_column(values: Any) -> np.ndarray | Ragged:
    """A list of strings becomes `Strings`, a list of arrays `Ragged`, and the rest an array."""
    if isinstance(values, np.ndarray | Ragged):
        return values
    if isinstance(values[0], str):
        encoded = [text.encode("utf-8", "replace") for text in values]
        content = np.frombuffer(b"".join(encoded), np.uint8)
        return Strings.from_lengths(content, [len(text) for text in encoded])
    if isinstance(values[0], np.ndarray):
        return Ragged.from_lengths(np.concatenate(values), [len(row) for row in values])
    return np.asarray(values)


class Table:
    """Named columns of one length, and JSON facts about them in `meta`."""

    def __init__(self, columns: Mapping[str, Any], meta: dict[str, Any] | None = None) -> None:
        self.columns = {name: as_column(values) for name, values in columns.items()}
        self.meta = meta or {}
        lengths = {name: len(column) for name, column in self.columns.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns differ in length: {lengths}")

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __getitem__(self, name: str) -> Any:
        return self.columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    @property
    def nbytes(self) -> int:
        return sum(values_of(column).nbytes for column in self.columns.values())

    def select(self, *names: str) -> "Table":
        return Table({name: self.columns[name] for name in names}, self.meta)

    def take(self, rows: np.ndarray) -> "Table":
        return Table(
            {
                name: column.take(rows) if isinstance(column, Ragged) else column[rows]
                for name, column in self.columns.items()
            },
            self.meta,
        )

    def blocks(
        self, rows: np.ndarray, nbytes: int = 1 << 21
    ) -> Iterator[tuple[np.ndarray, "Table"]]:
        """The given rows and their content, about `nbytes` at a time."""
        size = max(1, nbytes * len(self) // max(self.nbytes, 1))
        for start in range(0, len(rows), size):
            yield rows[start : start + size], self.take(rows[start : start + size])


def each(table: Table, rows: np.ndarray, *names: str) -> Iterator[Any]:
    """The rows' values in these columns, a block and a column at a time."""
    for _, block in table.select(*names).blocks(rows):
        for name in names:
            yield from block[name]


def values_of(column: np.ndarray | Ragged) -> np.ndarray:
    return column.values if isinstance(column, Ragged) else column
