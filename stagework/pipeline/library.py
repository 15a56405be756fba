"""Hashing the installed code, which a project cannot list as a dependency file by file."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from stagework.config import registry
from stagework.config.params import read_yaml
from stagework.core import paths
from stagework.pipeline.templates import is_code, stage_lock
from stagework.version import __version__


def write_locks(task: str, stage_folder: Path, for_each_stage: bool) -> None:
    """Write `library.lock` for all the code, and a lock for the code that each stage uses."""
    roots = {"stagework": Path(__file__).parents[1], "stages": stage_folder}
    whole = _digest(roots.values())
    paths.LIBRARY.write_text(f"stagework {__version__}\nsha256 {whole}\n")
    if not for_each_stage:
        return

    paths.STAGE_LOCKS.mkdir(exist_ok=True)
    for name, stage in read_yaml(paths.shipped("dvc.yaml"))["stages"].items():
        if name == "pin":  # a project has no such stage
            continue
        deps = [Path(dep.replace("${task}", task)) for dep in stage["deps"] if is_code(dep)]
        used = [
            roots[dep.parts[0]].joinpath(*dep.parts[1:])
            for dep in deps
            if not dep.is_relative_to("stagework/tasks") or task in dep.parts
        ]
        # A project's own task imports the whole toolkit in every stage.
        digest = whole if task in registry.custom("tasks") else _digest(used)
        stage_lock(name).write_text(f"sha256 {digest}\n")


def _digest(places: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for place in places:
        files = [place] if place.is_file() else [*place.rglob("*.py"), *place.rglob("*.html")]
        for path in sorted(files):
            digest.update(path.read_bytes())
    return digest.hexdigest()
