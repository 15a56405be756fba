"""No command destroys a file of the user's, and their data stays out of git."""

import errno
import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import stagework
from stagework.cli.main import main
from stagework.config.overrides import as_override
from stagework.core.errors import StageworkError
from stagework.project.stage_inputs import outputs_of
from stagework.project.templates import project_pipeline
from tests.encoders import reviews
from tests.projects import Project
from tests.released.fixtures import SECOND

TEXT, MASKS = (str(SECOND / name / "model") for name in ("text_spelt", "masks"))
SCAN = str(SECOND / "inputs/scan.nii.gz")
OUTPUTS = [path for stage in project_pipeline()["stages"].values() for path in outputs_of(stage)]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


@pytest.fixture
def refusal(here, capsys):
    """Runs a command that must fail and change no file, and gives its message."""

    def run(*words):
        before = here.outputs(["."])
        with pytest.raises(SystemExit):
            main(words)
        assert here.outputs(["."]) == before
        return capsys.readouterr().err

    return run


def fill_the_disk(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("output", OUTPUTS, ids=str)
def test_init_refuses_a_folder_with_anything_that_dvc_would_delete(here, refusal, output):
    here.write(output if output.suffix else output / "mine.txt", "mine")
    assert f"the pipeline writes {output}," in refusal("init", ".", "--task", "text")


def test_init_can_be_run_again_after_a_full_disk(here, refusal, monkeypatch, capsys):
    here.write("reviews.csv", reviews())
    here.write("my project/.gitignore", "mine\n")
    command = ["init", "my project", "--task", "text", "--data", "reviews.csv"]
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", lambda _, to: (to.write_text("cut"), fill_the_disk()))
        assert "the disk is full" in refusal(*command)
    main(command)
    assert Path("my project/data/raw/reviews.csv").read_text() == reviews()
    assert "Next: cd 'my project' && dvc repro" in capsys.readouterr().out


def test_ensemble_explains_a_full_disk_and_leaves_nothing(refusal, monkeypatch):
    monkeypatch.setattr(shutil, "_fastcopy_sendfile", fill_the_disk)
    monkeypatch.setattr(shutil, "copyfileobj", fill_the_disk)
    models = (str(SECOND / name / "model") for name in ("text", "text_unscaled"))
    assert "the disk is full" in refusal("ensemble", *models, "-o", "both")


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("given", "output"), [("a.csv", "in/a.csv"), ("in", "a.csv"), ("in", "in/a.csv")]
)
def test_predict_never_writes_onto_an_input_by_any_link(here, refusal, link, given, output):
    Path("in").mkdir()
    link(here.write("a.csv", reviews(5)), "in/a.csv")
    assert "would replace an input" in refusal("predict", TEXT, given, "-o", output)


def test_a_failed_predict_leaves_the_earlier_table_whole(here, refusal):
    here.write("in/a.csv", reviews(9000))
    main(["predict", TEXT, "in", "-o", "out.csv"])
    here.write("in/b.csv", "foo,bar\n1,2\n")
    assert "b.csv" in refusal("predict", TEXT, "in", "-o", "out.csv")


@pytest.mark.parametrize(
    ("command", "name"), [(["predict", "-o"], "mine.csv"), (["score", "--report"], "mine.html")]
)
def test_an_earlier_output_is_replaced_and_any_other_file_is_kept(here, command, name):
    here.write("new.csv", reviews(100).replace("The", "A"))
    here.write(name, "my own work\n")
    for _ in range(2):
        main([command[0], TEXT, "new.csv", command[1], name])
    assert sorted(os.listdir()) == [name, f"{name}.bak", "new.csv"]
    assert Path(f"{name}.bak").read_text() == "my own work\n"


def test_predicted_files_replace_only_earlier_ones(here, refusal):
    for _ in range(2):
        main(["predict", MASKS, SCAN, "-o", "out"])
    assert stagework.load(MASKS).predict(SCAN, output="out")["output"][0] == "out/scan.nii.gz"
    here.write("out/scan.nii.gz", "corrected by hand")
    here.write("truth/scan.nii.gz", "outlined by hand")
    for folder in ("out", "truth"):
        assert "is not an earlier output" in refusal("predict", MASKS, SCAN, "-o", folder)
        with pytest.raises(StageworkError, match="is not an earlier output"):
            stagework.load(MASKS).predict(SCAN, output=folder)


