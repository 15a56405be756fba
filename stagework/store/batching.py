"""Cutting rows into batches, and the random numbers that a batch may use."""

from dataclasses import dataclass

import numpy as np

from stagework.core.hashing import stable_hash

SORTED_TOGETHER = 10_240  # rows; prediction works in such blocks, and so forms scoring's batches


@dataclass(frozen=True)
class BatchRng:
    """Random numbers for a step's examples. Dividing the step into parts does not change them."""

    seed: int
    step: int
    examples: int
    part: slice

    def uniform(self, purpose: str, *shape: int) -> np.ndarray:
        """Numbers in [0, 1), with a leading axis of examples. Each `purpose` has a stream."""
        rng = np.random.default_rng(stable_hash(self.seed, self.step, purpose))
        return rng.random((self.examples, *shape), dtype=np.float32)[self.part]


def batches_in_order(rows: np.ndarray, lengths: np.ndarray | None, size: int) -> list[np.ndarray]:
    """The rows cut into batches, sorted by length if they have one."""
    return _cut(rows if lengths is None else rows[np.argsort(lengths[rows], kind="stable")], size)


def _cut(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
