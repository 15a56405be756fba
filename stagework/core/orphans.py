"""Ending a process whose parent has died. Killing `dvc` alone would leave its stage running."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

_SHELLS = ("sh", "dash", "ash", "bash", "zsh", "fish")


def stop_when_orphaned() -> None:
    line = [psutil.Process()]
    parent = line[0].parent()
    if parent and parent.name() in _SHELLS and "-c" in parent.cmdline():  # dash stays in between
        line.append(parent)
    parents = [process.ppid() for process in line]

    def watch() -> None:
        with suppress(psutil.Error):
            while [process.ppid() for process in line] == parents:
                time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
