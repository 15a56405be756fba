"""Check that a revision's results came from that revision's settings, code and data."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc_data.hashfile.hash import fobj_md5
from dvc_data.hashfile.hash_info import HashInfo
from dvc_data.hashfile.tree import Tree
from dvc_data.index.index import DataIndexDirError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from stagework.config.params import without_blanks
from stagework.config.settings import flattened
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.experiments.revisions import WORKSPACE, files_of, open_repository
from stagework.project.guards import is_outdated
from stagework.project.locks import hash_line, stage_lock
from stagework.project.templates import PROJECT_COMMAND

_USERS_FOLDERS = (paths.RAW, paths.PRETRAINED, paths.CUSTOM)
_HELPER = re.compile(r"^(\S.*\.py) ([0-9a-f]{64})$", re.MULTILINE)  # a line of a stage's lock
_UNREADABLE = (OSError, DvcException, DataIndexDirError)
_LINK = 0o120000  # git's file mode


def check_current(name: str, revision: str | None = None) -> None:
    with open_repository() as repository:
        changed = list(dict.fromkeys(_Revision(repository, revision or name).changes()))
    if changed:
        fix = "Run 'dvc repro'" if name == WORKSPACE else "Check it out, run 'dvc repro' and commit"
        raise StageworkError(
            f"the results in {name} are out of date: {listing(changed, 5)} changed after they were "
            f"made. {fix}."
        )


class _Revision:
    def __init__(self, repository: Repo, revision: str) -> None:
        self._repository = repository
        self._files = None if revision == WORKSPACE else files_of(repository, revision)
        self._params = self._yaml(paths.PARAMS)
        self._pipeline = self._yaml(paths.PIPELINE).get("stages", {})
        locked = self._yaml(paths.LOCK).get("stages", {})
        self._stages = {
            name: stage
            for name, stage in locked.items()
            if name in self._pipeline
            and re.search(rf"{PROJECT_COMMAND}|-m stages", str(stage["cmd"]))
        }

    def _read(self, path: Path) -> bytes | None:
        with suppress(*_UNREADABLE):
            return self._files.cat_file(f"/{path.as_posix()}") if self._files else path.read_bytes()
        return None

    def _yaml(self, path: Path) -> dict[str, Any]:
        with suppress(YAMLError):
            if isinstance(content := YAML(typ="safe").load(self._read(path) or b""), dict):
                return content
        raise StageworkError(f"{path} is missing or damaged, so the results cannot be checked.")

    def changes(self) -> Iterator[str]:
        yield from self._settings()
        outs = {
            out["path"]: out for stage in self._stages.values() for out in stage.get("outs", [])
        }
        deps = [dep for stage in self._stages.values() for dep in stage.get("deps", [])]
        # After a run that failed, the earlier stages have moved on without the later ones.
        yield from (dep["path"] for dep in deps if dep["md5"] != outs.get(dep["path"], dep)["md5"])
        for entry in {(dep["path"], dep["md5"]): dep for dep in deps}.values():
            is_source = any(map(Path(entry["path"]).is_relative_to, _USERS_FOLDERS))
            if is_source and self._differs(entry):
                yield entry["path"]
        # After `git checkout` alone, the workspace still has the other branch's results.
        if not self._files and (details := outs.get(str(paths.DETAILS))) and self._differs(details):
            yield f"{paths.DETAILS} ('dvc checkout' may restore it)"
        yield from self._code(deps)

    def _settings(self) -> Iterator[str]:
        """Yield the keys that differ. `evaluate` tracks all, but other tasks' keys do no harm."""
        locked = [
            stage.get("params", {}).get(paths.PARAMS.name, {}) for stage in self._stages.values()
        ]
        now = flattened(without_blanks(self._params))
        other_task = re.compile(rf"tasks\.(?!{re.escape(str(now.get('task')))}\.)")
        for tracked in locked:
            then = flattened(without_blanks(tracked))
            covered = (key for key in now if f"{key}.".startswith(tuple(f"{n}." for n in tracked)))
            for key in (*then, *covered):
                is_same = then.get(key, {}) == now.get(key, {})
                if not (is_same or other_task.match(key) or {} in (then.get(key), now.get(key))):
                    yield key

    def _differs(self, entry: dict[str, Any]) -> bool:
        """Whether a folder surely is not the one that `dvc.lock` has."""
        if not self._files:
            from dvc.dependency import Dependency
            from dvc.stage import Stage

            folder = Dependency(Stage(self._repository), entry["path"], hash_name="md5")
            return bool(folder.exists and folder.get_hash().value != entry["md5"])
        tree = Tree()
        with suppress(*_UNREADABLE):
            for name, info in self._files.find(
                f"/{entry['path']}", detail=True, dvcfiles=True
            ).items():
                if info.get("fs_info", {}).get("mode") == _LINK:
                    return False
                if not (md5 := info.get("md5")):
                    with self._files.open(name, "rb") as file:
                        md5 = fobj_md5(file)
                tree.add(
                    Path(name).relative_to(f"/{entry['path']}").parts, None, HashInfo("md5", md5)
                )
            tree.digest()
            # With fewer files, the run also saw some that were never added, and cannot be checked.
            return len(tree) >= entry.get("nfiles", 0) and tree.hash_info.value != entry["md5"]
        return False

    def _code(self, deps: list[dict[str, Any]]) -> Iterator[str]:
        """Check the stages' locks, the modules that they list, and the installed stagework."""
        hashes = {dep["path"]: dep["md5"] for dep in deps}
        for stage in self._stages:
            if (path := stage_lock(stage)).as_posix() not in hashes or not (
                lock := self._read(path)
            ):
                continue
            if hashlib.md5(lock).hexdigest() != hashes[path.as_posix()]:
                yield f"the code of '{stage}'"
            for name, digest in _HELPER.findall(lock.decode()):
                if (code := self._read(Path(name))) and hashlib.sha256(code).hexdigest() != digest:
                    yield name
            is_installed = not (self._files or is_outdated(self._pipeline))
            task = str(self._params.get("task"))
            if is_installed and not lock.decode().startswith(hash_line(stage, task)):
                yield "the installed stagework"
