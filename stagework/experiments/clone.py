"""Run DVC experiments, such as a grid or more seeds, in a temporary clone that shares the cache.

More seeds run only from `train` on, on the revision's cached chunks, so the raw data may
have changed or been deleted since.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from dvc.exceptions import DvcException
from dvc.repo import Repo

from stagework.config.params import read_yaml
from stagework.core import paths
from stagework.core.commands import run_in
from stagework.core.errors import PAUSE_FILE, Paused, StageworkError, listing
from stagework.core.interrupts import JOB_START, job_start
from stagework.core.log import VERBOSE, say
from stagework.experiments.revisions import WORKSPACE, commit_of, open_repository
from stagework.project.guards import is_outdated

# DVC's lines about the clone, which users would take to be about their workspace.
_HIDDEN_LINES = (
    *("Experiment results have been applied", "The report is", "Updating lock file"),
    *("To track the changes", "To enable auto staging", "Use `dvc push`", "\t"),
)
# If this process is killed, the DVC that it started must stop too.
_ATTACHED_DVC = (
    "import sys; from stagework.core.interrupts import stop_when_orphaned; stop_when_orphaned(); "
    "from dvc.cli import main; sys.exit(main())"
)
_STAGES = ("library", "train", "blend", "evaluate")


def commit_data() -> None:
    """Put edited data files in the cache, as 'dvc exp run' does, so that a clone gets them."""
    with open_repository() as repository:
        repository.commit(data_only=True, force=True, relink=False)


@contextmanager
def clone_of(revision: str) -> Iterator["Clone"]:
    with (
        open_repository() as repository,
        TemporaryDirectory(
            dir=paths.make_scratch(), prefix="stagework-", ignore_cleanup_errors=True
        ) as folder,
    ):
        yield Clone(repository, revision, Path(folder))


class Clone:
    def __init__(self, repository: Repo, revision: str, folder: Path) -> None:
        self._revision = revision
        self._origin = Path(repository.scm.root_dir)
        self._root, self._pause_file = folder / "clone", folder / "paused"
        self.project = self._root / Path(repository.root_dir).relative_to(self._origin)
        commit = commit_of(repository, "HEAD" if revision == WORKSPACE else revision)
        # New experiments are listed under the commit that the revision's experiment started from.
        # DVC's `get_baseline` would also take any ancestor of an experiment for one.
        by_base = (
            repository.experiments.ls(all_commits=True).items() if revision != WORKSPACE else ()
        )
        bases = (base for base, entries in by_base if commit in (own for _, own in entries))
        self._baseline = next(bases, commit)
        self._check_out(commit)
        for key, value in {
            "cache.dir": repository.cache.local_cache_dir,
            "cache.type": "reflink,hardlink,copy",
            "core.site_cache_dir": folder / "site",
        }.items():
            self.dvc("config", "--local", key, value)
        if repository.config["remote"] and revision != WORKSPACE:
            with suppress(DvcException):  # the cache may have all that is needed
                repository.fetch(revs=[commit])
        self.dvc("checkout", "--force", "--allow-missing")
        self._link_untracked()

    def dvc(self, *arguments: str | Path) -> str:
        return run_in(self.project, sys.executable, "-m", "dvc", *arguments)

    def _check_out(self, commit: str) -> None:
        run_in(
            Path(), "git", "clone", "--quiet", "--shared", "--no-checkout", self._origin, self._root
        )
        run_in(self._root, "git", "update-ref", "--no-deref", "HEAD", self._baseline)
        with (self._root / ".git/config").open("a") as config:  # for the user's name
            config.write(f"[include]\npath = {json.dumps(str(self._origin / '.git/config'))}\n")
        if self._revision != WORKSPACE:
            run_in(self._root, "git", "read-tree", "--reset", "-u", commit)
            return
        listed = run_in(
            self._origin, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"
        )
        for name in filter(None, listed.split("\0")):
            if (self._origin / name).is_file():
                (self._root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self._origin / name, self._root / name, follow_symlinks=False)
        run_in(self._root, "git", "add", "--all", "--force")

    def _link_untracked(self) -> None:
        """Link the files that neither git nor DVC holds, and the checkpoint folders."""

        def link(source: str, copy: str) -> None:
            if not os.path.lexists(copy):
                os.symlink(os.path.abspath(source), copy)

        for folder in filter(Path.is_dir, (paths.RAW, paths.PRETRAINED)):
            shutil.copytree(
                folder,
                self.project / folder,
                ignore=shutil.ignore_patterns("*.dvc", ".gitignore"),
                copy_function=link,
                ignore_dangling_symlinks=True,
                dirs_exist_ok=True,
            )
        (self.project / paths.scratch().name).mkdir()
        for name in ("runs", "tensorboard", "embed"):
            (paths.scratch() / name).mkdir(exist_ok=True)
            (self.project / paths.scratch().name / name).symlink_to(paths.scratch() / name)

    def run(
        self,
        arguments: Sequence[str],
        show: Callable[[str], object],
        environment: Mapping[str, str] = {},
    ) -> bool:
        """Run DVC, and pass each line of output to `show`. Return whether it succeeded."""
        variables = {
            # The stages run PATH's Python, which must be this one.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONUNBUFFERED": "1",
            PAUSE_FILE: str(self._pause_file),
            JOB_START: repr(job_start()),
        }
        code, is_interrupted = None, False
        with subprocess.Popen(
            [sys.executable, "-c", _ATTACHED_DVC, *arguments],
            cwd=self.project,
            env={**os.environ, **variables, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            assert process.stdout
            while code is None:
                try:
                    for line in process.stdout:
                        if line.strip() and not line.startswith(_HIDDEN_LINES):
                            show(line.rstrip())
                    code = process.wait()
                except KeyboardInterrupt:  # training gets the signal too, and saves a checkpoint
                    is_interrupted = True
        if is_interrupted or self._pause_file.exists():
            raise Paused(
                "finished runs and the last checkpoint are kept. Run the same command to resume."
            )
        return code == 0

    def run_experiment(
        self,
        name: str,
        params: str,
        log: Path,
        show_progress: Callable[[str], object],
        environment: Mapping[str, str] = {},
    ) -> str | None:
        """Run the pipeline with these params, and hand it over. If it fails, return the cause."""
        (self.project / paths.PARAMS).write_text(params, "utf-8")
        log.parent.mkdir(parents=True, exist_ok=True)
        lines = []
        with log.open("a", 1, "utf-8") as file:

            def note(line: str) -> None:
                lines.append(line)
                print(line, file=file)
                if line.startswith(("Epoch", "Step")):
                    show_progress(line)

            if self.run(["exp", "run", "--name", name], note, {VERBOSE: "1", **environment}):
                self.hand_over(name)
                return None
        causes = [line for line in lines if re.match(r"stagework error|[\w.]+Error", line)]
        cause = (causes or lines or [""])[-1].removeprefix("stagework error: ")
        return f"{cause} The log is {os.path.relpath(log)}"

    def _ref(self, experiment: str) -> str:
        return f"refs/exps/{self._baseline[:2]}/{self._baseline[2:]}/{experiment}"

    def was_handed_over(self, experiment: str) -> bool:
        return bool(run_in(self._origin, "git", "for-each-ref", self._ref(experiment)).strip())

    def hand_over(self, experiment: str) -> None:
        """Copy a finished experiment into the user's repository."""
        ref = self._ref(experiment)
        fetch = ["git", "fetch", "--quiet", "--no-write-fetch-head"]
        run_in(self._origin, *fetch, self._root, f"+{ref}:{ref}")


