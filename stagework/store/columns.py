"""Columns of examples: plain arrays, ragged arrays and strings."""

import mmap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count, pairwise
from typing import IO, Any, Self

import numpy as np

_REGION = 1 << 21  # touching one byte may bring in this many
_BLOCK_BYTES = 1 << 21


class MappedFile(mmap.mmap):
    """A read-only memory map, whose pages can safely be dropped from memory."""


def map_file(file: IO[bytes]) -> MappedFile:
    return MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)


def _file_of(array: np.ndarray) -> MappedFile | None:
    base: object = array
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, MappedFile) else None


def release(array: np.ndarray) -> None:
    """Drop the pages of the array's mapped file from memory. The array stays readable."""
    if (file := _file_of(array)) is not None:
        file.madvise(mmap.MADV_DONTNEED)


def gather(values: np.ndarray, index: np.ndarray, nbytes: int) -> np.ndarray:
    """Return `values[index]`, with about `nbytes` of the file in memory at a time."""
    if index.size and not 0 <= index.min() <= index.max() < len(values):
        raise IndexError(f"rows {index.min()} to {index.max()} are not all among {len(values)}")
    file = _file_of(values)
    if file is None or values.nbytes <= min(nbytes, _REGION) or not index.size:
        return values.take(index, axis=0)
    rows, places = np.unique(index, return_inverse=True)
    starts = (
        values.ctypes.data - np.frombuffer(file, np.uint8).ctypes.data + rows * values.strides[0]
    )
    _request(file, starts, starts + values.strides[0])

    regions = np.cumsum(np.diff(starts // _REGION, prepend=-1) > 0) - 1
    pieces = []
    for piece in np.split(rows, np.flatnonzero(np.diff(regions // max(nbytes // _REGION, 1))) + 1):
        pieces.append(values.take(piece, axis=0))
        release(values)
    return np.concatenate(pieces)[places.reshape(index.shape)]


def _request(file: mmap.mmap, starts: np.ndarray, ends: np.ndarray) -> None:
    """Prefetch exactly these bytes. By default, the system would read far around each range."""
    starts = starts - starts % mmap.PAGESIZE
    gaps = np.flatnonzero(starts[1:] > ends[:-1])
    for start, end in zip(
        starts[np.append(0, gaps + 1)].tolist(), ends[np.append(gaps, -1)].tolist(), strict=True
    ):
        file.madvise(mmap.MADV_WILLNEED, start, end - start)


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
        for block in self._blocks():
            yield from (block[row] for row in range(len(block)))

    def _blocks(self) -> Iterator[Self]:
        """Yield views of all rows in blocks, releasing the file's pages after each block."""
        size = max(1, _BLOCK_BYTES * len(self) // (self.values.nbytes + self.offsets.nbytes))
        for first in range(0, len(self), size):
            offsets = self.offsets[first : first + size + 1]
            yield type(self)(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
            release(self.values)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def grid(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' indices into `values`, padded to the longest, and which are real."""
        starts, ends = self.offsets[rows, None], self.offsets[rows + 1, None]
        index = starts + np.arange((ends - starts).max())
        return np.minimum(index, ends - 1), index < ends

    def take(self, rows: np.ndarray) -> Self:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        ends = starts + lengths
        gaps = np.flatnonzero(starts[1:] != ends[:-1])
        if lengths.sum() > 64 * (len(gaps) + 1):  # slices of adjoining rows beat an index per value
            runs = zip(starts[np.append(0, gaps + 1)], ends[np.append(gaps, -1)], strict=True)
            values = np.concatenate([self.values[start:end] for start, end in runs])
        else:
            values = self.values[np.repeat(starts, lengths) + ranges(lengths)]
        return self.from_lengths(values, lengths)


class Strings(Ragged):
    """Texts, held as UTF-8."""

    def __getitem__(self, row: int) -> str:
        return str(super().__getitem__(row).tobytes(), "utf-8")

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(map(Strings._texts, self._blocks()))

    def _texts(self) -> list[str]:
        content, bounds = self.values.tobytes(), pairwise(self.offsets.tolist())
        if content.isascii():
            whole = content.decode()
            return [whole[start:end] for start, end in bounds]
        return [content[start:end].decode() for start, end in bounds]

    def numbered(self) -> tuple[list[str], np.ndarray]:
        """Return the distinct texts in order of appearance, and each row's index among them."""
        places: defaultdict[str, int] = defaultdict(count().__next__)
        numbers = np.fromiter(map(places.__getitem__, self), np.int64, len(self))
        return list(places), numbers


def ranges(lengths: np.ndarray) -> np.ndarray:
    """Concatenate `arange(n)` for each length n."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def as_column(values: Any) -> np.ndarray | Ragged:
    """Convert a list of strings to `Strings`, a list of arrays to `Ragged`, else to an array."""
    if isinstance(values, np.ndarray | Ragged):
        return values
    if isinstance(values[0], str):
        whole = "".join(values)
        sized = values if whole.isascii() else [text.encode("utf-8", "replace") for text in values]
        content = np.frombuffer(whole.encode("utf-8", "replace"), np.uint8)
        return Strings.from_lengths(content, list(map(len, sized)))
    if isinstance(values[0], np.ndarray):
        joined = np.concatenate(values) if len(values) > 1 else values[0]  # a scan is large
        return Ragged.from_lengths(joined, [len(row) for row in values])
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
        columns = self.columns.values()
        offsets = sum(column.offsets.nbytes for column in columns if isinstance(column, Ragged))
        return offsets + sum(values_of(column).nbytes for column in columns)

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

    def release(self) -> None:
        """Drop the pages of the table's mapped file from memory."""
        for column in self.columns.values():
            release(values_of(column))

    def blocks(
        self, rows: np.ndarray, nbytes: int = _BLOCK_BYTES
    ) -> Iterator[tuple[np.ndarray, "Table"]]:
        """Yield the given rows and their content, about `nbytes` at a time."""
        size = max(1, nbytes * len(self) // max(self.nbytes, 1))
        for start in range(0, len(rows), size):
            block = self.take(rows[start : start + size])
            self.release()
            yield rows[start : start + size], block


def each(table: Table, rows: np.ndarray, *names: str) -> Iterator[Any]:
    """Yield the rows' values in these columns, a block and a column at a time."""
    blocks = table.select(*names).blocks(rows)
    return chain.from_iterable(block[name] for _, block in blocks for name in names)


def values_of(column: np.ndarray | Ragged) -> np.ndarray:
    return column.values if isinstance(column, Ragged) else column


def concatenated(parts: Sequence[Any]) -> np.ndarray | Ragged:
    """Join the parts of one column."""
    values = np.concatenate([values_of(part) for part in parts])
    if not isinstance(parts[0], Ragged):
        return values
    return parts[0].from_lengths(values, np.concatenate([part.lengths for part in parts]))
