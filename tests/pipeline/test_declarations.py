"""DVC reruns a stage only for what `dvc.yaml` lists, so it must list what a stage uses, no more."""

import json
from pathlib import Path

import pytest

from stagework.config.registry import task_names
from stagework.core.errors import StageworkError
from stagework.pipeline.guards import StageInputs
from tests.encoders import use_encoder
from tests.projects import REPOSITORY, SMALL, STAGES, TASKS


def has_code(path):
    """Importing the package also brings in `load` and the version, which no output depends on."""
    return Path(path).name not in ("__init__.py", "api.py", "version.py")


def test_every_task_is_under_test():
    assert sorted(TASKS) == task_names()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "encoder"), [*((task, None) for task in TASKS), ("text", "dense"), ("images", "vit")]
)
def test_each_stage_declares_what_it_uses_and_repeats_its_bytes(project, task, encoder):
    project.with_code().set({"task": task, "data": "toy", **SMALL[task]})
    if encoder:
        use_encoder(project, encoder, pairs=True, model="lora", epochs=1)
    for stage in STAGES:
        project.shell(f"python {REPOSITORY}/tests/pipeline/trace_stage.py {stage}")
        used, inputs = json.loads(Path("used.json").read_text()), StageInputs(stage)
        outputs = project.declared_outputs(stage)
        if stage == "embed":  # `encoder.lock` has the hash of the folder that it reads
            outputs.append(f"models/pretrained/{encoder}")
        assert used["modules"]
        assert used["settings"] or stage in ("pin", "embed", "baseline")
        assert all(dep.exists() for dep in inputs.deps)
        for name in [*filter(has_code, used["modules"]), *used["files"]]:
            assert any(Path(name).is_relative_to(dep) for dep in [*inputs.deps, *outputs]), (
                stage,
                name,
            )
        for key in (key.replace("${task}", task) for key in used["settings"]):
            assert any(f"{key}.".startswith(f"{declared}.") for declared in inputs.keys), (
                stage,
                key,
            )
        if "tasks.${task}.train" in used["settings"]:
            assert "train" in inputs.keys
        assert used["torch"] == (stage in ("train", "evaluate", encoder and "embed"))

    first = project.outputs(("data", "models", "reports"))
    assert project.run(*STAGES).outputs(("data", "models", "reports")) == first
    assert not any(str(project.root).encode() in content for content in first.values())


@pytest.mark.parametrize("edited", ["data/raw/new.csv", "stagework/tasks/text/reader.py"])
def test_an_added_or_edited_file_is_noticed(project, edited):
    project.with_code()
    inputs = StageInputs("ingest")
    project.set({"lr": 0.1})
    inputs.check_unchanged()
    project.write(edited, "changed")
    with pytest.raises(StageworkError, match=edited):
        inputs.check_unchanged()


@pytest.mark.parametrize(
    ("edited", "stages"),
    [
        ("config/train.py", ["train", "evaluate"]),
        ("config/split.py", ["split", "train", "evaluate"]),
        ("tasks/text/settings.py", ["train", "evaluate"]),
        ("tasks/text/models.py", ["train", "evaluate"]),
        ("tasks/text/reader.py", ["ingest", "evaluate"]),
        ("tasks/text/preprocessor.py", ["normalise", "chunk", "evaluate"]),
        ("tasks/text/reporter.py", ["evaluate"]),
        ("tasks/melody/models.py", []),
        ("tasks/melody/settings.py", []),
        ("io/tables/cells.py", ["ingest", "evaluate"]),
        ("training/trainer.py", ["train"]),
        ("targets/classes/report.py", ["evaluate"]),
        ("evaluation/report.html", ["evaluate"]),
        ("pipeline/upgrade.py", []),
        ("pipeline/watch.py", []),
        ("cli/main.py", []),
        ("version.py", ["train"]),  # whose model cards name it
    ],
)
def test_an_edit_reaches_only_the_stages_that_use_the_file(project, edited, stages):
    project.set({"task": "text"})
    path = Path("stagework", edited)
    assert (REPOSITORY / path).is_file()
    assert stages == [
        stage for stage in STAGES if any(map(path.is_relative_to, StageInputs(stage).deps))
    ]


def test_the_check_of_all_settings_imports_no_torch(project):
    script = "from stagework.pipeline.guards import *; check_settings(StageInputs('ingest'))"
    output = project.shell(f'python -c "{script}; import sys; print(*sys.modules)"').split()
    assert "stagework.tasks.volumes.settings" in output
    assert "torch" not in output
