"""Keeping the libraries' threads within a container's CPU quota."""

import os
import sys

import psutil

THREADS = "OMP_NUM_THREADS"
_FROM_QUOTA = "_STAGEWORK_THREADS_FROM_QUOTA"


def keep_to_quota() -> None:
    """Call it before NumPy or torch is imported. They heed affinity, but know nothing of quotas."""
    if sys.platform != "linux" or THREADS in os.environ:
        return
    import loky

    if (allowed := loky.cpu_count()) < len(os.sched_getaffinity(0)):
        threads = min(allowed, psutil.cpu_count(logical=False) or allowed)
        os.environ[THREADS] = os.environ[_FROM_QUOTA] = str(threads)


def user_chose_threads() -> bool:
    return os.environ.get(THREADS) not in (None, os.environ.get(_FROM_QUOTA))
