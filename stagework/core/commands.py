"""Run git or DVC, and turn a failure into an error with its message."""

import errno
import os
import shlex
import subprocess
from pathlib import Path

from stagework.core.errors import StageworkError


def run_in(folder: Path, *command: str | Path, given: str | None = None) -> str:
    """Run the command and return its output. `given` is its standard input."""
    done = subprocess.run(
        command, cwd=folder, input=given, capture_output=True, errors="surrogateescape", check=False
    )
    if done.returncode:
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            # The second is SQLite's wording.
            if os.strerror(code) in done.stderr or "disk is full" in done.stderr:
                raise OSError(code, os.strerror(code))
        words = shlex.join(map(str, command))
        raise StageworkError(f"'{words}' failed in {folder}: {done.stderr.strip()}")
    return done.stdout
