"""Which rows each step trains on, as a pure function of the seed and the step."""

from functools import lru_cache

import numpy as np

from stagework.core.hashing import stable_hash
from stagework.runtime.batching import batches_in_order

_BATCHES_PER_BUCKET_POOL = 50


class Sampler:
    """An epoch takes each of `rows` once or, given `weights`, draws as many with replacement.

    Given `lengths`, a batch holds rows of similar length.
    """

    def __init__(
        self,
        rows: np.ndarray,
        lengths: np.ndarray | None,
        batch_size: int,
        seed: int,
        weights: np.ndarray | None = None,
    ) -> None:
        self.rows, self.lengths, self.batch_size, self.seed = rows, lengths, batch_size, seed
        self._probabilities = None if weights is None else weights[rows] / weights[rows].sum()
        self.steps_per_epoch = -(-len(rows) // batch_size)
        # Two epochs are cached, since batches are gathered a little ahead.
        self._plan_of = lru_cache(2)(self._plan)

    def at(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.steps_per_epoch)
        rows, turns = self._plan_of(epoch)
        first = turns[position] * self.batch_size
        return rows[first : first + self.batch_size]

    def _plan(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the epoch's batches, end to end, and the order of those batches."""
        rng = np.random.default_rng(stable_hash(self.seed, epoch, "order"))
        if self._probabilities is None:
            rows = rng.permutation(self.rows)
        else:
            rows = rng.choice(self.rows, len(self.rows), p=self._probabilities)
        if self.lengths is None:
            return rows, np.arange(self.steps_per_epoch)
        for pool in batches_in_order(rows, None, self.batch_size * _BATCHES_PER_BUCKET_POOL):
            pool[:] = pool[np.argsort(self.lengths[pool], kind="stable")]
        return rows, rng.permutation(self.steps_per_epoch)
