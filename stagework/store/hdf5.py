"""Tables in HDF5. Every array is contiguous, so readers map it into memory and gather rows."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, Self

import h5py
import numpy as np

from stagework.core.errors import StageworkError
from stagework.core.files import check_version
from stagework.store.checksums import append_checksum, is_intact
from stagework.store.columns import Ragged, Strings, Table, map_file

FORMAT_VERSION = 1
_COPY_BYTES = 1 << 22


class _Spool:
    """One growing array, kept on disk until its final length is known."""

    def __init__(self, file: IO[bytes], like: np.ndarray) -> None:
        self.file = file
        self.dtype, self.row_shape = like.dtype, like.shape[1:]
        self.rows = 0

    def append(self, array: np.ndarray) -> None:
        if (array.dtype, array.shape[1:]) != (self.dtype, self.row_shape):
            raise ValueError(
                f"a column of {self.dtype}{self.row_shape} got {array.dtype}{array.shape[1:]}"
            )
        self.file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self.rows += len(array)

    def copy_to(self, group: h5py.Group, name: str) -> None:
        shape = (self.rows, *self.row_shape)
        dataset = group.create_dataset(name, shape, self.dtype, track_times=False)
        row_bytes = self.dtype.itemsize * int(np.prod(self.row_shape))
        self.file.seek(0)
        start = 0
        while content := self.file.read(max(1, _COPY_BYTES // max(row_bytes, 1)) * row_bytes):
            rows = np.frombuffer(content, self.dtype).reshape(-1, *self.row_shape)
            dataset[start : start + len(rows)] = rows
            start += len(rows)


class TableWriter:
    """Writes a table block by block, in memory that does not grow with it."""

    def __init__(self, path: Path, meta: dict[str, Any] | None = None) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path
        self.meta = meta or {}
        self.rows = 0
        self._spools: dict[str, _Spool] = {}
        self._kinds: dict[str, str] = {}
        self._files = ExitStack()

    def __enter__(self) -> Self:
        return self

    def append(self, block: Table) -> None:
        for name, column in block.columns.items():
            if not isinstance(column, Ragged):
                self._spool(name, column).append(column)
                continue
            values = self._spool(f"{name}/values", column.values)
            offsets = self._spool(f"{name}/offsets", column.offsets)
            offsets.append(column.offsets[min(offsets.rows, 1) :] + values.rows)
            values.append(column.values)
            self._kinds[name] = "strings" if isinstance(column, Strings) else "ragged"
        self.rows += len(block)

    def _spool(self, name: str, like: np.ndarray) -> _Spool:
        if name not in self._spools:
            file = self._files.enter_context(tempfile.TemporaryFile(dir=self.path.parent))  # noqa: SIM115
            self._spools[name] = _Spool(file, like)
        return self._spools[name]

    def __exit__(self, failure: object, *_: object) -> None:
        with self._files:
            if failure is not None:
                return
            # Through a Python file, a full disk is a plain OSError and not a crash inside HDF5.
            with self.path.open("w+b") as raw, h5py.File(raw, "w") as file:
                file.attrs["format_version"] = FORMAT_VERSION
                file.attrs["meta"] = json.dumps(self.meta)
                for name, spool in self._spools.items():
                    spool.copy_to(file, name)
                for name, kind in self._kinds.items():
                    file[name].attrs["kind"] = kind
            append_checksum(self.path)


def write_table(path: Path, table: Table) -> None:
    with TableWriter(path, table.meta) as writer:
        writer.append(table)


def read_table(path: Path) -> Table:
    """Open the table as read-only views of the file. Nothing is loaded until it is used."""
    if not path.is_file():
        raise StageworkError(
            f"{path} is missing. Build it with 'dvc repro' or get it with 'dvc pull'."
        )
    damaged = StageworkError(
        f"{path} is damaged. Delete it, and get it again with 'dvc pull' or 'dvc repro --force'."
    )
    if not is_intact(path):
        raise damaged
    try:
        return _mapped(path)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:  # it has no checksum
        raise error if getattr(error, "errno", None) else damaged from None


def _mapped(path: Path) -> Table:
    with h5py.File(path, "r", locking=False) as file, path.open("rb") as raw:
        version = file.attrs.get("format_version")
        check_version(path, None if version is None else int(version), FORMAT_VERSION)
        memory = map_file(raw)

        def view(dataset: h5py.Dataset) -> np.ndarray:
            offset = dataset.id.get_offset()
            if offset is None:  # empty, or repacked with compression by another tool
                return np.asarray(dataset[()])
            return np.ndarray(dataset.shape, dataset.dtype, memory, offset)

        columns: dict[str, Any] = {}
        for name, node in file.items():
            if isinstance(node, h5py.Group):
                kind = Strings if node.attrs["kind"] == "strings" else Ragged
                columns[name] = kind(view(node["values"]), view(node["offsets"]))
            else:
                columns[name] = view(node)
        return Table(columns, json.loads(file.attrs["meta"]))
