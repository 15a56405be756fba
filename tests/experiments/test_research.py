"""Follow docs/research.md, and kill its grid on the way."""

import json
import os
import re
import signal

import pytest
from ruamel.yaml import YAML

from stagework.config.settings import flattened
from tests.project.test_dvc import reran
from tests.projects import REPOSITORY, Project, wait_until
from tests.training.test_own_code import FILES, PAGE


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, flags=re.DOTALL | re.MULTILINE)


@pytest.mark.slow
def test_the_page_works_as_typed(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY))
    init, first_run, grid, table = (f"set -e\n{commands}" for commands in blocks("sh"))
    (settings,) = blocks("yaml")
    assert "".join([*FILES.values(), settings]).count("\n") < 60
    Project(tmp_path).shell(init)
    project = Project(tmp_path / "study")
    for name, code in FILES.items():
        project.write(name, code)
    project.set(flattened(YAML(typ="safe").load(settings))).shell(first_run)

    killed = project.start(grid, STAGEWORK_VERBOSE="")
    wait_until(lambda: len(list(project.root.glob(".stagework/grid/*.log"))) == 2, 300)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.communicate()
    assert "9 run(s), and 1 are done already" in project.shell(grid)
    assert "and 9 are done already" in project.shell(grid)
    assert project.shell("git status --porcelain") == ""
    log = max(project.root.glob(".stagework/grid/*.log"), key=os.path.getmtime).read_text()
    assert reran(log) == ["train", "blend", "evaluate"]

    project.shell(table)
    rows = re.findall(r"gamma=(\d) & (\d) & .* \$\\pm\$ ", (project.root / "table.tex").read_text())
    assert sorted(rows) == [("0", "3"), ("1", "3"), ("2", "3")]
    assert (project.root / "curves.pdf").read_bytes().startswith(b"%PDF")
    names = json.loads(project.shell("stagework summary --format json 2>/dev/null"))[0]["groups"]
    other = next(row for row in names if row["name"] == "gamma=0")["experiments"][0]
    assert re.search(
        r"custom.focal.gamma +0\.0+ +2\.0+", project.shell(f"stagework compare {other}")
    )
