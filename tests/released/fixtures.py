"""Where the recorded releases are. Each folder is named after the release's commit."""

import tarfile
from pathlib import Path

from tests.projects import Project

FIRST, SECOND = RELEASES = [Path(__file__).with_name(name) for name in ("bbf7cc0", "e13803b")]


def unpack_project(release, folder):
    with tarfile.open(release / "project.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return Project(folder)
