"""What each release stored opens whole, and gives the answers that it gave."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
from ruamel.yaml import YAML

import stagework
from stagework.cli.main import main
from stagework.config.params import retired_keys
from stagework.config.settings import flattened, load_settings
from stagework.evaluation.measures import measure_all
from stagework.evaluation.stored_results import StoredResults
from stagework.inputs.volume.scans import read_scan
from stagework.serving.saved import SavedModel
from stagework.store.migrations import migrate_task_source
from stagework.training.step import TrainStep
from tests.project.test_dvc import ran
from tests.projects import PROJECT_STAGES, STAGES, same_weights
from tests.released.fixtures import FIRST, RELEASES, SECOND, unpack_project
from tests.released.make_fixtures import CUSTOM
from tests.training.breaking import Killed, break_off, kill, resume


def cases_with(name):
    found = sorted(path.parent for release in RELEASES for path in release.glob(f"*/{name}"))
    return pytest.mark.parametrize("case", found, ids=lambda own: f"{own.parent.name}-{own.name}")


each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)


def assert_same_table(path, expected):
    """Another processor rounds differently. A table may have lost minor measures since."""
    found = pd.read_csv(path)
    expected = pd.read_csv(expected)
    if "error" in found:
        assert found.pop("error").isna().all()
    expected = expected[found.columns] if "step" in found else expected
    pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-5)


def take_params(project, path):
    params = YAML(typ="safe").load(path)
    for *sections, name in retired_keys(params):
        place = params
        for section in sections:
            place = place[section]
        del place[name]
    YAML().dump(params, project.root / "params.yaml")


@cases_with("arguments.txt")
def test_a_saved_model_predicts_what_it_did(case, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = (case / "arguments.txt").read_text().split()
    words = [str(case / word) if "/" in word else word for word in words]
    main(["predict", str(case / "model"), *words, "--trust-code", "-o", "predictions/table.csv"])

    expected = case / "predictions"
    assert_same_table("predictions/table.csv", expected / "table.csv")
    for path in expected.glob("*.mid"):
        assert Path("predictions", path.name).read_bytes() == path.read_bytes()
    for path in expected.glob("*.nii.gz"):
        masks = (read_scan(file).voxels for file in (Path("predictions", path.name), path))
        assert (next(masks) == next(masks)).mean() > 0.999


@each_release
def test_a_saved_model_serves_the_python_interface(release):
    model = stagework.load(release / "text/model")
    table = model.predict(release / "inputs/pairs.jsonl")
    assert (model.task, model.labels) == ("text", ["contradiction", "entailment", "neutral"])
    assert table.equals(pd.concat(model.predict_blocks(release / "inputs/pairs.jsonl")))
    custom = stagework.load(release / "own_task/model", trust_code=True)
    shifted = custom.predict(release / "inputs/readings.csv", offset=2)
    assert shifted["level"].tolist() == pytest.approx((shifted["direct"] + 2).tolist(), abs=1e-5)


@cases_with("results.h5")
def test_a_results_table_gives_the_measures_that_were_reported(case):
    saved = SavedModel.load(case / "model", "cpu", trust_code=True)
    found = measure_all(saved.learner.measures(), StoredResults.load(case).results)
    (reported,) = json.loads((case / "metrics.json").read_text()).values()
    names = found.keys() & reported.keys()
    assert next(iter(found)) in names
    assert {n: found[n] for n in names} == pytest.approx({n: reported[n] for n in names}, abs=1e-6)


def test_a_stored_model_gets_the_settings_that_it_was_trained_with():
    def sections(case):
        return SavedModel.load(case / "model", "cpu").learner.settings

    for case in (FIRST / "orchestration", SECOND / "orchestration_plain"):
        model, train = sections(case).model, sections(case).train
        assert (model.instruments, model.context, model.playable) == (False, False, False)
        assert train.own_past == 0
    assert sections(SECOND / "orchestration_plain").model.trust_own_past == 0.4
    assert not sections(SECOND / "text_unscaled").model.scaled_intra
    assert sections(FIRST / "images").train.augment.reflect == [1]
    assert sections(SECOND / "images_number").train.augment.reflect == []
    assert sections(FIRST / "masks").model.patch == (16, 16, 16)


def test_a_stored_model_knows_its_labels_and_its_training_examples_in_new_data(capsys):
    case = SECOND / "text_spelt"
    main(["score", str(case / "model"), str(SECOND / "inputs/grades.csv"), "--format", "json"])
    found, then = json.loads(capsys.readouterr().out), json.loads((case / "score.json").read_text())
    assert found["unseen_labels"] == {}
    assert found["trained_on"] == then["trained_on"] == then["examples"] - found["examples"] > 0


@pytest.mark.parametrize("case", ["text_unscaled", "orchestration_plain", "images"])
def test_a_stored_model_goes_on_training_as_what_it_was(project, case):
    take_params(project, SECOND / case / "params.yaml")
    shutil.copytree(SECOND / case / "model", "models/pretrained/earlier")
    project.set({"train.continue_from": "earlier", "epochs": 3, "lr": 1e-9})
    if case == "orchestration_plain":
        project.set({"tasks.orchestration.model.context": False})
    project.run(*STAGES[:-1])

    card = json.loads((SECOND / case / "model/card.json").read_text())
    name = card["headline"]["name"]
    assert project.curves()[f"valid_{name}"][0] == pytest.approx(card["validation"][name], abs=1e-3)
    if case == "text_unscaled":
        assert project.card()["settings"]["tasks"]["text"]["model"]["scaled_intra"] is False


@each_release
def test_a_paused_run_goes_on_from_its_checkpoint_and_chunks(project, release):
    paused = release / "paused"
    take_params(project, paused / "params.yaml")
    shutil.copytree(paused / "data", "data", dirs_exist_ok=True)
    project.set({"model": load_settings().model})  # these chunks come without the other candidates
    break_off(project, TrainStep, "update", 1, kill, Killed)  # which makes the run's folder
    (folder,), (checkpoint,) = project.root.glob(".stagework/runs/*"), paused.glob("checkpoint-*")
    shutil.copyfile(checkpoint, folder / checkpoint.name)

    weights = resume(project, step=10).weights("last")
    expected = safetensors.torch.load_file(paused / "last.safetensors")
    assert same_weights(weights, expected, atol=1e-5)
    assert_same_table("reports/curves.csv", paused / "reports/curves.csv")


@each_release
def test_two_commits_of_a_project_compare_as_they_did(release, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(unpack_project(release, tmp_path).root)
    main(["compare", "HEAD~1", "--format", "json"])
    found = flattened(json.loads(capsys.readouterr().out))
    for key, value in flattened(json.loads((release / "compare.json").read_text())).items():
        if key.endswith(".verdict"):  # one seed a side no longer gives one
            assert found[key] == "cannot tell"
        elif key.endswith((".low", ".high")):
            assert found[key] == pytest.approx(min(max(value, -1), 1))
        elif key not in ("summary", "notes"):
            assert found[key] == (pytest.approx(value) if type(value) is float else value)


@pytest.mark.slow
@each_release
def test_a_project_stops_until_it_is_upgraded_and_then_runs(release, tmp_path, monkeypatch):
    project = unpack_project(release, tmp_path)
    monkeypatch.chdir(project.root)
    before = project.metrics()["accuracy"]
    assert "Run 'stagework upgrade'." in project.shell("dvc repro", fails=True)

    project.shell("stagework upgrade")
    assert ran(project.shell("dvc repro")) == list(PROJECT_STAGES)
    assert project.metrics()["accuracy"] == pytest.approx(before, abs=0.02)
    assert "Both were tested on the same" in project.shell("stagework compare HEAD")
    project.commit()
    assert "plots/" not in project.shell("git ls-files")
    assert "up to date" in project.shell("stagework upgrade")


@pytest.mark.slow
def test_an_earlier_export_runs_and_is_kept_when_it_is_replaced(project):
    with tarfile.open(SECOND / "export.tar.xz") as archive:
        archive.extractall("exported", filter="data")
    project.shell(f"python exported/predict.py {SECOND}/inputs/pictures -o table.csv")
    assert_same_table("table.csv", SECOND / "images/predictions/table.csv")

    script = Path("exported/predict.py").read_bytes()
    main(["export", str(SECOND / "images/model"), "-o", "exported"])
    assert Path("exported/replaced.bak/predict.py").read_bytes() == script
    project.shell(f"python exported/predict.py {SECOND}/inputs/pictures -o table.csv")
    assert_same_table("table.csv", SECOND / "images/predictions/table.csv")


def test_a_stored_task_gets_the_toolkits_new_names_and_nothing_else_changes():
    stored = (FIRST / "own_task/model/custom/tasks/signals.py").read_bytes()
    sources = (migrate_task_source(stored), (CUSTOM / "tasks/signals.py").read_bytes())
    words = [sorted(re.findall(rb"\w+", source.split(b'"""')[2])) for source in sources]
    assert words[0] == words[1]
    untouched = (
        b"from stagework import toolkit\nclass Encoder(nn.Module): ...\n"
        b"class Preprocessor(toolkit.Preprocessor):\n"
        b"    def make_transform(self, normaliser): return self.encoding(open(encoding='\xe9'))\n"
        b"    def encoding(self, file): ...\n"
    )
    assert migrate_task_source(untouched) == untouched
