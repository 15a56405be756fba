"""Each setting's effect on the weights or on the run."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from stagework.core.errors import StageworkError
from stagework.devices.finite import tensors_in
from stagework.devices.setup import seed_torch
from stagework.evaluation.scoring import open_chunks, score_rows
from stagework.serving.saved import SavedModel
from stagework.serving.weights import plain_weights
from stagework.training.hooks.early_stopping import up_criterion
from tests.projects import PREPARATION, TASKS, same_weights

PLAIN = {
    "train.schedule": "constant",
    "train.weight_decay": 0,
    "train.clip_norm": 0,
    "lr": 0.01,
    "epochs": 1,
}
SGD = {**PLAIN, "train.optimiser": "sgd"}
NEVER_BETTER = {"train.min_delta": 9}


def initial(project):
    return project.context().new_model().state_dict()


def by_hand(project, make_optimiser, steps, rate=None):
    """The weights after each step of a textbook loop on the same batches."""
    context = project.context()
    model, loader, history = context.new_model(), context.loader(), []
    optimiser = make_optimiser(model.parameters())
    for step in range(steps):
        batch = loader.whole(step)
        seed_torch(context.device, context.settings.seed, step, 0)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(batch), batch["label"]).backward()
        if rate:
            optimiser.param_groups[0]["lr"] = rate(step)
        optimiser.step()
        history.append({name: value.clone() for name, value in model.state_dict().items()})
    return history


@pytest.mark.parametrize(
    ("settings", "kind", "options"),
    [
        ({"name": "sgd", "momentum": 0.9}, "SGD", {"momentum": 0.9}),
        (
            {"name": "adam", "betas": [0.8, 0.9], "eps": 1e-4},
            "Adam",
            {"betas": (0.8, 0.9), "eps": 1e-4},
        ),
        ({"name": "adamw", "eps": 1e-4}, "AdamW", {"weight_decay": 0, "eps": 1e-4}),
        ({"name": "adagrad", "eps": 1e-4}, "Adagrad", {"eps": 1e-4}),
        ({"name": "adadelta", "lr": 1.0}, "Adadelta", {"lr": 1.0}),
        ({"name": "rmsprop", "eps": 1e-3}, "RMSprop", {"eps": 1e-3}),
    ],
)
def test_optimisers_match_a_textbook_loop(text, settings, kind, options):
    trained = text.train({**PLAIN, "train.optimiser": settings})
    expected = by_hand(
        text, lambda weights: getattr(torch.optim, kind)(weights, **{"lr": 0.01, **options}), 10
    )
    assert same_weights(trained, expected[-1], atol=1e-5)


def test_muon_takes_orthogonal_steps_on_matrices_and_adam_steps_on_the_rest(text):
    trained = text.train({**PLAIN, "train.optimiser": "muon", "train.max_steps": 1})
    moved = {name: trained[name] - value for name, value in initial(text).items()}
    sizes = torch.linalg.svdvals(moved["compare.1.weight"])
    assert sizes[7] > 0.5 * sizes[0]
    assert moved["classify.6.bias"].abs().tolist() == pytest.approx([0.01] * 3, rel=1e-3)


@pytest.mark.parametrize(
    ("settings", "rate"),
    [
        (
            {
                "schedule": "table",
                "rates": {0: 0.1, 1: 0.2, 2: 0.05},
                "optimiser": {"name": "sgd", "lr": 7},
            },
            lambda step: [0.1, 0.2, 0.05][step // 10],
        ),
        ({"schedule": "exponential", "decay_rate": 0.5}, lambda step: 0.1 * 0.5 ** (step / 10)),
        (
            {"schedule": "exponential", "decay_rate": 0.5, "staircase": True, "decay_epochs": 2},
            lambda step: 0.1 if step < 20 else 0.05,
        ),
        (
            {"schedule": "linear", "warmup": 0.2},
            lambda step: 0.1 * min((step + 1) / 6, (30 - step) / 24),
        ),
        (
            {"schedule": "cosine", "warmup": 0},
            lambda step: 0.1 * math.cos(math.pi * step / 60) ** 2,
        ),
        ({"plateau_patience": 1, "min_delta": 9}, lambda step: 0.1 if step < 20 else 0.05),
        (
            {
                "optimiser": [
                    {"name": "sgd", "patience": 1, "min_delta": 9},
                    {"name": "sgd", "lr": 0.3},
                ]
            },
            lambda step: 0.1 if step < 20 else 0.3,
        ),
    ],
)
def test_the_rate_reaches_the_optimiser(text, settings, rate):
    trained = text.train(
        {
            **SGD,
            "lr": 0.1,
            "epochs": 3,
            **{f"train.{key}": value for key, value in settings.items()},
        }
    )
    assert same_weights(trained, by_hand(text, torch.optim.SGD, 30, rate)[-1], atol=1e-3)
    assert text.curves()["lr"].tolist() == pytest.approx([rate(9), rate(19), rate(29)], rel=1e-4)


def test_clipping_limits_the_step_and_the_norm_is_logged(text):
    def distance(weights):
        return float(
            torch.cat(
                [(weights[name] - value).flatten() for name, value in initial(text).items()]
            ).norm()
        )

    norm = distance(text.train({**SGD, "lr": 1, "train.max_steps": 1}))
    assert distance(text.train({"train.clip_norm": norm / 4})) == pytest.approx(norm / 4, rel=1e-3)
    assert text.curves()["grad_norm"][0] == pytest.approx(norm, rel=1e-3)


def test_weight_decay_shrinks_matrices_and_spares_biases(text):
    plain = text.train({**SGD, "train.max_steps": 1})
    decayed = text.train({"train.weight_decay": 2})
    for name, start in initial(text).items():
        assert torch.allclose(
            plain[name] - decayed[name], 0.02 * start * (start.ndim > 1), atol=1e-7
        )


def test_parameter_groups_match_torchs_own(text):
    groups = [
        {"match": r"^classify\.6", "lr": 0.05},
        {"match": ["^classify", "^words"], "lr": 0.001, "weight_decay": 3},
    ]
    trained = text.train(
        {
            **PLAIN,
            "train.optimiser": {"name": "adamw", "eps": 1e-4},
            "train.weight_decay": 0.5,
            "train.parameter_groups": groups,
            "train.schedule": "linear",
            "train.warmup": 0,
        }
    )

    def options(name, parameter):
        lr, decay = 0.01, 0.5
        if name.startswith("classify.6"):
            lr = 0.05
        elif name.startswith(("classify", "words")):
            lr, decay = 0.001, 3
        return {"params": [parameter], "lr": lr, "weight_decay": decay * (parameter.ndim > 1)}

    context = text.context()
    model, loader = context.new_model(), context.loader()
    optimiser = torch.optim.AdamW([options(*pair) for pair in model.named_parameters()], eps=1e-4)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 1 - step / 10)
    for step in range(10):
        batch = loader.whole(step)
        seed_torch(context.device, 0, step, 0)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(batch), batch["label"]).backward()
        optimiser.step()
        schedule.step()
    assert same_weights(trained, model.state_dict(), atol=1e-5)


def test_muon_and_its_adamw_both_follow_the_groups(text):
    def moved(groups):
        settings = {"train.optimiser": "muon", "train.max_steps": 1}
        trained = text.train({**PLAIN, **settings, "train.parameter_groups": groups})
        return {name: trained[name] - value for name, value in initial(text).items()}

    plain, grouped = moved([]), moved({"match": "^classify", "lr": 0.03})
    for name, step in plain.items():
        factor = 3 if name.startswith("classify") else 1
        assert torch.allclose(grouped[name], factor * step, atol=1e-6)


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([{"match": "encoder"}], "'encoder' matches nothing"),
        ([{"match": "^classify"}, {"match": "^classify.6"}], "narrower group first"),
        ([{"match": "bias$", "weight_decay": 1}], "only biases and norms"),
        ([{"lr": 0.1}], "train.parameter_groups.match: it has no default"),
    ],
)
def test_a_group_without_parameters_is_an_error(text, groups, expected):
    with pytest.raises(StageworkError, match=expected):
        text.train({"train.parameter_groups": groups})


def test_a_group_names_normalised_weights_plainly_and_ignores_an_untrained_model(text):
    group = {"match": r"^classify\.6\.weight$", "lr": 1e-12}
    trained = text.train({**SGD, "train.weight_norm": True, "train.parameter_groups": group})
    start = plain_weights(initial(text))
    assert torch.allclose(trained["classify.6.weight"], start["classify.6.weight"], atol=1e-7)
    assert not torch.allclose(trained["classify.4.weight"], start["classify.4.weight"], atol=1e-5)
    assert list(text.train({"model": "majority"})) == ["log_shares"]


def test_averages_are_what_is_saved(text):
    history = by_hand(
        text.set({**SGD, "epochs": 2}), lambda weights: torch.optim.SGD(weights, 0.01), 20
    )
    mean = {
        name: torch.stack([weights[name] for weights in history[10:]]).mean(0)
        for name in history[0]
    }
    assert same_weights(
        text.train({"train.average": "mean", "train.average_after_epochs": 1}), mean, atol=1e-6
    )

    ema = history[10]
    for count, weights in enumerate(history[11:], 1):
        ema = {
            name: torch.lerp(weights[name], ema[name], min(0.3, count / (count + 9)))
            for name in ema
        }
    assert same_weights(
        text.train({"train.average": "ema", "train.average_decay": 0.3}), ema, atol=1e-6
    )


@pytest.mark.parametrize("task", TASKS)
def test_accumulation_equals_one_large_batch(prepared, task):
    project = prepared(task).set({**SGD, f"tasks.{task}.model.dropout": 0, "train.max_steps": 12})
    if task in ("images", "volumes"):
        project.set({f"tasks.{task}.model.norm": "group", "lr": 0.002})
    if task == "text":
        project.set(
            {
                "tasks.text.train.class_weights": {"neutral": 5},
                "tasks.text.train.symmetric_labels": "neutral",
            }
        )
    whole = project.train({"batch_size": 14})
    losses = project.curves()["train_loss"]
    assert same_weights(project.train({"batch_size": 2, "train.accumulate": 7}), whole, atol=2e-6)
    assert project.curves()["train_loss"].tolist() == pytest.approx(losses.tolist(), rel=1e-4)


def test_objectives_are_weighted_summed_and_signed(text):
    def moved(objective):
        weights = text.train(
            {**SGD, "batch_size": 60, "train.max_steps": 1, "train.objectives": {"xent": objective}}
        )
        return weights["classify.6.weight"] - initial(text)["classify.6.weight"]

    plain = moved(1)
    assert torch.allclose(moved(3), 3 * plain, atol=1e-6)
    assert torch.allclose(moved({"reduce": "sum"}), 60 * plain, atol=1e-5)
    assert torch.allclose(moved({"mode": "max"}), -plain, atol=1e-6)


def test_a_maximised_objective_keeps_its_sign_under_a_mean(prepared):
    project = prepared("orchestration")
    project.train({"train.objectives": {"accuracy": 1}})
    curves = project.curves()
    assert curves["valid_accuracy"].is_monotonic_increasing
    assert curves["valid_loss"].tolist() == pytest.approx(
        (-curves["valid_accuracy"]).tolist(), rel=1e-4
    )


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({**NEVER_BETTER, "train.patience": 2}, [10, 20, 30]),
        ({**NEVER_BETTER, "train.patience": 1, "train.min_epochs": 4}, [10, 20, 30, 40]),
        (
            {"lr": 1e-12, "train.early_stopping": "up", "train.monitor": "loss"},
            [10, 20, 30, 40, 50],
        ),
        ({"train.max_steps": 25}, [10, 20, 25]),
        ({"train.validate_every_epochs": 4}, [40, 60]),
        ({"train.validate_every_steps": 25}, [25, 50, 60]),
    ],
)
def test_when_a_run_validates_and_stops(text, settings, steps):
    text.train({"epochs": 6, **settings})
    assert text.curves()["step"].tolist() == steps


def test_the_up_criterion_by_hand():
    assert not up_criterion([1, 1, 1, 1], 3, 2)
    assert up_criterion([5, 4, 4.999, 4, 5], 3, 2)
    assert not up_criterion([5, 4, 4.99, 4, 5], 3, 2)
    assert up_criterion([-5, -4, -5.001, -4, -5], 3, 2)


def test_the_best_weights_are_kept_and_tested_not_the_last(text):
    text.set(
        {
            "lr": 0.005,
            "tasks.text.model.hidden": 64,  # a narrower net may learn nothing in three epochs
            "train.mode": "min",
            "train.keep_best": "loss",
            "train.snapshot_every_epochs": 1,
        }
    )
    text.run("train", "evaluate")
    epoch = text.curves()["valid_accuracy"].argmin() + 1
    assert [text.card(model)["step"] for model in ("best", "best_loss", "last")] == [
        10 * epoch,
        30,
        30,
    ]
    assert same_weights(text.weights("best"), text.weights(f"snapshots/epoch_{epoch}"))
    assert text.metrics("validation")["accuracy"] == pytest.approx(
        text.curves()["valid_accuracy"].min(), abs=1e-5
    )

    def test_accuracy(model):
        saved = SavedModel.load(Path("models/current", model), torch.device("cpu"))
        results = score_rows(
            saved.learner, saved.model, open_chunks("test", saved.learner, torch.device("cpu"))
        )
        return np.mean(results["probabilities"].argmax(1) == results["label"])

    assert text.metrics()["accuracy"] == pytest.approx(test_accuracy("best"), abs=1e-6)
    assert test_accuracy("last") > test_accuracy("best")


def test_a_training_sample_and_extra_sets_are_validated_without_changing_the_weights(text):
    plain = text.train()
    shutil.copytree("data/ingested/toy", "data/raw/mine")
    shutil.copy("data/raw/mine/valid.jsonl", "data/raw/mine/again.jsonl")
    text.set(
        {
            "data": "data/raw/mine",
            "split.extra": {"hard": "again*"},
            "tasks.text.normalise.vectors": "data/raw/mine/vectors.vec",
        }
    )
    assert same_weights(text.run(*PREPARATION).train({"train.validate_train_sample": 50}), plain)
    curves = text.curves()
    assert curves["hard_loss"].equals(curves["valid_loss"])
    assert not curves["sample_loss"].equals(curves["valid_loss"])
    assert text.metrics("validation")["hard"]["accuracy"] == text.metrics("validation")["accuracy"]


@pytest.mark.parametrize("key", ["monitor", "keep_best", "objectives", "trainable"])
def test_a_name_that_matches_nothing_is_an_error(text, key):
    with pytest.raises(StageworkError, match=f"train.{key}: .*'nothing'"):
        text.train({f"train.{key}": {"nothing": 1} if key == "objectives" else "nothing"})


def test_only_matching_parameters_are_trained(text):
    trained = text.train({"train.trainable": [r"^classify\.", "match.bias"]})
    for name, start in initial(text).items():
        assert torch.equal(trained[name], start) != (
            name.startswith("classify") or name == "words.match.bias"
        )


def test_a_whole_pretrained_model_is_validated_before_the_first_step(text, capsys):
    text.train({"lr": 0.02})
    loss = text.metrics("validation")["loss"]
    shutil.copytree("models/current/best", "models/pretrained/old")
    text.train({"train.init_from": "old", "seed": 1, "train.weight_norm": True})
    assert text.curves().loc[0, ["step", "valid_loss"]].tolist() == pytest.approx(
        [0, loss], rel=1e-3
    )
    assert "Loaded 17 tensors from old" in capsys.readouterr().out


def test_parts_come_from_several_models(text, capsys):
    first, second = text.train(), text.train({"seed": 1})
    safetensors.torch.save_file(first, "models/pretrained/first.safetensors")
    shutil.copytree("models/current/last", "models/pretrained/second")
    sources = [
        {"path": "first.safetensors", "match": "^words"},
        {
            "path": "models/pretrained/second",
            "match": r"^attend\.4",
            "rename": {"attend.4": "compare.4"},
        },
    ]
    trained = text.train({"train.init_from": sources, "train.trainable": "^classify", "seed": 2})
    assert torch.equal(trained["words.project.weight"], first["words.project.weight"])
    assert torch.equal(trained["compare.4.weight"], second["attend.4.weight"])
    assert "starting fresh: attend.1.weight" in capsys.readouterr().out

    with pytest.raises(StageworkError, match="'encoder' matches nothing"):
        text.train({"train.init_from": {"path": "second", "match": "encoder"}})
    with pytest.raises(StageworkError, match=r"has shape \[16\] in second, but has shape \[8\]"):
        text.train({"train.init_from": "second", "tasks.text.model.hidden": 8})


def test_weight_norm_starts_every_channel_standardised(text):
    context = text.set({"train.weight_norm": True}).context()
    model, outputs = context.new_model(), []
    for layer in (model.attend[1], model.compare[4], model.classify[6]):
        layer.register_forward_hook(lambda layer, inputs, output: outputs.append(output.clone()))
    model.eval()(context.loader().whole(0))
    assert len(outputs) == 3
    for output in outputs:
        assert output.mean(0).abs().max() < 1e-4
        assert (output.std(0, correction=0) - 1).abs().max() < 1e-3
    assert text.train().keys() == initial(text.set({"train.weight_norm": False})).keys()


def test_bf16_changes_the_arithmetic_and_little_else(text):
    full, half = text.train(SGD), text.train({"train.precision": "bf16"})
    assert not same_weights(full, half)
    assert same_weights(full, half, atol=5e-3)


@pytest.mark.parametrize("task", TASKS)
def test_weight_norm_folds_back_into_the_same_model(prepared, task):
    context = prepared(task).set({"train.weight_norm": True}).context()
    normed, plain, batch = (
        context.new_model(),
        context.learner.build(context.settings.model),
        context.loader().whole(0),
    )
    plain.load_state_dict(plain_weights(normed.state_dict()))
    for got, expected in zip(
        *(tensors_in(model.eval()(batch)) for model in (plain, normed)), strict=True
    ):
        assert torch.allclose(got, expected, atol=1e-4)
