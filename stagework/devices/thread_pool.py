"""Sharing torch's CPU threads among pieces of work that run side by side.

Threads that divide every operation must meet after each, which is slow where operations are
small or the machine is busy. These meet only when a piece is done.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def map_on_threads(work: Callable[[Any], T], pieces: Iterable[Any], workers: int) -> Iterator[T]:
    """Modes such as `no_grad` belong to a thread, so `work` must set its own."""
    if workers == 1:
        return map(work, pieces)
    pool = _started(workers, torch.get_num_threads(), os.getpid())  # a fork has no threads
    return pool.map(work, pieces)


@cache
def _started(workers: int, threads: int, process: int) -> ThreadPoolExecutor:
    pool, together = ThreadPoolExecutor(workers), threading.Barrier(workers)

    def set_up(_: int) -> None:
        torch.get_num_threads()  # or this thread's first operation would undo the next line
        torch.set_num_threads(max(threads // workers, 1))
        torch.set_flush_denormal(True)
        together.wait()

    try:
        list(pool.map(set_up, range(workers)))
    except BaseException:
        together.abort()  # if one could not start, the others would wait for ever
        pool.shutdown()
        raise
    finally:
        torch.set_num_threads(threads)  # the workers also change what later threads start with
    return pool
