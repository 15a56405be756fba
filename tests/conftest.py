import os
import sys

# Before torch loads: test workers share the cores, and spinning threads would starve each other.
os.environ["OMP_NUM_THREADS"] = "1"
for name in [name for name in os.environ if name.startswith(("STAGEWORK_", "DVC_", "GIT_"))]:
    del os.environ[name]
# As for users. Otherwise every stage's process would compile its modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ["STAGEWORK_DEVICE"] = "cpu"
os.environ["STAGEWORK_VERBOSE"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# A test that wants a hub says so. Any other must not fetch the default encoder unnoticed.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_CACHE"] = os.path.join(os.path.dirname(__file__), "no such cache")

import shutil  # noqa: E402
from types import SimpleNamespace  # noqa: E402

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
            project.run("pin")
        else:
            project.run(*PREPARATION, "baseline")
            prepared_folders[task] = tmp_path_factory.mktemp(task) / "data"
            shutil.copytree(project.root / "data", prepared_folders[task])
        return project

    return prepare


@pytest.fixture
def text(prepared):
    return prepared("text")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on loopback with an empty cache, for this process and those that it starts."""
    from huggingface_hub import constants

    from tests.encoders import Hub

    hub, cache = Hub(tmp_path / "hub"), tmp_path / "hub-cache"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
    patches = {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": template,
        "HF_HUB_CACHE": str(cache),
        "HF_HUB_OFFLINE": False,
    }
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=lambda _: None))
    for name, value in patches.items():
        monkeypatch.setattr(constants, name, value)
    variables = {
        "HF_ENDPOINT": hub.url,
        "HF_HUB_CACHE": cache,
        "HF_HUB_OFFLINE": 0,
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    yield hub
    hub.stop()


@pytest.fixture
def ingest(project):
    """Runs `ingest` for a task on a folder of the given files, with the given settings."""
    from tests.source_files import Ingested

    return lambda task, files, **settings: Ingested(project, task, files, **settings)
