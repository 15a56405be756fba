"""Pick each step's rows from the seed and the step, and gather its batch."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from stagework.config.settings import Settings
from stagework.core.hashing import stable_hash
from stagework.devices.chunks import Chunks
from stagework.store.batching import BatchRng, batches_in_order
from stagework.task import Batch, Learner
from stagework.training.distributed.process_group import ProcessGroup

_BATCHES_PER_BUCKET_POOL = 50
_READY_BYTES, _READY_STEPS = 1 << 23, 8


class Sampler:
    """Choose each step's rows.

    An epoch takes each of `rows` once or, given `weights`, draws as many with replacement.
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


@dataclass(frozen=True)
class MicroBatch:
    """What one process puts through the model at once."""

    number: int  # within the step, counted over all processes
    batch: Batch
    rows: np.ndarray  # empty if the step ran out of rows and `batch` is a stand-in


class Loader:
    """Divide each step's batch into micro-batches, over processes and accumulation."""

    def __init__(
        self, settings: Settings[Any], learner: Learner[Any], chunks: Chunks, group: ProcessGroup
    ) -> None:
        self.learner, self.chunks, self.group = learner, chunks, group
        self.accumulate = settings.train.accumulate
        rows, lengths = learner.rows(chunks.table), learner.lengths(chunks.table)
        rows = np.tile(rows, max(1, -(-settings.train.min_epoch_examples // len(rows))))
        size = settings.batch_size * self.accumulate
        self.sampler = Sampler(
            rows, lengths, size, settings.seed, learner.sampling_weights(chunks.table)
        )
        self._ready: dict[int, list[MicroBatch]] = {}
        self._ahead: dict[int, Future[list[MicroBatch]]] = {}
        self._worker: ThreadPoolExecutor | None = None
        if chunks.device.type == "cuda":
            self.prefetch(lambda: torch.cuda.set_device(chunks.device))

    def prefetch(self, set_up_thread: Callable[[], None] | None = None) -> None:
        """From now on, gather the next step's batch while this one is computed."""
        self._worker = ThreadPoolExecutor(1, initializer=set_up_thread)

    def batch_size(self, step: int) -> int:
        """The number of examples in the step, over all processes."""
        return len(self.sampler.at(step))

    def whole(self, step: int) -> Batch:
        """Gather the step's batch undivided."""
        rows = self.sampler.at(step)
        return self.learner.batch(
            self.chunks, rows, BatchRng(self.sampler.seed, step, len(rows), slice(None))
        )

    def micro_batches(self, step: int) -> list[MicroBatch]:
        if self._worker is not None:
            current = self._ahead.get(step) or self._worker.submit(self._gather, step)
            self._ahead = {step + 1: self._worker.submit(self._gather, step + 1)}
            return current.result()
        if step not in self._ready:
            # A step leaves the processor's caches cold, so small batches are cheaper together.
            self._ready = {step: self._gather(step)}
            size = sum(
                getattr(value, "nbytes", 0)
                for part in self._ready[step]
                for value in part.batch.values()
            )
            for later in range(step + 1, step + min(_READY_BYTES // max(size, 1), _READY_STEPS)):
                self._ready[later] = self._gather(later)
        return self._ready.pop(step)

    def _gather(self, step: int) -> list[MicroBatch]:
        rows = self.sampler.at(step)
        count = self.accumulate * self.group.size
        parts = []
        for number in range(self.group.rank, count, self.group.size):
            share = slice(len(rows) * number // count, len(rows) * (number + 1) // count)
            # Every process must run every pass, so one without rows borrows the first.
            used = share if share.stop > share.start else slice(1)
            rng = BatchRng(self.sampler.seed, step, len(rows), used)
            parts.append(
                MicroBatch(number, self.learner.batch(self.chunks, rows[used], rng), rows[share])
            )
        self.chunks.keep_budget()
        return parts
