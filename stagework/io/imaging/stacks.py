"""An array of many inputs, read a block at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import IO, Self

import numpy as np

from stagework.core.errors import StageworkError, Unreadable
from stagework.io.sources.archives import DAMAGED_ARCHIVE

_BLOCK_BYTES = 1 << 21


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, OSError, Unreadable, *DAMAGED_ARCHIVE) as error:
        raise StageworkError(f"{name} cannot be read: {str(error).rstrip('.')}.") from None


@dataclass(frozen=True)
class Stack:
    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Callable[[], Iterator[np.ndarray]]  # along the first axis

    @classmethod
    def of(cls, array: np.ndarray) -> Self:
        return cls(array.shape, array.dtype, lambda: iter([array]))

    @classmethod
    def in_file(
        cls,
        name: str,
        opened: Callable[[], AbstractContextManager[IO[bytes]]],
        start: int,
        shape: tuple[int, ...],
        dtype: np.dtype,
    ) -> Self:
        """Make a stack of values that lie row by row from the byte `start` to the end."""
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        size = max(1, _BLOCK_BYTES // max(row_bytes, 1))

        def blocks() -> Iterator[np.ndarray]:
            with reading(name), opened() as file:
                file.read(start)
                for first in range(0, shape[0], size):
                    rows = min(size, shape[0] - first)
                    if len(content := _read(file, rows * row_bytes)) < rows * row_bytes:
                        raise ValueError("it is cut off")
                    yield checked(np.frombuffer(content, dtype).reshape(rows, *shape[1:]), first)
                if file.read(1):
                    raise ValueError("it holds more values than its header says")

        return cls(shape, dtype, blocks)


def _read(file: IO[bytes], count: int) -> bytearray:
    """Read in pieces, since a damaged header may ask for more than fits in memory."""
    content = bytearray()
    while len(content) < count and (more := file.read(min(count - len(content), _BLOCK_BYTES))):
        content += more
    return content


def checked(values: np.ndarray, first_row: int = 0) -> np.ndarray:
    if values.dtype.kind not in "uifb":
        raise ValueError("its values are not numbers")
    if not (finite := np.isfinite(values)).all():
        row = first_row + np.unravel_index(finite.argmin(), finite.shape)[0]
        raise ValueError(f"not all values of row {row} are finite numbers")
    return values