def test_export_refuses_a_folder_of_the_users(here, refusal):
    here.write("mine/export.json", '[{"text": "mine"}]')
    assert "is no earlier export" in refusal("export", TEXT, "-o", "mine")


@pytest.mark.slow
def test_exporting_again_keeps_the_users_edits_and_files(here, capsys):
    main(["export", TEXT, "-o", "my export"])
    assert "Try: python 'my export/predict.py'" in capsys.readouterr().out
    script = Path("my export/predict.py").read_text()
    for name in ("predict.py", "model_io/mine.py", "serve.py"):
        here.write(f"my export/{name}", "mine")
    main(["export", TEXT, "-o", "my export"])
    mine = {name for name, content in here.outputs(["my export"]).items() if content == b"mine"}
    kept = ("serve.py", "replaced.bak/predict.py", "replaced.bak/model_io/mine.py")
    assert mine == {f"my export/{name}" for name in kept}
    assert Path("my export/predict.py").read_text() == script


@pytest.mark.parametrize(
    "value", [1e-05, 3, True, None, "a b", 'é "#1" \\', "true", "1", [1, "x y"], {"xent": 0.5}]
)
def test_dvc_reads_a_printed_override_as_the_value(value, tmp_path):
    from dvc.utils.hydra import apply_overrides
    from dvc.utils.serialize import load_yaml

    (path := tmp_path / "params.yaml").write_text("a: {}\n")
    apply_overrides(str(path), shlex.split(shlex.quote(as_override("a.b", value))))
    assert load_yaml(path) == {"a": {"b": value}}


MARKER = "zqxmarker"


def write_marked_data(folder, task):
    if task == "text":
        folder.mkdir(parents=True)
        (folder / "a.csv").write_text(reviews().replace("The ", f"{MARKER} "))
        return
    rng = np.random.default_rng(0)
    for number in range(60):  # nothing can be learnt, so that the sheet of mistakes is full
        pixels = np.full((16, 16, 3), [255, 0, 255], np.uint8)
        pixels[:2] = rng.integers(0, 256, (2, 16, 3))
        (folder / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / "ab"[number % 2] / f"{MARKER}{number}.png")


def is_marked(path):
    if path.suffix == ".png":
        pixels = np.asarray(Image.open(path).convert("RGB"))
        return bool((pixels == [255, 0, 255]).all(2).any())
    return MARKER.encode() in path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("task", ["text", "images"])
def test_the_users_data_is_not_committed_posted_or_shipped(here, task):
    write_marked_data(here.root / "mine", task)
    here.write(".gitignore", "*.log\n")
    small = "-S tasks.text.normalise.vectors=none" * (task == "text")
    here.shell(f"stagework init . --task {task} --data mine --encoder none -S epochs=1 {small}")
    here.shell("dvc repro && stagework predict models/current/best mine -o answers.csv")
    here.commit()
    here.shell(
        "dvc exp run -S lr=0.03 && stagework predict models/current/best mine -o predictions"
    )
    here.commit()

    committed = [Path(name) for name in here.shell("git ls-files").splitlines()]
    assert Path("reports/metrics.json") in committed
    assert not [path for path in committed if path.suffix == ".png" or is_marked(path)]
    assert task == "text" or is_marked(Path("reports/plots/mistakes.png"))
    assert "learning_curves" in here.shell("dvc plots diff HEAD~1 --json")
    assert MARKER not in here.shell("stagework compare HEAD~1 --format markdown")
    assert not list(Path("models/current/best").rglob("*.h5"))

    # In its project, a copy of an earlier model still knows what it was trained on.
    shutil.copytree("models/current/best", "models/pretrained/copy")
    here.shell("dvc exp run -S ++split.seed=1")
    scored = here.shell("stagework score models/pretrained/copy mine --format json 2>/dev/null")
    assert json.loads(scored)["trained_on"] > 30
