"""`stagework job`: run a command so that a pause shows in the exit code.

DVC exits with 255 whatever its stage's code was. So a paused stage also makes a file.
"""

import fcntl
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from stagework.core.errors import PAUSE_FILE, Paused, StageworkError
from stagework.core.files import write_atomically
from stagework.core.interrupts import JOB_START, job_start
from stagework.core.log import say


def clear_emptied_locks(root: Path) -> bool:
    path = root / ".dvc/tmp/rwlock"
    with suppress(OSError), path.with_suffix(".lock").open("r+") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)  # which a running DVC holds while it writes
        if not path.stat().st_size:
            path.unlink()
            return True
    return False


def drop_half_recorded_stage(root: Path) -> bool:
    """Remove a truncated last stage from `dvc.lock`. DVC restores it or runs it again."""
    path = root / "dvc.lock"
    # The guard is never created here, since `core.hardlink_lock` would take it for a held lock.
    with suppress(OSError), (root / ".dvc/tmp/lock").open("r+") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which fails while DVC may be writing
        content = path.read_bytes()
        if content.endswith(b"\n") and not content.rstrip().endswith(b":"):
            return False
        starts = [match.start() for match in re.finditer(rb"(?m)^  \w", content)]
        if len(starts) > 1:
            write_atomically(path, content[: starts[-1]])
        else:
            path.unlink()
        return True
    return False


def run_job(words: list[str]) -> None:
    if not (command := words[1:] if words[:1] == ["--"] else words):
        raise StageworkError("give a command to run, as in: stagework job dvc repro")
    clear_emptied_locks(Path())
    if drop_half_recorded_stage(Path()):
        say("dvc.lock was cut off. The stages that it holds whole are kept.")
    with TemporaryDirectory() as folder:
        mark = Path(folder, "paused")
        signals: list[int] = []
        variables = {PAUSE_FILE: str(mark), JOB_START: repr(job_start())}

        def pass_on(number: int, frame: object) -> None:
            signals.append(number)
            # As Ctrl-C, on which DVC waits for its stage. SIGTERM would end it at once.
            with suppress(NameError, ProcessLookupError):
                os.killpg(process.pid, signal.SIGINT)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, pass_on)
        process = subprocess.Popen(command, env=os.environ | variables, start_new_session=True)
        if signals:
            process.send_signal(signal.SIGINT)
        code = process.wait()
        # A scheduler signals every process, so DVC may be gone while its stage still saves.
        while code and _has_members(process.pid):
            time.sleep(0.1)
        if mark.exists() or (code and signals):
            code = Paused.exit_code
    raise SystemExit(code if code >= 0 else 128 - code)


def _has_members(group: int) -> bool:
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if os.getpgid(process.pid) == group and process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False
