"""Settings that a project's files declare, mistakes in those files, and trackers."""

import re
import shutil
from pathlib import Path

import pytest
import torch

import stagework
from stagework.cli.main import main
from stagework.core.errors import StageworkError, explained
from stagework.training.step import TrainStep
from tests.projects import REPOSITORY, STAGES, Project, same_weights
from tests.training.breaking import Killed, break_off, kill, resume

PAGE = (REPOSITORY / "docs/research.md").read_text()
FILES = dict(re.findall(r"^```python\n# (\S+)\n(.*?)^```", PAGE, flags=re.DOTALL | re.MULTILINE))
MODEL, LOSS = "custom/models/convnet.py", "custom/additions/focal.py"


@pytest.fixture
def method(prepared):
    project = prepared("images")
    shutil.copytree(REPOSITORY / "docs/examples/additions", "custom/additions")
    for name, code in FILES.items():
        project.write(name, code)
    plain = {"tasks.images.train.label_smoothing": 0, "tasks.images.train.augment.reflect": []}
    return project.set({"model": "convnet", "epochs": 1, **plain})


def test_settings_reach_the_code_the_card_and_the_loaded_model(method, tmp_path, monkeypatch):
    xent = method.train(
        {"custom.convnet.depth": 3, "custom.focal.gamma": 0, "train.optimiser": "sgd"}
    )
    assert method.card()["settings"]["custom"] == {"convnet": {"depth": 3}}  # focal is not in use
    focal = {"train.additions": "focal", "train.objectives": {"focal": 1}}
    assert same_weights(method.train(focal), xent, atol=1e-5)
    assert not same_weights(method.train({"custom.focal.gamma": None}), xent, atol=1e-5)
    assert method.card()["settings"]["custom"] == {"convnet": {"depth": 3}, "focal": {"gamma": 2}}
    method.set({"custom.convnet.depth": 1})
    monkeypatch.chdir(tmp_path)
    module = stagework.load(method.root / "models/current/best", trust_code=True).module
    assert sum(isinstance(layer, torch.nn.Conv2d) for layer in module) == 3
    chunk = stagework.load_table(method.root / "data/chunks/valid.h5")
    images = torch.tensor(chunk["pixels"]).movedim(-1, 1) / 255
    right = module({"images": images})["logits"].argmax(1).numpy() == chunk["label"]
    assert right.mean() == pytest.approx(method.metrics("validation")["accuracy"], abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"custom.convnet.dept": 3}, "custom.convnet.dept is not a setting. Did you mean 'depth'"),
        ({"custom.focal.gamma": -1}, "params.yaml: custom.focal.gamma is -1"),
        ({"custom.convnet.depth": "deep"}, "valid integer"),
        ({"custom.brier.scale": 1}, "brier.py has no settings"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_setting_is_named(method, settings, cause):
    with pytest.raises(StageworkError, match=cause):
        method.train(settings)


@pytest.mark.parametrize(
    ("name", "right", "wrong", "line", "cause"),
    [
        (MODEL, "16 * 2**level", "16 * 2**levle", "levle", "NameError"),
        (MODEL, 'batch["images"]', 'batch["photos"]', "photos", "KeyError"),
        (MODEL, "depth: int = 2", "depth: int = = 2", "= =", "SyntaxError"),
        (MODEL, "return ConvNet(", "return nn.Sequential(", "def build", "the first step fails"),
        (MODEL, ", learner.target.head(channels)", ", nn.Linear(32, 2)", "def build", "the first"),
        (LOSS, "settings.gamma", "settings.beta", "beta", "AttributeError"),
    ],
)
def test_a_mistake_shows_its_file_and_line(
    method, capsys, monkeypatch, name, right, wrong, line, cause
):
    monkeypatch.delenv("STAGEWORK_VERBOSE")
    method.write(name, code := FILES[name].replace(right, wrong))
    with pytest.raises(SystemExit), explained():
        method.train({"train.additions": "focal"})
    number = code[: code.index(line)].count("\n") + 1
    message = capsys.readouterr().err
    assert message.startswith(f"\nstagework error: {name}, line {number}: {cause}")
    assert "Traceback" not in message


def test_an_augmentation_resumes_whatever_random_numbers_it_uses(method):
    code = (
        "import random, numpy, torch\n"
        "def augment(batch, generator):\n"
        "    draws = random.random(), numpy.random.rand(), torch.rand(1, generator=generator)\n"
        "    print(*map(float, draws), file=open('draws', 'a'))\n"
        "    return {'images': batch['images'] * sum(draws)}\n"
    )
    method.write("custom/additions/dim.py", code)
    method.set({"train.additions": "dim", "train.checkpoint_every_steps": 2})
    unbroken, draws = method.run("train").outputs(), Path("draws").read_text().split()
    assert len(set(draws)) >= 2 * len(draws) / 3 > 10
    break_off(method, TrainStep, "update", 6, kill, Killed)
    assert resume(method, step=4).outputs() == unbroken


def test_mlflow_goes_on_in_the_same_run(method, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    from mlflow import MlflowClient

    method.set({"train.additions": "to_mlflow", "epochs": 3, "train.checkpoint_every_steps": 5})
    break_off(method, TrainStep, "update", 10, kill, Killed)  # just after a validation
    resume(method, step=5).run("evaluate")
    client = MlflowClient(f"sqlite:///{method.root}/.stagework/mlflow.db")
    (run,) = client.search_runs([client.get_experiment_by_name("stagework").experiment_id])
    assert (run.info.status, run.data.params["custom.convnet.depth"]) == ("FINISHED", "2")
    assert run.data.metrics["test/accuracy"] == method.metrics()["accuracy"]
    for name, column in (("valid/accuracy", "valid_accuracy"), ("train/loss", "train_loss")):
        points = client.get_metric_history(run.info.run_id, name)
        assert [point.step for point in points] == list(method.curves()["step"])
        assert [point.value for point in points] == pytest.approx(method.curves()[column], 1e-4)


def test_a_new_task_trains_at_once(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for wrong in (["Waves!"], ["text"], ["waves", "-S", "tasks.waves.model.hiden=8"]):
        with pytest.raises(SystemExit):
            main(["init", "mine", "--new-task", *wrong])
        assert not Path("mine").exists()
    assert "Did you mean 'hidden'" in capsys.readouterr().err
    main(["init", "mine", "--new-task", "waves"])
    project = Project(tmp_path / "mine").run(*STAGES)
    assert project.metrics()["accuracy"] > 0.85
    assert "custom/tasks/waves.py" in project.shell("git ls-files")
    Path("new.jsonl").write_text(f'{{"wave": {[0.0] * 32}}}\n')
    model = stagework.load("mine/models/current/best", trust_code=True)
    assert model.predict("new.jsonl")["label"].isin(["slow", "fast"]).all()
