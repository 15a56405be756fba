"""Where the recorded release lies."""

import tarfile
from pathlib import Path

from tests.projects import Project

FIXTURES = Path(__file__).with_name("format_1")


def unpack_project(folder):
    with tarfile.open(FIXTURES / "project.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return Project(folder)
