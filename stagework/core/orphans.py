"""Ending a process whose parent has died. Killing `dvc` alone would leave its stage running."""

import os
import signal
import threading
import time


def stop_when_orphaned() -> None:
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
