"""Read labelled arrays from NumPy's `.npz` files, and from pairs of IDX files."""

import math
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from stagework.core.errors import StageworkError, Unreadable, listing
from stagework.sources.archives import DAMAGED_ARCHIVE
from stagework.sources.files import Source, SourceFile
from stagework.sources.labels.column import LabelCells, LabelColumn
from stagework.sources.skips import Skips
from stagework.sources.split_names import is_under_test
from stagework.sources.streams import open_bytes
from stagework.sources.tables.rows import Exact, Listed

_BLOCK_BYTES = 1 << 21
_INPUT_WORD = re.compile(r"(?<![a-z])(images|image|x|data|volumes)(?![a-z])", re.IGNORECASE)
_LABEL_WORDS = ("labels", "label", "y", "targets", "target")
_FEW_PREVIEWS = 10
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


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


# An array's name, its inputs, and what reads its labels or why it has none.
Part = tuple[str, Stack, Callable[[], np.ndarray] | str]


def is_array_file(file: SourceFile) -> bool:
    return bool(re.search(r"\.npz$|(ubyte|\.idx\d?)(\.gz)?$", file.name.lower()))


def has_arrays(source: Source, is_input: Callable[[SourceFile], bool]) -> bool:
    """Whether arrays are the data, and not just stray files beside other inputs."""
    files = list(filter(is_array_file, source.files))
    others = sum(map(is_input, source.files))
    if not others:
        return bool(files)
    try:
        return sum(shape[0] for file in files for shape in input_shapes(file)) > others
    except StageworkError:
        if others <= _FEW_PREVIEWS:
            raise
        return False  # a damaged stray


def input_shapes(file: SourceFile) -> list[tuple[int, ...]]:
    with reading(file.name):
        if file.ending != ".npz":
            return [_idx(file).shape]
        with np.load(file.path, allow_pickle=False) as arrays:
            shapes = (_member(file, arrays, key).shape for key in filter(_is_input, arrays))
            return [shape for shape in shapes if len(shape) > 2]


def _is_input(key: str) -> bool:
    return bool(_INPUT_WORD.search(key)) and not set(_LABEL_WORDS) & set(key.lower().split("_"))


def array_label_cells(source: Source, labels: LabelColumn) -> Iterator[LabelCells]:
    for name, _, cells in labelled_arrays(source, one_hot=labels.kind.is_one_class):
        yield from ((name, [cell]) for cell in cells)


def read_arrays(
    source: Source, labels: LabelColumn, skips: Skips
) -> Iterator[tuple[str, Stack, list[str | None]]]:
    """Like `labelled_arrays`, with the examples' labels, or None for those that are skipped."""
    if labels.width > 1:
        raise StageworkError("ingest.label lists columns, and arrays have none. Leave it empty.")
    for file in filterfalse(is_array_file, source.files):
        skips.left_out(file.name, "it is not an array, and arrays hold the examples here")
    names = source.hints.get("labels", {})

    def cells_by_name() -> Iterator[LabelCells]:
        rows = array_label_cells(source, labels)
        return ((name, [names.get(cell, cell)]) for name, (cell,) in rows)

    labels.infer_kind(cells_by_name())
    labels.survey(cells_by_name())
    for name, inputs, cells in labelled_arrays(source, True, labels.kind.is_one_class, skips):
        if labels.kind.is_one_class and cells and isinstance(cells[0], Listed):
            raise StageworkError(
                f"{name}: an example has several labels, or none. "
                f"Set {labels.key}.label_kind to multilabel."
            )
        skips.rows_found += len(cells)
        numbered = enumerate(cells)
        yield name, inputs, [labels.read(name, [names.get(cell, cell)], n) for n, cell in numbered]


def labelled_arrays(
    source: Source, labelled: bool = True, one_hot: bool = True, skips: Skips | None = None
) -> Iterator[tuple[str, Stack, list[str]]]:
    """Yield each array's name, inputs and labels. The name shows which split it is for.

    With `one_hot`, rows that each mark one class become its number. Other rows become lists.
    """
    files, skips = list(filter(is_array_file, source.files)), skips or Skips()
    for file in files:
        if len(source.files) > 1 and file.ending == ".npz" and not input_shapes(file):
            skips.left_out(file.name, "it holds no array of images or scans, such as x")
            continue
        with reading(file.name):
            is_npz = file.ending == ".npz"
            parts = _npz(file, skips) if is_npz else _idx_pair(file, files, skips)
            for name, inputs, labels in parts:
                if not labelled:
                    yield name, inputs, [""] * inputs.shape[0]
                elif not isinstance(labels, str):
                    yield name, inputs, _as_cells(labels(), inputs.shape[0], one_hot)
                elif is_under_test(name):
                    skips.left_out(name, "it has no labels, so it cannot be tested on")
                else:
                    raise ValueError(labels)


