"""Run the shell commands of docs/tutorial.md, and check what the page says about them."""

import re

import pytest

from tests.projects import REPOSITORY, Project


@pytest.mark.slow
def test_the_tutorial_works_as_typed(tmp_path):
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    commands = "".join(re.findall(r"^```sh\n(.*?)^```", page, flags=re.DOTALL | re.MULTILINE))
    output = Project(tmp_path).shell(f"set -e\n{commands}", PYTHONPATH=str(REPOSITORY))

    assert "workspace is worse than main" in output
    for answer in ("Where is my parcel?,delivery,", "I forgot my password,account,"):
        assert output.count(answer) == 2, "the model and its export must both give this answer"

    project = Project(tmp_path / "tickets")
    assert project.metrics()["accuracy"] > 0.85, "the first model must be restored"
    assert project.shell("git status --porcelain") == ""
    assert (project.root / "reports/report.html").is_file()
    assert (tmp_path / "exported/model.onnx").is_file()
