"""The features of the fitted candidates. `fitted.py` computes the same in torch."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import scipy  # which loads `sparse` when it is first used

from stagework.inputs.input import InputSet
from stagework.inputs.number.input import BLANK, RANK, SCORE
from stagework.store.batching import HostChunks
from stagework.store.columns import Table
from stagework.store.input_keys import input_table, prefixed

LINEAR_BINS = 8  # in which the linear model may bend each number
GRID_SIDES = {"images": 32, "voxels": 12}  # the most cells that a side is averaged into
PARTS = ("number", "category", "terms", "embedding", "spectrum", *GRID_SIDES)
_BLOCK_BYTES = 1 << 24

Parts = dict[str, Any]  # a dense or sparse matrix for each `<input>.<part>`


def part_of(name: str) -> str:
    return name.rpartition(".")[2]


def averaging(length: int, most: int) -> np.ndarray:
    """Return the matrix that averages an axis of this length into at most `most` cells."""
    cells = min(length, most)
    members = np.equal.outer(np.arange(length) * cells // length, range(cells))
    return np.asarray(members / members.sum(0), np.float32)


class Features:
    def __init__(self, inputs: InputSet, examples: Table, wanted: Collection[str]) -> None:
        """Compute the `wanted` parts of the inputs that have them."""
        self._inputs, self._examples, self._wanted = inputs, examples, wanted

    def of_rows(self, pieces: Sequence[tuple[Table, np.ndarray]]) -> Parts:
        """Join the features of some rows of each of these chunks."""
        blocks = [
            self.of(block)
            for table, rows in pieces
            for _, block in table.blocks(rows, _BLOCK_BYTES)
        ]
        return {name: _stacked([block.pop(name) for block in blocks]) for name in list(blocks[0])}

    def of(self, chunks: Table) -> Parts:
        if "terms" in self._wanted:
            chunks = self._inputs.with_texts(chunks, self._examples)
        parts: Parts = {}
        for key, input in self._inputs.items():
            view = input_table(chunks, key)
            for part in self._wanted:
                if {"terms": "text", "images": "pixels"}.get(part, part) in view:
                    parts |= prefixed(key, {part: _part(part, input, view)})
        return parts


def _part(part: str, input: Any, view: Table) -> Any:
    rows = np.arange(len(view))
    if part == "number":
        numbers = view["number"]
        filled = (numbers[..., RANK, None] * LINEAR_BINS - np.arange(LINEAR_BINS)).clip(0, 1)
        encoded = np.concatenate([numbers[..., [SCORE, BLANK]], filled], -1, dtype=np.float32)
        return encoded.reshape(len(view), -1)
    if part == "category":
        cells = np.ones(len(view), np.float32), view["category"], np.arange(len(view) + 1)
        return scipy.sparse.csr_matrix(cells, (len(view), len(input.state.categories) + 1))
    if part == "spectrum":
        return np.array(view["spectrum"])
    if part == "terms":
        return input.term_matrix(view, rows)
    if part == "embedding":
        mean, deviation = (input.arrays[f"embedding_{name}"] for name in ("mean", "deviation"))
        return (view["embedding"] - mean) / (deviation * len(mean) ** 0.5)
    (grid,) = input.collate(HostChunks(view), rows, None).values()
    if part == "images":
        grid = np.moveaxis(grid, 3, 1) / np.float32(255)
    for length in grid.shape[2:]:
        grid = np.moveaxis(grid, 2, -1) @ averaging(length, GRID_SIDES[part])
    return grid.reshape(len(view), -1)


def _stacked(blocks: list[Any]) -> Any:
    is_dense = isinstance(blocks[0], np.ndarray)
    return np.concatenate(blocks) if is_dense else scipy.sparse.vstack(blocks, "csr")
