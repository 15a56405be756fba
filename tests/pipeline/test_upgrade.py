"""`stagework upgrade`, on the project that the release of format version 1 made."""

import re
from pathlib import Path

import pytest

from stagework.cli.main import main
from stagework.config.params import read_yaml
from stagework.config.settings import flattened, load_settings
from stagework.pipeline import upgrade
from stagework.pipeline.templates import missing_sections, project_pipeline
from tests.pipeline.test_dvc import ran
from tests.projects import PROJECT_STAGES
from tests.released.fixtures import unpack_project

PIPELINE = Path("dvc.yaml")
FETCH = "./fetch.sh 'é'" + " --long" * 20


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack_project(tmp_path)


def edit(*pairs):
    text = PIPELINE.read_text()
    for before, after in pairs:
        assert before in text
        text = text.replace(before, after, 1)
    PIPELINE.write_text(text)


def test_the_released_pipeline_is_on_record(old):
    assert PIPELINE.read_bytes() in [path.read_bytes() for path in upgrade._RELEASED.iterdir()]


def test_it_shows_the_change_first_and_then_makes_it_once(old, capsys):
    before = old.outputs(["."])
    main(["upgrade", "--dry-run"])
    shown = capsys.readouterr().out
    assert "\n-      - library.lock\n+      - stagework.locks/ingest.lock\n" in shown
    assert old.outputs(["."]) == before

    main(["upgrade"])
    assert capsys.readouterr().out.startswith(shown.rsplit("Nothing was changed")[0])
    assert read_yaml(PIPELINE) == project_pipeline()
    assert Path("params.yaml").read_bytes() == before["params.yaml"].replace(
        b"\nmodel:", b"\nencoder:\nmodel:"
    )
    (backup,) = Path(".stagework").glob("before-upgrade-*/dvc.yaml")
    assert backup.read_bytes() == before["dvc.yaml"]

    main(["upgrade"])
    assert capsys.readouterr().out == "The project is up to date.\n"


def test_the_users_own_edits_stay(old, capsys):
    edit(
        ("stages:\n", f"# Ours.\nstages:\n  fetch:\n    cmd: {FETCH}  # nightly\n"),
        ("      - library.lock\n", "      - library.lock  # the code\n      - notes.txt\n"),
        ("cmd: python3 -m stagework.stages train", "cmd: nice python3 -m stagework.stages train"),
        ("      - models/pretrained\n", ""),
    )
    main(["upgrade"])
    expected = project_pipeline()
    stages = expected["stages"]
    stages["fetch"] = {"cmd": FETCH}
    assert FETCH in PIPELINE.read_text()
    stages["ingest"]["deps"].insert(2, "notes.txt")
    stages["train"]["cmd"] = "nice python3 -m stagework.stages train"
    stages["train"]["deps"].remove("models/pretrained")
    assert read_yaml(PIPELINE) == expected
    assert all(
        comment in PIPELINE.read_text() for comment in ("# Ours.", "# nightly", "# the code")
    )

    capsys.readouterr()
    main(["upgrade"])
    assert capsys.readouterr().out == "The project is up to date.\n"


def test_an_edit_that_conflicts_is_kept_and_named(old, capsys, monkeypatch):
    later = project_pipeline()
    later["stages"]["train"]["cmd"] += " --new"
    later["stages"]["export"] = {"cmd": "export"}
    monkeypatch.setattr(upgrade, "project_pipeline", lambda: later)
    edit(("stagework.stages train", "stagework.stages train --mine"))
    main(["upgrade"])
    stages = read_yaml(PIPELINE)["stages"]
    assert (stages["train"]["cmd"].split()[-1], stages["export"]) == ("--mine", {"cmd": "export"})
    assert re.search("Kept your edit.*stages.train.cmd.*--mine.*--new", capsys.readouterr().out)


@pytest.mark.parametrize(
    "tasks",
    [
        "",
        "tasks:\n",
        "tasks: {}\n",
        "tasks:\n  melody:\n    model: {hidden: 7}  # small\n",
        "tasks: {text: {}}\n",
    ],
)
def test_a_tasks_missing_sections_are_added_with_the_same_meaning(old, tasks):
    old.write("params.yaml", f"\ufefftask: melody  # ours\r\nlr: 1e-05\n{tasks}")
    before = load_settings()
    main(["upgrade"])
    assert load_settings() == before
    assert not missing_sections(read_yaml(Path("params.yaml")), "melody")
    assert "# ours" in Path("params.yaml").read_text()


def test_what_cannot_be_upgraded_is_explained_and_left_alone(project, capsys):
    before = project.outputs(["."])
    with pytest.raises(SystemExit):
        main(["upgrade"])
    assert "was not made by 'stagework init'" in capsys.readouterr().err
    assert project.outputs(["."]) == before


@pytest.mark.slow
def test_an_upgraded_project_gives_the_same_results(old):
    before = flattened(old.metrics())
    old.shell("stagework upgrade")
    assert ran(old.shell("dvc repro")) == list(PROJECT_STAGES)
    assert {name: flattened(old.metrics())[name] for name in before} == pytest.approx(
        before, abs=0.02
    )
    assert "No setting differs" in old.shell("stagework compare HEAD")


def test_a_dependency_that_the_user_removed_gets_no_successor(old, capsys):
    edit(("      - library.lock\n", ""))
    main(["upgrade"])
    assert read_yaml(PIPELINE)["stages"]["ingest"]["deps"] == ["data/raw", "custom/tasks"]
    assert "stages.ingest.deps: you removed library.lock" in capsys.readouterr().out


@pytest.mark.parametrize("command", [["upgrade"], ["init", "new"]])
def test_files_where_dvc_would_write_stop_it(old, capsys, command):
    for folder in (".", "new"):
        old.write(f"{folder}/stagework.locks/mine.txt", "mine")
    before = old.outputs(["."])
    with pytest.raises(SystemExit):
        main(command)
    assert "stagework.locks" in capsys.readouterr().err
    assert old.outputs(["."]) == before
