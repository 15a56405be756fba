"""Run independent pieces of work in parallel, dividing torch's CPU threads among them.

Torch's threads synchronise after every operation, which is slow if operations are small or the
machine is busy. These workers synchronise only when a piece is done.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import torch

T = TypeVar("T")
_STARTING = threading.Lock()


def map_on_threads(work: Callable[[Any], T], pieces: Iterable[Any], workers: int) -> Iterator[T]:
    """Map `work` over the pieces. It must set its own modes: `no_grad` is thread-local."""
    if workers == 1:
        return map(work, pieces)
    with _STARTING:
        pool = _started(workers, torch.get_num_threads(), os.getpid())  # a fork has no threads
    return pool.map(work, pieces)


@cache
def _started(workers: int, threads: int, process: int) -> ThreadPoolExecutor:
    pool = ThreadPoolExecutor(workers)
    together = threading.Barrier(workers)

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
