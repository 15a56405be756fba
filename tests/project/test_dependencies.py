"""A stage's dependencies, in `dvc.yaml` and in its lock, must cover what it uses and no more."""

import json
from pathlib import Path

import pytest

from stagework.config import dependencies, registry
from stagework.config.registry import task_names
from stagework.core.errors import StageworkError
from stagework.project import locks
from stagework.project.stage_inputs import StageInputs
from tests.encoders import use_encoder
from tests.projects import REPOSITORY, SMALL, STAGES, TASKS


def has_code(path):
    """No output depends on `stagework.load`, on the version, or on what starts a stage."""
    starters = ("__main__.py", "guards.py", "cores.py", "interrupts.py")
    return Path(path).name not in ("__init__.py", "api.py", "version.py", *starters)


def test_the_noted_imports_are_used_until_the_code_changes(project, monkeypatch):
    expected = locks.code_files("train", "text")
    project.set({"task": "text"}).run("library")
    monkeypatch.setattr(locks, "_noted", locks._noted.__wrapped__)  # as in the next process
    monkeypatch.setattr(locks, "find_dependencies", lambda *_: dependencies.Dependencies())
    assert locks.code_files("train", "text") == expected
    assert not locks.code_files("train", "images")
    read = Path.read_bytes
    monkeypatch.setattr(
        Path, "read_bytes", lambda path: read(path) + b"#" * (path.name == "step.py")
    )
    assert not locks.code_files("train", "text")


def test_every_task_is_under_test():
    assert sorted([*TASKS, "audio", "table"]) == task_names()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "encoder"), [*((task, None) for task in TASKS), ("text", "dense"), ("images", "vit")]
)
def test_each_stage_declares_what_it_uses_and_repeats_its_bytes(project, task, encoder):
    project.with_code().set({"task": task, "data": "toy", **SMALL[task]})
    if encoder:
        use_encoder(project, encoder, pairs=True, model="lora", epochs=1)
    project.run("library")
    for stage in STAGES:
        project.shell(f"python {REPOSITORY}/tests/project/trace_stage.py {stage}")
        used, inputs = json.loads(Path("used.json").read_text()), StageInputs(stage)
        outputs = project.declared_outputs(stage)
        if stage == "embed":  # `encoder.lock` has the hash of the folder that it reads
            outputs.append(f"models/pretrained/{encoder}")
        assert used["modules"]
        assert used["settings"] or stage in ("pin", "embed", "baseline")
        assert all(dep.exists() for dep in inputs.deps)
        code = set(inputs.code)
        if stage in ("split", "embed"):  # which load the data's schemas only to find their own code
            schemas = registry.plugin("tasks", task, "data_settings").__file__
            code |= dependencies.find_dependencies([Path(schemas)], {"tasks": []}, stage).files
        locked = {str(path.relative_to(REPOSITORY)) for path in code}
        assert not set(filter(has_code, used["modules"])) - locked, stage
        for name in used["files"]:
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
        assert ("torch" in used["slow"]) == (stage in ("train", "evaluate", encoder and "embed"))
        slow = {"train": {"torch"}, "evaluate": {"torch", "matplotlib"}, "baseline": {"sklearn"}}
        if not (encoder and stage in ("embed", "train", "evaluate")):  # transformers takes all
            assert set(used["slow"]) <= slow.get(stage, set()), stage

    first = project.outputs(("data", "models", "reports"))
    assert project.run(*STAGES).outputs(("data", "models", "reports")) == first
    assert not any(str(project.root).encode() in content for content in first.values())


@pytest.mark.parametrize("edited", ["data/raw/new.csv", "stagework/supervised/text/reader.py"])
def test_an_added_or_edited_file_is_noticed(project, edited, monkeypatch):
    for module in (dependencies, locks):
        monkeypatch.setattr(module, "PACKAGE", project.root / "stagework")
    project.with_code().set({"task": "text"}).run("library")
    inputs = StageInputs("ingest")
    project.set({"lr": 0.1})
    inputs.check_unchanged()
    locks.check_lock("ingest", inputs.code)
    project.write(edited, "changed")
    if edited.endswith(".py"):
        with pytest.raises(StageworkError, match="changed since the stage 'library'"):
            locks.check_lock("ingest", inputs.code)
    with pytest.raises(StageworkError, match=edited):
        inputs.check_unchanged()


@pytest.mark.parametrize(
    ("edited", "stages"),
    [
        ("config/train.py", ["train", "blend", "evaluate"]),
        ("config/split.py", ["split", "train", "blend", "evaluate"]),
        ("supervised/text/settings.py", ["train", "blend", "evaluate"]),
        ("supervised/text/models.py", ["train", "blend", "evaluate"]),
        ("supervised/text/reader.py", ["ingest", "evaluate"]),
        ("supervised/text/reporter.py", ["evaluate"]),
        ("music/melody/models.py", []),
        ("music/melody/settings.py", []),
        ("sources/tables/delimited.py", ["ingest", "evaluate"]),
        ("training/trainer.py", ["train"]),
        ("targets/classes/report.py", ["evaluate"]),
        ("report/page.py", ["evaluate"]),
        ("report/page.html", ["evaluate"]),
        ("project/upgrade.py", []),
        ("training/watch.py", []),
        ("cli/main.py", []),
    ],
)
def test_an_edit_reaches_only_the_stages_that_use_the_file(project, edited, stages):
    path = REPOSITORY / "stagework" / edited
    assert path.is_file()
    assert stages == [stage for stage in STAGES if path in locks.code_files(stage, "text")]


def test_the_check_of_all_settings_imports_no_torch(project):
    project.with_code()
    script = "from stagework.project.guards import *; check_settings(StageInputs('library'))"
    output = project.shell(f'python -c "{script}; import sys; print(*sys.modules)"').split()
    assert "stagework.supervised.volumes.settings" in output
    assert "torch" not in output