def train_seeds(revision: str, names: Mapping[int, str]) -> None:
    """Train each seed as an experiment. `names` maps a seed to its experiment's name."""
    with clone_of(revision) as clone:
        _check_current(clone, revision)
        for seed, name in names.items():
            say(f"Training seed {seed} of {revision}, as the experiment {name}")
            command = ["exp", "run", "--single-item", "--name", name, "-S", f"++seed={seed}"]
            if not clone.run([*command, *_STAGES], say):
                raise StageworkError(
                    f"seed {seed} of {revision} did not finish; the cause is above. "
                    "Run the same command to resume."
                )
            clone.hand_over(name)


def _check_current(clone: Clone, revision: str) -> None:
    """Check that the revision's code and data are still those that its model was trained with."""
    if is_outdated(read_yaml(clone.project / paths.PIPELINE)["stages"]):
        raise StageworkError(
            f"{revision} is of an earlier release, so no seeds can be added to it. Compare without "
            "--seeds, or run 'stagework upgrade' and 'dvc repro' there."
        )
    clone.run(["repro", "--quiet", "--single-item", "library"], say)  # hash the installed code
    status = json.loads(clone.dvc("status", "--json", "train")).get("train", [])
    changed = {
        name: how
        for entry in status
        if isinstance(entry, dict)
        for name, how in entry.get("changed deps", {}).items()
        if name != str(paths.PRETRAINED)
    }
    if missing := [name for name in changed if not (clone.project / name).exists()]:
        raise StageworkError(
            f"more seeds of {revision} need its {listing(missing)}, which the cache "
            "lacks. Get them with 'dvc fetch --all-commits' or 'dvc exp pull'."
        )
    if changed:
        raise StageworkError(
            f"in {revision}, {listing(changed)} changed after the model was trained, "
            "so new seeds would not be comparable. Run 'dvc repro' there first."
        )
