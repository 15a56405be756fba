"""Parsing files on all cores."""

import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from typing import TypeVar

from stagework.core.errors import Unreadable
from stagework.core.log import progress
from stagework.core.orphans import stop_when_orphaned

Job = TypeVar("Job")
Result = TypeVar("Result")


def parse_all(
    parse: Callable[[Job], Result], jobs: Sequence[Job], ahead: int = 8
) -> Iterator[Result | Unreadable]:
    """The results in the order of the jobs. A job that is `Unreadable` yields its error.

    Each worker runs at most `ahead` jobs in front, which bounds the results that wait in memory.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers = max(1, min(cores or 1, len(jobs), 16))
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), stop_when_orphaned)
    try:
        submitted = (pool.submit(parse, job) for job in jobs)
        running = deque(islice(submitted, workers * ahead))
        with progress("Reading", len(jobs)) as advance:
            for done in range(len(jobs)):
                running.extend(islice(submitted, 1))
                try:
                    yield running.popleft().result()
                except Unreadable as error:
                    yield error
                advance(done + 1, "")
    finally:
        pool.shutdown(cancel_futures=True)
