"""The folder that holds an unfinished run, outside DVC's outputs."""

import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.log import say
from stagework.core.settings import Settings

RUN_FILE = "run.json"  # tells `stagework watch` what is training, and where
_LOCK_WAIT_SECONDS = 10.0  # long enough for an orphaned run to save and leave
_MOST_IDLE_SECONDS = 14 * 86400
_MOST_BYTES = 5 * 10**9


def run_key(settings: Settings[Any], digests: Mapping[Path, str]) -> str:
    """Equal for two runs exactly when their settings, code and data are."""
    libraries = [torch.__version__.split("+")[0], np.__version__]
    contents = [(str(path), digest) for path, digest in digests.items()]
    identity = json.dumps([settings.of_training(), contents, libraries])
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def runs_folder() -> Path:
    return paths.scratch() / "runs"


def events_folder() -> Path:
    return paths.scratch() / "tensorboard"


@contextmanager
def claim(key: str) -> Iterator[Path]:
    """The run's folder, for this process alone. It is deleted if the block succeeds."""
    folder = runs_folder() / key
    give_up = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with _lock(folder) as held:
            if held:
                (paths.scratch() / ".gitignore").write_text("*\n")
                os.utime(folder)
                _prune(runs_folder())
                _prune(events_folder())
                yield folder
                shutil.rmtree(folder)
                return
        if time.monotonic() > give_up:
            raise StageworkError(
                f"another run with the same settings, code and data is using {folder}. "
                "Wait for it, or stop it."
            )
        time.sleep(0.1)


def is_running(folder: Path) -> bool:
    with _lock(folder) as held:
        return not held and folder.exists()


@contextmanager
def _lock(folder: Path) -> Iterator[bool]:
    """Try to lock the folder. The system releases the lock however its holder dies."""
    try:
        file = (folder / "lock").open("a")
    except FileNotFoundError:
        yield False
        return
    with file:
        held = False
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have deleted the folder while this process waited.
            held = os.path.samestat(os.fstat(file.fileno()), (folder / "lock").stat())
        yield held


def _prune(parent: Path) -> None:
    """Delete what has lain idle for too long, and the oldest of what takes too much room."""
    found = []
    for folder in parent.glob("*/"):
        with suppress(FileNotFoundError):  # another run may be finishing
            size = sum(path.stat().st_size for path in folder.rglob("*"))
            found.append((folder.stat().st_mtime, size, folder))
    newer_bytes = 0
    for touched, size, folder in sorted(found, reverse=True):
        if is_running(runs_folder() / folder.name.split("-")[-1]):
            continue
        if time.time() - touched > _MOST_IDLE_SECONDS or newer_bytes > _MOST_BYTES:
            say(f"Deleting the old state {folder}")
            shutil.rmtree(folder, ignore_errors=True)
        newer_bytes += size
