"""DVC rewrites its files in place. A kill just then cuts one off, and DVC refuses to run again."""

import fcntl
import re
from contextlib import suppress
from pathlib import Path

from stagework.core.files import write_atomically


def clear_emptied_locks(root: Path) -> bool:
    path = root / ".dvc/tmp/rwlock"
    with suppress(OSError), path.with_suffix(".lock").open("r+") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)  # which a running DVC holds while it writes
        if not path.stat().st_size:
            path.unlink()
            return True
    return False


def drop_half_recorded_stage(root: Path) -> bool:
    """The stages that `dvc.lock` then lacks come back from DVC's run cache, or run again."""
    path = root / "dvc.lock"
    with suppress(OSError), (root / ".dvc/tmp/lock").open("a") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX | fcntl.LOCK_NB)  # which fails while DVC may be writing
        content = path.read_bytes()
        if content.endswith(b"\n") and not content.rstrip().endswith(b":"):
            return False
        starts = [found.start() for found in re.finditer(rb"(?m)^  \w", content)]
        if len(starts) > 1:
            write_atomically(path, content[: starts[-1]])
        else:
            path.unlink()
        return True
    return False
