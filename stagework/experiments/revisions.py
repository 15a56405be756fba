"""Read the outputs of a branch, commit or experiment without touching the workspace."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from dvc.api import DVCFileSystem
from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.scm import resolve_rev
from dvc_data.index.index import DataIndexDirError

from stagework.core import paths
from stagework.core.errors import StageworkError

WORKSPACE = "workspace"


@contextmanager
def open_repository() -> Iterator[Repo]:
    if not paths.PIPELINE.exists():
        raise StageworkError(
            f"there is no {paths.PIPELINE} here. Run this in the project's root folder."
        )
    logging.getLogger("dvc").setLevel(logging.CRITICAL)
    try:
        with Repo() as repository:
            yield repository
    except DvcException as error:
        raise StageworkError(f"DVC says: {error}") from None


def commit_of(repository: Repo, revision: str) -> str:
    try:
        return resolve_rev(repository.scm, revision)
    except DvcException:
        raise StageworkError(
            f"'{revision}' is no branch, commit or experiment here. "
            "'dvc exp list -A' lists the experiments."
        ) from None


def files_of(repository: Repo, revision: str) -> DVCFileSystem:
    # The revision may be older than the remote that holds its results.
    remotes = {"remote": repository.config["remote"], "core": repository.config["core"]}
    return DVCFileSystem(
        url=repository.root_dir, rev=commit_of(repository, revision), config=remotes
    )


def fetch(
    revision: str, wanted: list[Path], folder: Path, optional: Sequence[Path] = (), name: str = ""
) -> Path:
    """Copy the revision's paths into `folder`, and return the root under which they are.

    `name` is what messages call the revision.
    """
    if revision == WORKSPACE:
        for path in wanted:
            if not path.exists():
                raise StageworkError(f"the workspace has no {path}. Run 'dvc repro' or 'dvc pull'.")
        return Path()
    with open_repository() as repository:
        files = files_of(repository, revision)
        for path in (*wanted, *optional):
            try:
                if path in optional and not files.exists(f"/{path.as_posix()}"):
                    continue
                place = f"/{path.as_posix()}"
                for file in files.find(place) if files.isdir(place) else [place]:
                    (target := folder / file.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
                    with files.open(file, "rb") as source, target.open("wb") as copy:
                        shutil.copyfileobj(source, copy)
            except (OSError, DvcException, DataIndexDirError):
                raise StageworkError(
                    f"the results of {name or revision} are not in the cache ({path} is missing). "
                    "Get them with 'dvc fetch --all-commits' or 'dvc exp pull', or check it out, "
                    "run 'dvc repro' and commit dvc.lock."
                ) from None
    return folder
