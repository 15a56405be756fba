"""DVC reruns a stage only for what `dvc.yaml` lists, so it must list all that a stage uses."""

import ast
import json
from pathlib import Path

import pytest

from stagework.core.errors import StageworkError
from stagework.core.inputs import StageInputs
from stagework.core.registry import task_names
from tests.projects import PREPARATION, REPOSITORY, SMALL, STAGES, TASKS


def has_code(path):
    return len(ast.parse(Path(path).read_text()).body) > 1


def test_every_task_is_under_test():
    assert sorted(TASKS) == task_names()


@pytest.mark.parametrize("task", TASKS)
def test_each_stage_declares_what_it_uses_and_repeats_its_bytes(project, task):
    project.with_code().set({"task": task, "data": "toy", **SMALL[task]})
    for stage in STAGES:
        project.shell(f"python {REPOSITORY}/tests/trace_stage.py {stage}")
        used, inputs = json.loads(Path("used.json").read_text()), StageInputs(stage)
        outputs = project.declared_outputs(stage)
        assert used["modules"]
        assert all(dep.exists() for dep in inputs.deps)
        for name in [*filter(has_code, used["modules"]), *used["files"]]:
            assert any(Path(name).is_relative_to(dep) for dep in [*inputs.deps, *outputs]), (
                stage,
                name,
            )
        for key in used["settings"]:
            assert any(f"{key}.".startswith(f"{declared}.") for declared in inputs.keys), (
                stage,
                key,
            )
        if f"tasks.{task}.train" in used["settings"]:
            assert "train" in inputs.keys
        assert used["torch"] == (stage not in PREPARATION)

    first = project.outputs(("data", "models", "reports"))
    assert project.run(*STAGES).outputs(("data", "models", "reports")) == first
    assert not any(str(project.root).encode() in content for content in first.values())


@pytest.mark.parametrize("edited", ["data/raw/new.csv", "stagework/tasks/text/reading/__init__.py"])
def test_an_added_or_edited_file_is_noticed(project, edited):
    project.with_code()
    inputs = StageInputs("ingest")
    project.set({"lr": 0.1})
    inputs.check_unchanged()
    project.write(edited, "changed")
    with pytest.raises(StageworkError, match=edited):
        inputs.check_unchanged()
