"""`train.continue_from`. The oracle is the run that was never stopped."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import stagework
from stagework.core import paths
from stagework.core.errors import Paused, StageworkError
from stagework.evaluation.scoring import score_rows
from stagework.serving.saved import SavedModel
from stagework.store.hdf5 import read_table
from stagework.training.checkpoint.files import list_checkpoints, read_checkpoint
from stagework.training.step import TrainStep
from tests.encoders import reviews, use_encoder
from tests.projects import PREPARATION, TASKS, same_weights
from tests.released.fixtures import FIRST
from tests.training.breaking import Killed, break_off, kill, resume, terminate
from tests.training.test_mirroring import sided, use_arrays

STEADY = {"train.schedule": "constant", "train.early_stopping": "none"}
GO_ON = {"train.continue_from": "earlier"}


def keep(source=paths.MODELS):
    shutil.rmtree(paths.PRETRAINED / "earlier", ignore_errors=True)
    shutil.copytree(source, paths.PRETRAINED / "earlier")


def assert_two_and_two_make_four(project, capsys):
    whole, curves = project.train({**STEADY, "epochs": 4}), project.curves()
    best, state = project.weights(), list_checkpoints(paths.LAST_MODEL)[0].name
    project.train({"epochs": 2})
    keep()
    step = project.card("last")["step"]
    capsys.readouterr()
    resume(project.set({**GO_ON, "epochs": 4}), step)
    assert "with its optimiser." in capsys.readouterr().out
    assert same_weights(project.weights("last"), whole)
    assert same_weights(project.weights(), best)
    assert project.curves().equals(curves)
    return state


@pytest.mark.parametrize("task", TASKS)
def test_raising_the_epochs_gives_the_unbroken_run(prepared, capsys, task):
    assert_two_and_two_make_four(prepared(task).set({"train.average": "ema"}), capsys)


@pytest.mark.parametrize("model", ["finetune", "lora"])
def test_an_encoder_goes_on_with_its_state_or_from_its_saved_weights(project, capsys, model):
    use_encoder(project, "bert", model=model, lr=0.003, batch_size=16).run(*PREPARATION)
    assert_two_and_two_make_four(project, capsys)

    loss = project.curves()["valid_loss"].iloc[-1]
    keep(paths.LAST_MODEL)
    list_checkpoints(paths.PRETRAINED / "earlier")[0].unlink()
    project.train({"epochs": 5})
    assert "a fresh optimiser, since it holds none" in capsys.readouterr().out
    assert project.curves()["epoch"].tolist() == [4, 5]
    assert project.curves()["valid_loss"][0] == pytest.approx(loss, rel=1e-3)
    keep()
    project.train({"epochs": 6})
    assert project.curves()["epoch"].tolist() == [4, 5, 6]


def test_a_continued_run_that_is_killed_resumes_to_the_same_bytes(text):
    text.train({"epochs": 1, "train.checkpoint_every_steps": 2})
    keep()
    expected = text.set({**GO_ON, "epochs": 3}).run("train").outputs()
    break_off(text, TrainStep, "update", 6, kill, Killed)
    assert resume(text).outputs() == expected


def test_a_run_that_stopped_early_gets_its_patience_again(text):
    text.train({"lr": 1e-12, "epochs": 9, "train.patience": 2})
    assert text.metrics("validation")["epochs"] == 3
    keep()
    text.train(GO_ON)
    assert text.metrics("validation")["epochs"] == 5


@pytest.mark.parametrize("alone", [False, True])
def test_a_paused_run_is_finished_from_its_folder_or_its_file(text, alone):
    whole = text.train()
    break_off(text, TrainStep, "update", 5, terminate, Paused)
    checkpoint = text.checkpoints()[-1]
    shutil.move(checkpoint if alone else checkpoint.parent, paths.PRETRAINED / "earlier")
    assert same_weights(resume(text.set(GO_ON), 5).weights("last"), whole)


def test_a_run_that_the_first_release_paused_goes_on(project):
    paused = FIRST / "paused"
    shutil.copyfile(paused / "params.yaml", "params.yaml")
    project.set({"model": "decomposable"})  # a blend would need the examples, which were not kept
    shutil.copytree(paused / "data", "data", dirs_exist_ok=True)
    shutil.copy(next(paused.glob("checkpoint-*")), paths.PRETRAINED / "earlier")
    expected = safetensors.torch.load_file(paused / "last.safetensors")
    assert same_weights(resume(project.set(GO_ON), 10).weights("last"), expected, atol=1e-5)


def test_new_classes_and_words_leave_what_was_learnt_in_place(project, capsys):
    project.write("data/raw/own.csv", reviews(300))
    own = {"tasks.text.normalise.vectors": "none", "batch_size": 16}
    project.set({"task": "text", "data": "data/raw/own.csv", "model": "bag", "epochs": 3, **own})
    project.run(*PREPARATION, "train")
    keep()
    added = "".join(f"An absurd abacus number {n},absurd\n" for n in range(80))
    project.write("data/raw/own.csv", reviews(300) + added)
    project.set({**GO_ON, "lr": 1e-12, "epochs": 1}).run(*PREPARATION, "train")
    log = capsys.readouterr().out
    assert "with its optimiser. Epochs and the schedule count from 0" in log
    assert "New labels: absurd." in log

    # Among the old labels it answers as it did, though every row has moved.
    texts, known = ["The soup was very cold .", "kind staff"], ["p_bad", "p_good", "p_mixed"]
    odds = []
    for folder in (paths.PRETRAINED / "earlier/last", paths.LAST_MODEL):
        logs = torch.tensor(stagework.load(folder).predict(texts)[known].to_numpy()).log()
        temperature = stagework.load(folder)._loaded.network.calibration["temperature"]
        odds.append((logs - logs.mean(1, keepdim=True)) * temperature)
    assert torch.allclose(*odds, atol=1e-2)
    moments = read_checkpoint(list_checkpoints(paths.LAST_MODEL)[0])["optimisers"]["optimisers"]
    assert moments[0]["state"][0]["step"] > project.card("last")["step"]

    project.train({"lr": 0.002, "epochs": 2})
    assert project.metrics("validation")["accuracy"] == 1


@pytest.mark.parametrize("start", [GO_ON, {"train.init_from": "earlier/best"}], ids=str)
def test_what_the_earlier_model_was_trained_on_is_not_tested(text, capsys, start):
    text.train({"epochs": 1})
    keep()
    trained = read_table(paths.ASSIGNMENT)["split"] == 0
    text.set({**start, "fold": 0}).run("split", "normalise", "chunk", "baseline", "train")
    fold = np.flatnonzero(read_table(paths.ASSIGNMENT)["split"] == 2)
    tested = read_table(text.run("evaluate").root / paths.DETAILS / "results.h5")["example"]
    assert tested.tolist() == fold[~trained[fold]].tolist()
    assert f"{trained[fold].sum()} more examples are left out" in capsys.readouterr().out


@pytest.mark.parametrize("change", [{"normalise.method": "standardise"}, {"model.pooling": "mean"}])
def test_a_stale_best_score_is_not_carried_over(project, change):
    ((key, value),) = change.items()
    task = "text" if key.startswith("normalise") else "volumes"
    if task == "volumes":
        use_arrays(project, task, *sided(3), epochs=3, model="poolnet")
    else:
        project.set({"task": task, "data": "toy", "model": "bag", "epochs": 3})
    project.set({"train.monitor": "loss", "lr": 0.01}).run(*PREPARATION, "train")
    keep()
    project.set({**GO_ON, "epochs": 4, "lr": 1e-9, f"tasks.{task}.{key}": value})
    project.run("normalise", "chunk", "train")

    saved = SavedModel.load(paths.BEST_MODEL, torch.device("cpu"))
    results = score_rows(saved.learner, saved.model, project.context().chunks["valid"])
    assert project.metrics("validation")["loss"] == pytest.approx(results["loss"].mean(), abs=1e-5)


@pytest.mark.parametrize(
    "labels", [["Good", "awful", "Mixed"], ["Good", "a", "b", "Mixed"]], ids=len
)
def test_init_from_gives_each_label_its_own_row_of_the_head(project, labels):
    small = {"tasks.text.normalise.vectors": "none", "tasks.text.model.hidden": 3, "epochs": 1}
    project.write("data/raw/own.csv", reviews(90))
    project.set({"task": "text", "data": "data/raw/own.csv", "model": "bag", **small})
    earlier = project.run(*PREPARATION).train(model="best")
    keep(paths.BEST_MODEL)
    texts = (line.partition(",")[0] for line in reviews(90).splitlines()[1:])
    rows = (f"{text},{labels[n % len(labels)]}" for n, text in enumerate(texts))
    project.write("data/raw/own.csv", "\n".join(["text,label", *rows]))
    project.set({"train.init_from": "earlier"}).run(*PREPARATION)

    model = project.context().new_model().state_dict()
    *body, weight, bias = model
    assert all(torch.equal(model[name], earlier[name]) for name in body)
    for name in (weight, bias):  # bad, good, mixed
        assert torch.equal(model[name][-2:], earlier[name][1:])
        assert not torch.equal(model[name][0], earlier[name][0])


def test_another_optimiser_or_batch_size_starts_what_it_must_afresh(text, capsys):
    text.train({"epochs": 1})
    keep()
    text.train({**GO_ON, "epochs": 2, "train.optimiser": "rmsprop"})
    assert "a fresh optimiser, since its settings differ" in capsys.readouterr().out
    assert text.curves()["epoch"].tolist() == [1, 2]
    text.train({"batch_size": 20, "train.optimiser": "adamw"})
    assert "count from 0, since batch_size has changed" in capsys.readouterr().out
    assert text.curves()["epoch"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 1}, "nothing left to train after the 1 epoch"),
        ({"model": "bag"}, "has model decomposable, and this run has bag"),
        ({"tasks.text.model.hidden": 8}, r"has the shape \[16, \d+\] there and \[8, \d+\] here"),
        ({"train.continue_from": "models/current/last"}, "cp -R models/current/last models/pre"),
        ({"train.continue_from": "earlier/best/weights.safetensors"}, "is no checkpoint"),
        ({"train.continue_from": "absent"}, "absent does not exist"),
    ],
)
def test_what_cannot_go_on_is_explained(text, settings, message):
    text.train({"epochs": 1})
    keep()
    with pytest.raises(StageworkError, match=message):
        text.train({**GO_ON, "epochs": 2, **settings})
    assert Path("models/pretrained/earlier/last/card.json").exists()
