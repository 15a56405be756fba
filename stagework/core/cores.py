"""Set the OpenMP variables that let stagework share a machine.

Call these functions before NumPy or torch is imported: OpenMP reads its variables when it loads.
"""

import os
import sys
import time
from collections.abc import Callable

import psutil

THREADS = "OMP_NUM_THREADS"
_OPENMP_DEFAULT_SPINS = "300000"
_FROM_QUOTA = "_STAGEWORK_THREADS_FROM_QUOTA"


def keep_to_quota() -> None:
    """Limit the threads to a container's CPU quota. NumPy and torch only see the affinity."""
    # By default, OpenBLAS's idle threads spin for a tenth of a second, on cores that torch needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # 2 ** 20 cycles
    if sys.platform != "linux" or THREADS in os.environ:
        return
    import loky

    if (allowed := loky.cpu_count()) < len(os.sched_getaffinity(0)):
        threads = min(allowed, psutil.cpu_count(logical=False) or allowed)
        os.environ[THREADS] = os.environ[_FROM_QUOTA] = str(threads)


def limit_busy_waiting(meanwhile: Callable[[], object] = object) -> None:
    """Make idle threads sleep at once if the cores are in use, unless the user set how they wait.

    Spinning takes the CPU from the thread that is being waited for, and sleeping halves a small
    model's speed on an idle machine. Using fewer threads instead would change the rounding.
    `meanwhile` is work to do if the load has to be watched. It must not load OpenMP.
    """
    if sys.platform != "linux" or {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        return
    cores = os.sched_getaffinity(0)
    free = len(cores) - _load_of_others(cores, meanwhile)
    wanted = min(len(cores), psutil.cpu_count(logical=False) or len(cores))
    # It is always set, so that one command's processes do not take each other for load.
    os.environ["GOMP_SPINCOUNT"] = "0" if free < wanted - 0.5 else _OPENMP_DEFAULT_SPINS


def _load_of_others(cores: set[int], meanwhile: Callable[[], object]) -> float:
    """Return how many of the cores other processes use in the next tenth of a second."""
    psutil.cpu_percent(percpu=True)  # starts the measurement
    start, used = time.monotonic(), time.process_time()
    meanwhile()
    while time.monotonic() < start + 0.1:
        pass  # If two commands that start together slept here, both would find the cores free.
    loads = psutil.cpu_percent(percpu=True)
    own = (time.process_time() - used) / (time.monotonic() - start)
    return sum(load for core, load in enumerate(loads) if core in cores) / 100 - own


def thread_count() -> int:
    asked = os.environ.get(THREADS, "")
    return int(asked) if asked.isdecimal() and int(asked) else psutil.cpu_count(logical=False) or 1


def user_chose_threads() -> bool:
    return os.environ.get(THREADS) not in (None, os.environ.get(_FROM_QUOTA))
