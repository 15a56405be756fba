"""Set the OpenMP variables that let stagework share a machine.

Call these functions before NumPy or torch is imported: OpenMP reads its variables when it loads.
"""

import os
import sys

import psutil

THREADS = "OMP_NUM_THREADS"
_FROM_QUOTA = "_STAGEWORK_THREADS_FROM_QUOTA"


def keep_to_quota() -> None:
    """Limit the threads to a container's CPU quota. NumPy and torch only see the affinity."""
    if sys.platform != "linux" or THREADS in os.environ:
        return
    import loky

    if (allowed := loky.cpu_count()) < len(os.sched_getaffinity(0)):
        threads = min(allowed, psutil.cpu_count(logical=False) or allowed)
        os.environ[THREADS] = os.environ[_FROM_QUOTA] = str(threads)


def limit_busy_waiting() -> None:
    """Make idle threads sleep sooner, unless the user has set how they wait.

    By default they spin for milliseconds. On a busy machine, that takes the CPU from the thread
    that they are waiting for. Using fewer threads instead would change the rounding.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def user_chose_threads() -> bool:
    return os.environ.get(THREADS) not in (None, os.environ.get(_FROM_QUOTA))
