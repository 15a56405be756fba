"""The folder that holds an unfinished run, outside DVC's outputs."""

import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stagework.config.settings import Settings, flattened
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.files import read_json, write_json
from stagework.core.log import say
from stagework.store.migrations import MODEL_FORMAT, digest_without_checksum, migrate_settings

RUN_FILE = "run.json"  # tells `stagework watch` what is training, and where
SNAPSHOTS = "snapshots"
_LOCK_WAIT_SECONDS = 10.0  # long enough for an orphaned run to save and leave
_EVENTS_KEPT_SECONDS = 14 * 86400


class Abandoned(StageworkError):
    """The run will not be resumed, so its folder is deleted."""

    heading = "stopped"


def run_key(settings: Settings[Any], digests: Mapping[Path, str]) -> str:
    """Make a name that two runs share exactly when their settings, code and data are equal."""
    libraries = [torch.__version__.split("+")[0], np.__version__]
    contents = [(str(path), digest) for path, digest in digests.items()]
    identity = json.dumps([settings.of_training(), contents, libraries])
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def runs_folder() -> Path:
    return (paths.scratch() / "runs").resolve()  # a clone's link to it may go before the run ends


def events_folder() -> Path:
    return paths.scratch() / "tensorboard"


@contextmanager
def claim(key: str, description: dict[str, Any]) -> Iterator[Path]:
    """Lock the run's folder for this process, and delete it if the block succeeds.

    `description` has the run's `settings` and `labels`, and the hashes of its `chunks`.
    """
    folder = runs_folder() / key
    give_up = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        with try_lock(folder) as held:
            if held:
                paths.make_scratch()
                about = {"format_version": MODEL_FORMAT, "root": str(Path.cwd())}
                write_json(folder / RUN_FILE, about | description)
                _review_other_runs(folder, description)
                _delete_old_events()
                try:
                    yield folder
                except Abandoned:
                    shutil.rmtree(folder)
                    raise
                shutil.rmtree(folder)
                return
        if time.monotonic() > give_up:
            raise StageworkError(
                f"another run with the same settings, code and data is using {folder}. "
                "Wait for it, or stop it."
            )
        time.sleep(0.1)


def is_running(folder: Path) -> bool:
    with try_lock(folder) as held:
        return not held and folder.exists()


@contextmanager
def try_lock(folder: Path) -> Iterator[bool]:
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


def _review_other_runs(this_run: Path, description: dict[str, Any]) -> None:
    """Name the unfinished work that other runs left. Only the user ever deletes it."""
    sizes = {}
    for folder in sorted(runs_folder().glob("*/")):
        with try_lock(folder) as held:
            if not held:
                continue
            if work := _work_in(folder):
                sizes[folder] = sum(path.stat().st_size for path in work)
            else:
                shutil.rmtree(folder, ignore_errors=True)
    if sizes:
        say(
            f"{len(sizes)} other unfinished run(s) keep {sum(sizes.values()) / 1e6:,.1f} MB in "
            f"{runs_folder()}: {listing((folder.name for folder in sizes), 5)}. "
            "Delete those that you will not resume."
        )
    alike = [folder for folder in sizes if _was_run_with(folder, description)]
    if alike and not _work_in(this_run):
        latest = max(alike, key=lambda folder: folder.stat().st_mtime)
        copy = shlex.join(["cp", "-R", str(latest), str(paths.PRETRAINED / "paused")])
        say(
            f"{latest.name} has these settings but other code or files, so this run starts afresh. "
            "If only stagework was upgraded, you can stop this run and continue that one:"
        )
        say(f"  {copy} && dvc exp run -S ++train.continue_from=paused")


def _work_in(folder: Path) -> list[Path]:
    return [
        path for path in folder.rglob("*") if path.is_file() and path.name not in ("lock", RUN_FILE)
    ]


def _was_run_with(folder: Path, description: dict[str, Any]) -> bool:
    """Compare a run's settings and chunks with these. An earlier release may have lacked some."""
    with suppress(StageworkError, OSError):
        other = {**description, **read_json(folder / RUN_FILE)}
        theirs, ours = flattened(migrate_settings(other)), flattened(description["settings"])
        # The chunks show whether the data was prepared alike.
        compared = (key for key in ours if not re.search(r"^split\.|\.ingest\.", key))
        is_same = all(theirs.get(key) in (None, ours[key]) for key in compared)
        return is_same and are_the_chunks(other["chunks"], description["chunks"])
    return False


def are_the_chunks(noted: Mapping[str, str], present: Mapping[str, str]) -> bool:
    """Whether the hashes that a run noted are those of the chunks that it would train on now."""
    return all(
        noted[name] == present[name]
        or noted[name] == digest_without_checksum(paths.CHUNKS / f"{name}.h5")
        for name in (noted.keys() & present.keys()) - {"test"}
    )


def _delete_old_events() -> None:
    """Delete the TensorBoard events of runs that finished long ago."""
    for folder in events_folder().glob("*/"):
        is_finished = not (runs_folder() / folder.name.split("-")[-1]).exists()
        with suppress(FileNotFoundError):  # another run may be deleting it
            if is_finished and time.time() - folder.stat().st_mtime > _EVENTS_KEPT_SECONDS:
                say(f"Deleting the old TensorBoard events {folder}")
                shutil.rmtree(folder, ignore_errors=True)
