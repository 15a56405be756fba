"""A temporary folder that goes even if this process is killed."""

import subprocess
import tempfile
import weakref
from pathlib import Path


class TemporaryFolder:
    def __init__(self, within: Path | None = None) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="stagework-", dir=within))
        # No handler runs after SIGKILL, but a pipe closes. The shell waits for that.
        sweeper = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; rm -rf -- "$1"', "sh", self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.close = weakref.finalize(self, sweeper.communicate, b"\n")
