"""`stagework upgrade`, on the project that each release made."""

from pathlib import Path

import pytest

from stagework.cli.main import main
from stagework.config.params import read_yaml, retired_keys
from stagework.config.settings import load_settings
from stagework.project.templates import missing_sections, project_pipeline
from tests.released.fixtures import FIRST, RELEASES, unpack_project

PIPELINE, PARAMS = Path("dvc.yaml"), Path("params.yaml")
FETCH = "./fetch.sh 'é'" + " --long" * 20


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def old(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack_project(request.param, tmp_path)


def edit(path, before, after):
    assert before in path.read_text()
    path.write_text(path.read_text().replace(before, after, 1))


def test_it_shows_the_change_first_and_then_makes_it_once(old, capsys):
    before = old.outputs(["."])
    main(["upgrade", "--dry-run"])
    shown = capsys.readouterr().out
    assert "\n+  pin:\n" in shown
    assert old.outputs(["."]) == before

    main(["upgrade"])
    assert capsys.readouterr().out.startswith(shown.rsplit("Nothing was changed")[0])
    assert read_yaml(PIPELINE) == project_pipeline()
    assert list(read_yaml(PIPELINE)["stages"]) == list(project_pipeline()["stages"])
    assert not retired_keys(read_yaml(PARAMS))
    assert (load_settings().lr, load_settings().sections.model.hidden) == (0.02, 8)
    (backup,) = Path(".stagework").glob("before-upgrade-*")
    for name in ("dvc.yaml", "params.yaml", "library.lock"):
        assert (backup / name).read_bytes() == before[name]
    assert "reports/plots" not in old.shell("git ls-files")
    assert Path("reports/plots/confusion.png").read_bytes() == before["reports/plots/confusion.png"]

    main(["upgrade"])
    assert capsys.readouterr().out == "The project is up to date.\n"


def test_the_users_stages_stay_and_the_diff_shows_their_edits_to_ours(old, capsys):
    edit(PIPELINE, "stages:\n", f"# Ours.\nstages:\n  fetch:\n    cmd: {FETCH}  # nightly\n")
    edit(PIPELINE, "python3 -m stagework.stages train", "nice python3 -m stagework.stages train")
    main(["upgrade"])
    assert read_yaml(PIPELINE)["stages"] == project_pipeline()["stages"] | {"fetch": {"cmd": FETCH}}
    assert all(text in PIPELINE.read_text() for text in (FETCH, "# Ours.", "# nightly"))
    assert "\n-    cmd: nice python3" in capsys.readouterr().out


def test_a_project_that_trained_from_scratch_goes_on_doing_so(old):
    old.set({"model": None, "data": "data/raw/mine.csv"})
    main(["upgrade"])
    assert (load_settings().model, read_yaml(PARAMS)["encoder"]) == ("decomposable", "none")


def test_a_custom_task_gets_the_toolkits_new_names(old):
    source = (FIRST / "own_task/model/custom/tasks/signals.py").read_text()
    path = old.write("custom/tasks/signals.py", source)
    old.set({"task": "signals", "model": None})
    main(["upgrade"])
    assert "def example_scores(" in path.read_text()
    assert "Encoder" not in path.read_text()
    assert load_settings().model == "pooled"
    (backup,) = Path(".stagework").glob("before-upgrade-*/custom/tasks/signals.py")
    assert backup.read_text() == source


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
    assert not missing_sections(read_yaml(PARAMS), "melody")
    assert "# ours" in PARAMS.read_text()


def test_what_cannot_be_upgraded_is_explained_and_left_alone(project, capsys):
    project.write("dvc.yaml", "stages:\n  mine:\n    cmd: echo\n")
    before = project.outputs(["."])
    with pytest.raises(SystemExit):
        main(["upgrade"])
    assert "was not made by 'stagework init'" in capsys.readouterr().err
    assert project.outputs(["."]) == before


@pytest.mark.parametrize("taken", ["stage", "output"])
def test_what_is_in_the_new_pipelines_way_stops_it(tmp_path, monkeypatch, capsys, taken):
    monkeypatch.chdir(tmp_path)
    old = unpack_project(FIRST, tmp_path)
    if taken == "stage":
        edit(PIPELINE, "stages:\n", "stages:\n  baseline:\n    cmd: python mine.py\n")
    else:
        old.write("data/baseline/mine.txt", "mine")
    before = old.outputs(["."])
    with pytest.raises(SystemExit):
        main(["upgrade"])
    assert "baseline" in capsys.readouterr().err
    assert old.outputs(["."]) == before
