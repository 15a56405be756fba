import os

# Before torch loads: test workers share the cores, and spinning threads would starve each other.
os.environ["OMP_NUM_THREADS"] = "1"
for name in [name for name in os.environ if name.startswith(("STAGEWORK_", "DVC_", "GIT_"))]:
    del os.environ[name]
os.environ["STAGEWORK_DEVICE"] = "cpu"

import shutil  # noqa: E402

import pytest  # noqa: E402

from tests.projects import PREPARATION, SMALL, Project  # noqa: E402


@pytest.fixture
def project(tmp_path, monkeypatch):
    """An empty project, which is also the working directory."""
    project = Project.create(tmp_path / "project")
    monkeypatch.chdir(project.root)
    return project


@pytest.fixture(scope="session")
def prepared_folders():
    return {}


@pytest.fixture
def prepared(project, prepared_folders, tmp_path_factory):
    """Gives the project with a task's toy set chunked, and a small model chosen."""

    def prepare(task="text"):
        project.set({"task": task, "data": "toy", **SMALL[task]})
        if task in prepared_folders:
            shutil.copytree(prepared_folders[task], project.root / "data", dirs_exist_ok=True)
        else:
            project.run(*PREPARATION)
            prepared_folders[task] = tmp_path_factory.mktemp(task) / "data"
            shutil.copytree(project.root / "data", prepared_folders[task])
        return project

    return prepare


@pytest.fixture
def text(prepared):
    return prepared("text")
