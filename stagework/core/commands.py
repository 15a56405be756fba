"""Running git or DVC, with its complaint as the message if it fails."""

import errno
import os
import shlex
import subprocess
from pathlib import Path

from stagework.core.errors import StageworkError


def run_in(folder: Path, *command: str | Path, given: str | None = None) -> str:
    """Return what it printed. `given` is its standard input."""
    done = subprocess.run(
        command, cwd=folder, input=given, capture_output=True, errors="surrogateescape", check=False
    )
    if done.returncode:
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if (
                os.strerror(code) in done.stderr or "disk is full" in done.stderr
            ):  # or SQLite's words
                raise OSError(code, os.strerror(code))
        words = shlex.join(map(str, command))
        raise StageworkError(f"'{words}' failed in {folder}: {done.stderr.strip()}")
    return done.stdout
