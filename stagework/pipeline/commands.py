"""Running git or DVC, with its complaint as the message if it fails."""

import subprocess
from pathlib import Path

from stagework.core.errors import StageworkError


def run_in(folder: Path, *command: str | Path, given: str | None = None) -> str:
    """Return what it printed. `given` is its standard input."""
    done = subprocess.run(
        command, cwd=folder, input=given, capture_output=True, errors="surrogateescape", check=False
    )
    if done.returncode:
        words = " ".join(map(str, command))
        raise StageworkError(f"'{words}' failed in {folder}: {done.stderr.strip()}")
    return done.stdout
