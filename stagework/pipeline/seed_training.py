"""Training more seeds of a revision as DVC experiments, in a clone that shares the cache.

Only `train` and `evaluate` run, on the revision's own cached chunks. So the files that it was
made from may since have grown or gone.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo

from stagework.config.params import read_yaml
from stagework.core import paths
from stagework.core.errors import StageworkError, listing
from stagework.core.log import say
from stagework.core.temporary import TemporaryFolder
from stagework.pipeline.revisions import WORKSPACE, commit_of, open_repository

_STAGES = ("library", "train", "evaluate")
# Lines that would seem to speak of the user's workspace.
_OF_THE_CLONE = ("Experiment results have been applied", "The report is", "Updating lock file")


def train_seeds(revision: str, names: Mapping[int, str]) -> None:
    """`names` has each seed's experiment."""
    with open_repository() as repository, closing(TemporaryFolder(paths.make_scratch())) as folder:
        clone = _Clone(repository, revision, folder.path)
        for seed, name in names.items():
            say(f"Training seed {seed} of {revision}, as the experiment {name}")
            clone.train(seed, name)


def _run(folder: Path, *command: str | Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise StageworkError(f"'{' '.join(map(str, command))}' failed: {done.stderr.strip()}")
    return done.stdout


def _run_aloud(folder: Path, *command: str) -> int:
    """Pass the output on, and return the exit code."""
    # The stages run PATH's Python, which must be this one.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        assert process.stdout
        while True:
            # Ctrl-C reaches the training too, which needs its folder until it has saved.
            with suppress(KeyboardInterrupt):
                for line in process.stdout:
                    if line.strip() and not line.startswith(_OF_THE_CLONE):
                        say(line.rstrip())
                return process.wait()


class _Clone:
    def __init__(self, repository: Repo, revision: str, folder: Path) -> None:
        self._revision, self._origin = revision, Path(repository.scm.root_dir)
        self._root = folder / "clone"
        self._project = self._root / Path(repository.root_dir).relative_to(self._origin)
        commit = commit_of(repository, "HEAD" if revision == WORKSPACE else revision)
        # An experiment's seeds are listed beside it, under the commit that it started from.
        self._baseline = repository.experiments.get_baseline(commit) or commit
        self._check_out(commit)
        for key, value in {
            "cache.dir": repository.cache.local_cache_dir,
            "cache.type": "reflink,hardlink,copy",
            "core.site_cache_dir": folder / "site",
        }.items():
            self._dvc("config", "--local", key, value)
        if repository.config["remote"] and revision != WORKSPACE:
            with suppress(DvcException):  # the cache may have all that is needed
                repository.fetch(revs=[commit])
        self._dvc("checkout", "--force", "--allow-missing")
        self._link_untracked()
        self._check_current()

    def _dvc(self, *arguments: str | Path) -> str:
        return _run(self._project, sys.executable, "-m", "dvc", *arguments)

    def _check_out(self, commit: str) -> None:
        _run(
            Path(), "git", "clone", "--quiet", "--shared", "--no-checkout", self._origin, self._root
        )
        _run(self._root, "git", "update-ref", "--no-deref", "HEAD", self._baseline)
        with (self._root / ".git/config").open("a") as config:  # for the user's name
            config.write(f"[include]\npath = {json.dumps(str(self._origin / '.git/config'))}\n")
        if self._revision != WORKSPACE:
            _run(self._root, "git", "read-tree", "--reset", "-u", commit)
            return
        listed = _run(
            self._origin, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"
        )
        for name in filter(None, listed.split("\0")):
            if (self._origin / name).is_file():
                (self._root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self._origin / name, self._root / name, follow_symlinks=False)
        _run(self._root, "git", "add", "--all", "--force")

    def _link_untracked(self) -> None:
        """Link the files that neither git nor DVC holds, and the place of the checkpoints."""

        def link(source: str, copy: str) -> None:
            if not os.path.lexists(copy):
                os.symlink(os.path.abspath(source), copy)

        for folder in filter(Path.is_dir, (paths.RAW, paths.PRETRAINED)):
            shutil.copytree(
                folder,
                self._project / folder,
                ignore=shutil.ignore_patterns("*.dvc", ".gitignore"),
                copy_function=link,
                ignore_dangling_symlinks=True,
                dirs_exist_ok=True,
            )
        (self._project / paths.scratch().name).mkdir()
        for name in ("runs", "tensorboard"):
            (paths.scratch() / name).mkdir(exist_ok=True)
            (self._project / paths.scratch().name / name).symlink_to(paths.scratch() / name)

    def _check_current(self) -> None:
        """New seeds must follow the recipe that made the revision's own results."""
        status = json.loads(self._dvc("status", "--json", "train")).get("train", [])
        changed = {
            name: how
            for entry in status
            if isinstance(entry, dict)
            for name, how in entry.get("changed deps", {}).items()
            if name != str(paths.PRETRAINED)
        }
        if missing := [name for name in changed if not (self._project / name).exists()]:
            raise StageworkError(
                f"more seeds of {self._revision} need its {listing(missing)}, which the cache "
                "lacks. Get them with 'dvc fetch --all-commits' or 'dvc exp pull'."
            )
        if changed:
            raise StageworkError(
                f"in {self._revision}, {listing(changed)} changed after the model was trained, "
                "so more seeds would be of something else. Run 'dvc repro' there first."
            )

    def train(self, seed: int, name: str) -> None:
        stages = [
            own for own in _STAGES if own in read_yaml(self._project / paths.PIPELINE)["stages"]
        ]
        command = ["exp", "run", "--single-item", "--name", name, "-S", f"++seed={seed}", *stages]
        if _run_aloud(self._project, sys.executable, "-m", "dvc", *command):
            raise StageworkError(
                f"seed {seed} of {self._revision} did not finish; the cause is above. The same "
                "command goes on, with the finished seeds and the last checkpoint."
            )
        ref = f"refs/exps/{self._baseline[:2]}/{self._baseline[2:]}/{name}"
        _run(
            self._origin,
            "git",
            "fetch",
            "--quiet",
            "--no-write-fetch-head",
            self._root,
            f"+{ref}:{ref}",
        )
