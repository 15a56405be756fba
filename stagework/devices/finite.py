"""Detect NaN and infinity, and tell whether the input or the model caused them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.store.columns import Ragged, Table, values_of
from stagework.store.hdf5 import read_table

BROKEN = "outputs_not_finite"  # a column that `map_batches` checks, and then drops


class NotFinite(StageworkError):
    """A model's weights or outputs cannot be used."""


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def is_broken(value: Any) -> Tensor:
    """Check for NaN or infinity. Minus infinity is allowed, since it masks out a class."""
    floats = (
        tensor for tensor in tensors_in(value) if tensor.is_floating_point() and tensor.numel()
    )
    are_finite = [tensor.max() < torch.inf for tensor in floats]
    return ~torch.stack(are_finite).all() if are_finite else torch.tensor(False)


def check_weights(weights: dict[str, Tensor], owner: str, advice: str) -> None:
    if name := next((name for name in weights if is_broken(weights[name])), None):
        raise NotFinite(f"{owner} cannot be used: its weight {name} is not finite. {advice}")


def _first_gap(table: Table, rows: np.ndarray) -> tuple[str, int] | None:
    """Find the column and the row of the first value that is not finite."""
    floats = [name for name in table.columns if values_of(table[name]).dtype.kind == "f"]
    for name in floats:
        for block_rows, block in table.select(name).blocks(rows):
            if not (finite := np.isfinite(values_of(block[name]))).all():
                place = np.unravel_index(finite.argmin(), finite.shape)[0]
                if isinstance(block[name], Ragged):
                    place = np.searchsorted(block[name].offsets, place, "right") - 1
                return name, int(block_rows[place])
    return None


def blame_input(chunks: Chunks, rows: np.ndarray) -> str | None:
    """Name the example that gave these rows a value that is not finite, if there is one."""
    if (gap := _first_gap(chunks.table, rows)) is None:
        return None
    column, row = gap
    example = int(chunks.table["example"][row])
    examples = chunks.examples
    if examples is None:
        examples = read_table(paths.EXAMPLES) if paths.EXAMPLES.exists() else Table({})
    if len(examples):
        # A NaN in another example may have reached every row through the normaliser's mean.
        suspect, all_rows = np.array([example]), np.arange(len(examples))
        column, example = (
            _first_gap(examples, suspect) or _first_gap(examples, all_rows) or (column, example)
        )
    name = f"the example {examples['id'][example]}" if "id" in examples else f"row {example + 1}"
    return (
        f"The data has a missing or infinite value in '{column}' of {name}: fill it in, or leave "
        "that row out."
    )