def _npz(file: SourceFile, skips: Skips) -> Iterator[Part]:
    with np.load(file.path, allow_pickle=False) as arrays:
        keys = {key.lower(): key for key in arrays}
        if not (inputs := list(filter(_is_input, keys))):
            raise ValueError(
                f"it has {listing(arrays)}, not arrays such as x and y, "
                "or train_images and train_labels"
            )
        unused = [key for key in keys if key not in inputs]
        for key in inputs:
            partners = (_INPUT_WORD.sub(word, key) for word in _LABEL_WORDS)
            name, stack = f"{file.name}/{key}", _member(file, arrays, keys[key])
            if partner := next(filter(keys.__contains__, partners), None):
                unused = [other for other in unused if other != partner]
                yield name, stack, partial(arrays.__getitem__, keys[partner])
            else:
                yield name, stack, f"{keys[key]} has no labels among {listing(arrays)}"
        for key in unused:
            skips.left_out(f"{file.name}/{key}", "its name marks neither inputs nor labels")


def _member(file: SourceFile, arrays: Any, key: str) -> Stack:
    name = key if key in arrays.zip.namelist() else f"{key}.npy"

    @contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(file.path) as archive, archive.open(name) as member:
            yield member

    with opened() as member:
        if np.lib.format.read_magic(member) == (1, 0):
            shape, by_columns, dtype = np.lib.format.read_array_header_1_0(member)
            if shape and not by_columns and dtype.kind in "uifb":
                return Stack.in_file(file.name, opened, member.tell(), shape, dtype)
    return Stack.of(checked(np.atleast_1d(arrays[key])))


def _idx_pair(file: SourceFile, files: list[SourceFile], skips: Skips) -> Iterator[Part]:
    def stem(other: SourceFile) -> str:
        return re.sub(r"images|labels|idx\d|\.gz$|\W", "", other.name.lower())

    if "labels" not in Path(file.name).name.lower():
        partners = [
            other
            for other in files
            if other != file and stem(other) == stem(file) and "labels" in other.name.lower()
        ]
        name = f"test/{file.name}" if "t10k" in file.name else file.name
        skips.used(file.name, *(partner.name for partner in partners[:1]))
        if partners:
            blocks = _idx(partners[0]).blocks
            yield name, _idx(file), lambda: np.concatenate([*blocks()] or [np.empty(0)])
        else:
            yield name, _idx(file), "there is no file of the same name with 'labels' for 'images'"


def _idx(file: SourceFile) -> Stack:
    with open_bytes(file.path) as content:
        start = content.read(4)
        if len(start) < 4 or any(start[:2]) or start[2] not in _IDX_TYPES or not start[3]:
            raise ValueError(f"{file.path.name} is not an IDX file")
        sizes = content.read(4 * start[3])
    if len(sizes) < 4 * start[3]:
        raise ValueError(f"{file.path.name} is cut off")
    shape, dtype = tuple(np.frombuffer(sizes, ">u4").tolist()), np.dtype(_IDX_TYPES[start[2]])
    return Stack.in_file(file.name, partial(open_bytes, file.path), 4 + len(sizes), shape, dtype)


def _as_cells(labels: np.ndarray, count: int, one_hot: bool) -> list[str]:
    if len(labels) != count:
        raise ValueError(f"it has {count:,} inputs but {len(labels):,} labels")
    labels = labels.reshape(count, -1)
    if labels.shape[1] > 1:
        if not (one_hot and ((labels != 0).sum(1) == 1).all()):
            if not np.isin(labels, (0, 1)).all():
                raise ValueError(
                    "an example has several values. They must be 0 or 1, to mark labels: "
                    "a model predicts only one number"
                )
            return [Listed(row) for row in labels.astype(int).tolist()]
        labels = labels.argmax(1)
    distinct, places = np.unique(labels.ravel(), return_inverse=True)
    cells = list(map(Exact if labels.dtype.kind == "f" else str, distinct.astype(str)))
    return [cells[place] for place in places.tolist()]
