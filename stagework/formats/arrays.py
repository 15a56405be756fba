"""Labelled arrays: NumPy's `.npz`, and pairs of IDX files."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from stagework.core.errors import StageworkError, listing
from stagework.formats.streams import open_bytes
from stagework.sources.files import DAMAGED_ARCHIVE, Source, SourceFile

_INPUT_WORD = re.compile(r"(?<![a-z])(images|image|x|data|volumes)(?![a-z])", re.IGNORECASE)
_LABEL_WORDS = ("labels", "label", "y", "targets", "target")
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_array_file(file: SourceFile) -> bool:
    return bool(re.search(r"\.npz$|(ubyte|\.idx\d?)(\.gz)?$", file.name.lower()))


def labelled_arrays(
    source: Source, labelled: bool = True
) -> Iterator[tuple[str, np.ndarray, list[str]]]:
    """A name that tells the split, the inputs, and their labels (empty if not `labelled`)."""
    files = [file for file in source.files if is_array_file(file)]
    for file in files:
        try:
            parts = (
                _npz(file, labelled) if file.ending == ".npz" else _idx_pair(file, files, labelled)
            )
            for name, inputs, labels in parts:
                if inputs.dtype.kind not in "uifb" or not np.isfinite(inputs).all():
                    raise ValueError("not all its values are finite numbers")
                yield (
                    name,
                    inputs,
                    [""] * len(inputs) if labels is None else _as_labels(labels, len(inputs)),
                )
        except (ValueError, KeyError, OSError, *DAMAGED_ARCHIVE) as error:
            raise StageworkError(f"{file.name} cannot be read: {str(error).rstrip('.')}.") from None


def _npz(file: SourceFile, labelled: bool) -> Iterator[tuple[str, np.ndarray, np.ndarray | None]]:
    with np.load(file.path, allow_pickle=False) as arrays:
        keys = {key.lower(): key for key in arrays}
        inputs = [key for key in keys if _INPUT_WORD.search(key)]
        for key in inputs:
            partners = [
                keys[name] for word in _LABEL_WORDS if (name := _INPUT_WORD.sub(word, key)) in keys
            ]
            if labelled and not partners:
                raise ValueError(f"{keys[key]} has no labels among {listing(arrays)}")
            yield f"{file.name}/{key}", arrays[keys[key]], arrays[partners[0]] if labelled else None
        if not inputs:
            raise ValueError(
                f"it has {listing(arrays)}, not arrays such as x and y, "
                "or train_images and train_labels"
            )


def _idx_pair(
    file: SourceFile, files: list[SourceFile], labelled: bool
) -> Iterator[tuple[str, np.ndarray, np.ndarray | None]]:
    def stem(other: SourceFile) -> str:
        return re.sub(r"images|labels|idx\d|\.gz$|\W", "", other.name.lower())

    if "labels" not in Path(file.name).name.lower():
        partners = [
            other
            for other in files
            if other != file and stem(other) == stem(file) and "labels" in other.name.lower()
        ]
        if labelled and not partners:
            raise ValueError("there is no file of the same name with 'labels' for 'images'")
        name = f"test/{file.name}" if "t10k" in file.name else file.name
        yield name, _read_idx(file.path), _read_idx(partners[0].path) if labelled else None


def _read_idx(path: Path) -> np.ndarray:
    with open_bytes(path) as file:
        start = file.read(4)
        if len(start) < 4 or any(start[:2]) or start[2] not in _IDX_TYPES:
            raise ValueError(f"{path.name} is not an IDX file")
        shape = np.frombuffer(file.read(4 * start[3]), ">u4")
        values = np.frombuffer(file.read(), _IDX_TYPES[start[2]])
    if len(values) != shape.prod(dtype=float):
        raise ValueError(f"{path.name} is cut off")
    return values.reshape(shape)


def _as_labels(labels: np.ndarray, count: int) -> list[str]:
    if len(labels) != count:
        raise ValueError(f"it has {count:,} inputs but {len(labels):,} labels")
    labels = labels.reshape(count, -1)
    if labels.shape[1] > 1:
        if not ((labels != 0).sum(1) == 1).all():
            raise ValueError("an example has several labels, and each must have one")
        labels = labels.argmax(1)
    return labels.ravel().astype(str).tolist()
