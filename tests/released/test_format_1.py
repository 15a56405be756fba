"""What the release of format version 1 stored, and the programs written against it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch

import stagework
from stagework import toolkit
from stagework.cli.main import main
from stagework.config.settings import flattened, load_settings
from stagework.evaluation.measures import measure_all
from stagework.evaluation.record import Record
from stagework.inference.saved import SavedModel
from stagework.io.imaging.scans import read_scan
from stagework.training.step import TrainStep
from tests.pipeline.test_dvc import ran
from tests.projects import RELEASED_STAGES, STAGES, same_weights
from tests.released.fixtures import FIXTURES, unpack_project
from tests.released.make_fixtures import CASES, CUSTOM, copy
from tests.training.breaking import Killed, break_off, kill, resume

# Another processor rounds differently.
CLOSE = {"rel": 1e-3, "abs": 1e-4}


def stored_metrics(case):
    (values,) = json.loads((FIXTURES / case / "metrics.json").read_text()).values()
    return flattened(values)


def assert_same_table(path, expected):
    pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(expected), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("case", [case for case in CASES if CASES[case][1] is not False])
def test_a_saved_model_predicts_what_it_did(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given, expected = CASES[case][1], FIXTURES / case / "predictions"
    more = [str(FIXTURES / "inputs" / given)] if given else ["-S", "length=32", "-S", "count=2"]
    model = str(FIXTURES / case / "model")
    main(["predict", model, *more, "--trust-code", "-o", "predictions/table.csv"])

    assert_same_table("predictions/table.csv", expected / "table.csv")
    for path in expected.glob("*.mid"):
        assert Path("predictions", path.name).read_bytes() == path.read_bytes()
    for path in expected.glob("*.nii.gz"):
        masks = (read_scan(file).voxels for file in (Path("predictions", path.name), path))
        assert (next(masks) == next(masks)).mean() > 0.999


def test_a_saved_model_serves_the_python_interface():
    model = stagework.load(FIXTURES / "text/model")
    table = model.predict(FIXTURES / "inputs/pairs.jsonl")
    assert (model.task, model.labels) == ("text", ["contradiction", "entailment", "neutral"])
    assert table.equals(pd.concat(model.predict_blocks(FIXTURES / "inputs/pairs.jsonl")))

    own = stagework.load(FIXTURES / "own_task/model", trust_code=True)
    shifted = own.predict(FIXTURES / "inputs/readings.csv", offset=2)
    assert shifted["level"].tolist() == pytest.approx((shifted["direct"] + 2).tolist(), abs=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_a_params_file_trains_what_it_did(project, case):
    shutil.copyfile(FIXTURES / case / "params.yaml", "params.yaml")
    shutil.copytree(CUSTOM, "custom")
    copy(FIXTURES / "inputs/cubes.npz", Path("data/raw/cubes.npz"))
    project.run(*STAGES)

    card = json.loads((FIXTURES / case / "model/card.json").read_text())
    assert flattened(card["settings"]).items() <= flattened(project.card()["settings"]).items()
    assert_same_table("reports/curves.csv", FIXTURES / case / "curves.csv")
    expected, found = stored_metrics(case), flattened(project.metrics())
    assert {name: found[name] for name in expected} == pytest.approx(expected, **CLOSE)
    now, then = (Record.load(path).examples for path in (Path("reports/details"), FIXTURES / case))
    assert now["merit"] == pytest.approx(then["merit"], **CLOSE)
    assert (list(now["about"]), now.meta["test_set"]) == (
        list(then["about"]),
        then.meta["test_set"],
    )


@pytest.mark.parametrize("case", CASES)
def test_a_results_table_gives_the_measures_that_were_reported(case):
    saved = SavedModel.load(FIXTURES / case / "model", "cpu", trust_code=True)
    found = measure_all(saved.learner.measures(), Record.load(FIXTURES / case).results)
    expected = stored_metrics(case)
    assert found == pytest.approx({name: expected[name] for name in found}, abs=1e-6)


def test_a_paused_run_goes_on_from_its_checkpoint_and_chunks(project):
    paused = FIXTURES / "paused"
    shutil.copyfile(paused / "params.yaml", "params.yaml")
    shutil.copytree(paused / "data", "data", dirs_exist_ok=True)
    break_off(project, TrainStep, "update", 1, kill, Killed)  # which makes the run's folder
    (folder,), (checkpoint,) = project.root.glob(".stagework/runs/*"), paused.glob("checkpoint-*")
    shutil.copyfile(checkpoint, folder / checkpoint.name)

    weights = resume(project, step=10).weights("last")
    assert same_weights(
        weights, safetensors.torch.load_file(paused / "last.safetensors"), atol=1e-5
    )
    assert_same_table("reports/curves.csv", paused / "reports/curves.csv")


def test_two_commits_of_a_project_compare_as_they_did(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(unpack_project(tmp_path).root)
    main(["compare", "HEAD~1", "--format", "json"])
    found, expected = json.loads(capsys.readouterr().out), (FIXTURES / "compare.json").read_text()
    for key, value in flattened(json.loads(expected)).items():
        now = flattened(found)[key]
        if (value, now) == ("better", "cannot tell"):  # it was not corrected for its ten peers
            assert key.split(".")[1] in ("precision", "recall", "f1")
        else:
            assert now == (pytest.approx(value) if type(value) is float else value)


@pytest.mark.slow
def test_a_project_runs_on_with_its_own_pipeline_file(tmp_path, monkeypatch):
    project = unpack_project(tmp_path)
    monkeypatch.chdir(project.root)
    before, pipeline = flattened(project.metrics()), Path("dvc.yaml").read_bytes()
    assert ran(project.shell("dvc repro -f")) == list(RELEASED_STAGES)
    now = flattened(project.metrics())
    assert {name: now[name] for name in before} == pytest.approx(before, abs=0.02)
    assert "No setting differs" in project.shell("stagework compare HEAD")
    assert now["baseline.linear.accuracy"] > now["baseline.majority.accuracy"]
    refusal = project.set({"model": None, "encoder": "a/b"}).shell("dvc repro", fails=True)
    assert "'stagework upgrade' adds it" in refusal

    shutil.copytree(CUSTOM, "custom", dirs_exist_ok=True)
    shutil.copyfile(FIXTURES / "own_task_and_model/params.yaml", "params.yaml")
    project.shell("dvc repro")
    expected = stored_metrics("own_task_and_model")
    assert project.metrics()["rmse"] == pytest.approx(expected["rmse"], **CLOSE)
    assert (load_settings().model, Path("dvc.yaml").read_bytes()) == ("plain", pipeline)


def test_the_own_task_uses_every_name_of_the_released_toolkit():
    imported = (CUSTOM / "tasks/signals.py").read_text().split("import (")[1].split(")")[0]
    names = {name.strip() for name in imported.split(",")} - {""}
    assert len(names) == 15
    assert names <= set(toolkit.__all__)
