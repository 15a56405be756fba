"""Letting torch's threads sleep between operations while other processes want the cores.

An idle OpenMP thread spins for milliseconds, which is fastest on a free machine. On a busy one it
uses up the time in which the thread that it waits for could run. Fewer threads would change the
rounding, and OpenMP reads how long to spin only when it loads. But GNU's OpenMP hardly spins while
it has more threads than there are CPUs, so a team of sleeping threads serves as a switch.
"""

import ctypes
import os
import sys
import threading
import time
from functools import cache

import psutil
import torch

_OMP_PAUSE_SOFT = 1  # from omp.h
_LOOK_SECONDS = 0.25
_LEAST_SHORTAGE = 0.3  # of a core. Less is the system's own work, or the error of its counters


@cache
def _openmp() -> ctypes.CDLL:
    return ctypes.CDLL(torch._C.__file__)  # which leads to the OpenMP that torch uses


def stop_idle_threads() -> None:
    """Free the cores on which this thread's OpenMP threads spin. Its next operation starts more."""
    if sys.platform == "linux" and hasattr(_openmp(), "omp_pause_resource_all"):
        _openmp().omp_pause_resource_all(_OMP_PAUSE_SOFT)


class SleepingTeam(threading.Thread):
    """Its OpenMP threads live from `start` until `dismiss`, and take no time."""

    def __init__(self, size: int) -> None:
        super().__init__(daemon=True)
        self._size, self._dismissed = size, threading.Event()

    def run(self) -> None:
        if hasattr(library := _openmp(), "GOMP_parallel"):
            library.GOMP_parallel(library.getpid, None, self._size, 0)
        self._dismissed.wait()

    def dismiss(self) -> None:
        self._dismissed.set()


def _seconds_of_others(cpus: set[int]) -> float:
    """Work at low priority is left out, since it gives way."""
    each = psutil.cpu_times(percpu=True)
    busy = sum(own.user + own.system for cpu, own in enumerate(each) if cpu in cpus)
    return busy - sum(os.times()[:2])


def _watch(cpus: set[int], threads: int) -> None:
    team = None
    while True:
        started, before = time.monotonic(), _seconds_of_others(cpus)
        time.sleep(_LOOK_SECONDS)
        taken = (_seconds_of_others(cpus) - before) / (time.monotonic() - started)
        is_crowded = taken + threads - len(cpus) > _LEAST_SHORTAGE
        if is_crowded and team is None:
            (team := SleepingTeam(len(cpus) + 1)).start()
        elif team is not None and not is_crowded:
            team.dismiss()
            team = None


@cache
def spin_only_on_free_cores() -> None:
    is_chosen = {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys()
    if sys.platform == "linux" and (threads := torch.get_num_threads()) > 1 and not is_chosen:
        threading.Thread(
            target=_watch, args=(os.sched_getaffinity(0), threads), daemon=True
        ).start()
