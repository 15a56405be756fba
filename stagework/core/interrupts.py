"""Notice when a job should save and stop: a signal, the wall time, or a dead parent."""

import os
import re
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import Any, Self

import psutil

from stagework.core.errors import PAUSE_FILE, StageworkError

JOB_START = "_STAGEWORK_JOB_START"  # hands the launcher's clock to the processes it starts
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SHELLS = ("sh", "dash", "ash", "bash", "zsh", "fish")


def parse_duration(text: str) -> float:
    """Convert `90s`, `11h`, `1h30m`, or Slurm's `11:30:00` and `1-12:00:00` to seconds."""
    compact = text.replace(" ", "").lower()
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", compact):
        compact = "{}d{}h{}m{}s".format(*clock.groups("0"))
    part = r"(\d+(?:\.\d+)?)([dhms])"
    if not re.fullmatch(f"({part})+", compact):
        raise StageworkError(
            f"STAGEWORK_WALLTIME is '{text}'. Write it like 90s, 11h, 1h30m or 11:30:00."
        )
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, compact))


def job_start() -> float:
    """Return when `dvc` started, since the earlier stages use the job's time too."""
    if JOB_START in os.environ:
        return float(os.environ[JOB_START])
    first = psutil.Process()
    for ancestor in first.parents():
        try:
            if "dvc" in (Path(word).name for word in ancestor.cmdline()[:3]):
                first = ancestor
        except psutil.Error:
            break
    return float(first.create_time())


class Interrupts:
    """A context manager that turns signals and the wall-time limit into a request to pause."""

    def __init__(self) -> None:
        self._signal: str | None = None
        self._handlers: dict[int, Any] = {}
        self._deadline = float("inf")
        self.longest = {"step": 0.0, "validation": 0.0, "save": 0.0}
        if walltime := os.environ.get("STAGEWORK_WALLTIME", "").strip():
            seconds = parse_duration(walltime)
            self._deadline = job_start() + seconds - min(0.1 * seconds, 60)

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: FrameType | None) -> None:
        # `stagework job` passes every signal on as SIGINT.
        self._signal = "a signal" if PAUSE_FILE in os.environ else signal.Signals(number).name

    def took(self, work: str, seconds: float) -> None:
        """Record how long some work took, to leave time for it before the limit."""
        self.longest[work] = max(self.longest[work], seconds)

    def reason(self, mind_walltime: bool = True) -> str | None:
        if self._signal:
            return f"got {self._signal}"
        if mind_walltime and time.time() + 2 * sum(self.longest.values()) >= self._deadline:
            return "STAGEWORK_WALLTIME is near"
        return None


def stop_when_orphaned() -> None:
    processes = [psutil.Process()]
    parent = processes[0].parent()
    if parent and parent.name() in _SHELLS and "-c" in parent.cmdline():  # dash does not exec
        processes.append(parent)
    parents = [process.ppid() for process in processes]

    def watch() -> None:
        with suppress(psutil.Error):
            while [process.ppid() for process in processes] == parents:
                time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
