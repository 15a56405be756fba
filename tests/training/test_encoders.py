"""The models `probe`, `finetune` and `lora`."""

import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from sklearn.linear_model import LogisticRegression

import stagework
from stagework.config.settings import load_settings
from stagework.config.tuning import Workload
from stagework.core import paths
from stagework.core.errors import Paused, StageworkError
from stagework.devices import precision
from stagework.evaluation.scoring import score_rows
from stagework.evaluation.stored_results import StoredResults
from stagework.inputs.text.encoder import TextEncoder
from stagework.store.hdf5 import read_table
from stagework.supervised.images.settings import Settings as ImageSettings
from stagework.supervised.text.settings import Settings as TextSettings
from stagework.training import probe
from stagework.training.checkpoint.files import read_checkpoint
from stagework.training.parameter_groups import parameter_groups
from stagework.training.step import TrainStep
from tests.encoders import use_encoder, write_photos
from tests.projects import PREPARATION, STAGES, same_weights
from tests.training.breaking import Killed, break_off, kill, resume, terminate

CASES = {
    "single texts": ("roberta", False, {}),
    "joint pairs": ("bert", True, {}),
    "pairs apart": ("dense", True, {"tasks.text.chunk.pairs": "apart"}),
    "dinov2": ("dinov2", False, {}),
    "vit": ("vit", False, {}),
    "resnet": ("resnet", False, {}),
}
BRISK = {"epochs": 2, "batch_size": 16, "lr": 0.003}


def prepare(project, case, **settings):
    kind, pairs, own = CASES[case]
    return use_encoder(project, kind, pairs, **own, **settings).run(*PREPARATION)


def encoder_weights(folder):
    return safetensors.torch.load(Path(folder, "model.safetensors").read_bytes())


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("class_weights", [{}, {"bad": 4}])
def test_the_probe_is_scikit_learns_logistic_regression(
    project, class_weights, streamed, monkeypatch
):
    monkeypatch.setattr(probe, "_COSTS", (0.05,))
    if streamed:
        monkeypatch.setattr(probe, "_MOST_VALUES", 32 * 40)
    settings = {"model": "probe", "tasks.text.train.class_weights": class_weights}
    context = prepare(project, "single texts", **settings).context()
    head, train = context.new_model().head, context.chunks["train"].table
    embeddings = torch.tensor(train["embedding"])
    features = head.standardised(embeddings).numpy()
    oracle = LogisticRegression(C=0.05, tol=1e-8, class_weight={0: class_weights.get("bad", 1)})
    expected = oracle.fit(features, train["label"]).predict_proba(features)
    assert np.allclose(head(embeddings)["logits"].softmax(1).detach(), expected, atol=5e-3)


def test_validation_chooses_a_strong_penalty_for_noise_and_a_weak_one_for_signal(project, capsys):
    prepare(project, "single texts", model="probe").run("train")
    table = project.table("data/raw/reviews.csv")
    shuffled = table.assign(label=np.random.default_rng(0).permutation(table["label"]))
    project.write("data/raw/reviews.csv", shuffled.to_csv(index=False))
    project.run(*PREPARATION, "train")
    signal, noise = map(float, re.findall(r"with C = ([\d.]+)\.", capsys.readouterr().out))
    assert signal >= 30 * noise


def test_a_probe_takes_steps_only_if_given_a_rate_or_epochs(project):
    exact = prepare(project, "single texts", model="probe").train()
    assert project.card("last")["step"] == 0
    first = project.outputs(["models/current/best/encoder"])
    assert not same_weights(project.train({"lr": 0.01}), exact)
    assert project.outputs(["models/current/best/encoder"]) == first  # so DVC stores it once


@pytest.mark.parametrize("model", ["finetune", "lora"])
@pytest.mark.parametrize("case", CASES)
def test_tuning_starts_as_the_probe_and_the_saved_model_is_the_trained_one(
    project, case, model, tmp_path
):
    prepare(project, case, model="probe").run("train")
    of_probe = project.metrics("validation")
    context = project.set({"model": model, **BRISK}).context()
    whole, valid = context.new_model(), context.chunks["valid"]
    tuned, frozen = (score_rows(context.learner, own, valid) for own in (whole, whole.probe()))
    assert np.allclose(tuned["probabilities"], frozen["probabilities"], atol=1e-3)

    curves = project.run("train").curves()
    assert curves["valid_loss"][0] == pytest.approx(of_probe["loss"], abs=1e-5)
    assert curves["valid_loss"].nunique() == 3
    assert project.metrics("validation")["accuracy"] >= of_probe["accuracy"]

    # The last model, from its folder alone, gives the loss that validation saw in training.
    shutil.rmtree("models/current/best")
    shutil.copytree("models/current/last", "models/current/best")
    shutil.copyfile(paths.CHUNKS / "valid.h5", paths.CHUNKS / "test.h5")
    results = project.run("baseline", "evaluate") and StoredResults.load(paths.DETAILS).results
    assert results["loss"].mean() == pytest.approx(
        curves["valid_loss"].iloc[-1], rel=1e-3, abs=1e-4
    )
    shipped = shutil.move("models/current/best", tmp_path / "shipped")
    for folder in ("data/encoder", "data/embedded", "models"):
        shutil.rmtree(folder)
    table = stagework.load(shipped).predict(raw_data()).iloc[results["example"]]
    assert np.allclose(table.filter(regex="^p_"), results["probabilities"], atol=1e-4)
    assert transformers.AutoModel.from_pretrained(shipped / "encoder").config.model_type


def raw_data():
    return next(path for path in paths.RAW.iterdir() if path.name != ".gitkeep")


@pytest.mark.parametrize("case", ["single texts", "pairs apart", "resnet"])
def test_a_probe_predicts_what_it_was_tested_on(project, case, tmp_path):
    prepare(project, case, model="probe").run(*STAGES[-4:])
    results = StoredResults.load(paths.DETAILS).results
    shipped = shutil.move("models/current/best", tmp_path / "shipped")
    shutil.rmtree("data/encoder")
    table = stagework.load(shipped).predict(raw_data()).iloc[results["example"]]
    assert np.allclose(table.filter(regex="^p_"), results["probabilities"], atol=1e-3)
    shutil.rmtree(shipped / "encoder")
    with pytest.raises(StageworkError, match=r"encoder/.* is missing"):
        stagework.load(shipped)


def test_texts_that_are_packed_into_one_sequence_get_the_answers_that_they_get_alone(project):
    use_encoder(project, "bert", model="probe").run(*STAGES[:-1])
    model, texts = stagework.load(paths.BEST_MODEL), ["good", "the film was bad " * 5, "a bad film"]
    alone = [model.predict([text]).filter(like="p_").iloc[0] for text in texts]
    with mock.patch.object(TextEncoder, "embed_sequences", side_effect=AssertionError):
        assert np.allclose(model.predict(texts).filter(like="p_"), alone, atol=1e-5)


def test_a_sure_probe_is_softened_for_tuning_and_keeps_its_answers(project):
    still = {"lr": 1e-12, "tasks.images.train.head_lr": 1e-12, "epochs": 1}
    plain = {"tasks.images.train.label_smoothing": 0, "tasks.images.normalise.size": 24}
    prepare(project, "dinov2", model="finetune", **still, **plain).run("train")
    probe, softened = (project.weights(name)["head.classify.weight"] for name in ("best", "last"))
    factor = softened.norm() / probe.norm()
    assert factor < 0.91
    assert torch.allclose(softened, factor * probe, atol=1e-6)
    assert project.curves()["monitored"].nunique() == 1


def test_a_harmful_rate_leaves_the_probe_as_the_best_model(project, capsys):
    prepare(project, "single texts", model="finetune", lr=1.0, epochs=2).run("train")
    assert project.curves()["monitored"].diff()[1] < 0
    assert "the best model is the probe itself" in capsys.readouterr().out
    assert same_weights(*map(encoder_weights, ("models/current/best/encoder", "data/encoder")))


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ({"model": "finetune"}, "^(?!.*word_embeddings)"),
        ({"model": "finetune", "tasks.text.model.tune_vectors": True}, ""),
        ({"model": "finetune", "train.trainable": ["^head", r"layer\.1"]}, r"layer\.1"),
        ({"model": "lora"}, r"attention.*(query|key|value|dense)\.weight"),
    ],
)
def test_which_weights_are_trained(project, settings, changes):
    prepare(project, "joint pairs", **BRISK, **settings).run("train")
    before, after = map(encoder_weights, ("data/encoder", "models/current/last/encoder"))
    assert before.keys() == after.keys()
    matrices = [name for name in before if before[name].ndim == 2]
    changed = [name for name in matrices if not before[name].equal(after[name])]
    assert changed == [name for name in matrices if re.search(changes, name)]


def test_the_encoder_and_the_head_have_their_own_rates(project):
    settings = {"model": "finetune", "lr": 1e-5, "tasks.text.train.head_lr": 1e-2}
    own = {"train.parameter_groups": {"match": "LayerNorm", "lr": 1e-3}}
    context = prepare(project, "single texts", **settings, **own).context()
    model = context.new_model()
    groups = parameter_groups(model, context.settings.train, 1e-5)
    rates = {id(value): 1e-5 * group.lr_scale for group in groups for value in group.parameters}
    for name, value in model.named_parameters():
        expected = 1e-2 if name.startswith("head") else 1e-3 if "LayerNorm" in name else 1e-5
        assert rates.get(id(value)) == (pytest.approx(expected) if value.requires_grad else None)


@pytest.mark.parametrize(
    ("case", "settings"),
    [
        ("single texts", {"model": "finetune", "train.average": "ema"}),
        ("pairs apart", {"model": "lora", "train.precision": "bf16"}),
        ("joint pairs", {"model": "lora", "train.precision": "fp16", "train.accumulate": 2}),
        ("resnet", {"model": "finetune"}),
        ("dinov2", {"model": "finetune", "train.precision": "bf16"}),
        ("vit", {"model": "probe"}),
    ],
)
def test_a_resumed_run_gives_the_same_bytes(project, case, settings):
    steps = {"epochs": 3, "train.checkpoint_every_steps": 2}
    whole = prepare(project, case, **BRISK | steps, **settings).run("train").outputs()
    break_off(project, TrainStep, "update", 5, kill, Killed)
    saved = read_checkpoint(project.checkpoints()[-1])["model"]
    if settings["model"] == "lora":
        held = [name for name, value in saved.items() if torch.is_tensor(value)]
        assert all("lora_" in name for name in held if name.startswith("encoder."))
    break_off(project, TrainStep, "update", 1, terminate, Paused)
    assert resume(project, step=5).outputs() == whole


@pytest.mark.parametrize("model", ["finetune", "lora"])
def test_mixed_precision_is_used_and_stays_close(project, model):
    full = (
        prepare(project, "single texts", model=model, **BRISK | {"lr": 1e-4}).run("train").curves()
    )
    half = project.set({"train.precision": "bf16"}).run("train").curves()
    assert full["train_loss"][1] != half["train_loss"][1]
    assert half["train_loss"][1] == pytest.approx(full["train_loss"][1], abs=0.05)


@pytest.mark.parametrize(
    ("model", "has_bf16", "meaning"),
    [
        ("finetune", True, "bf16"),
        ("finetune", False, "fp32"),
        ("probe", True, "fp32"),
        ("bag", True, "fp32"),
    ],
)
def test_auto_is_bf16_only_for_tuning_on_hardware_that_has_it(
    project, model, has_bf16, meaning, monkeypatch, capsys
):
    monkeypatch.setattr(precision, "has_bf16", lambda device: has_bf16)
    settings = {"model": model, "train.max_steps": 3, "tasks.text.normalise.vectors": "none"}
    prepare(project, "single texts", **BRISK, **settings)
    chosen = project.train({"train.precision": "auto"})
    assert f"threads, {meaning};" in capsys.readouterr().out
    assert same_weights(chosen, project.train({"train.precision": meaning}))
    other = "fp32" if meaning == "bf16" else "bf16"
    assert not same_weights(chosen, project.train({"train.precision": other}))


@pytest.mark.parametrize("model", ["finetune", "lora"])
def test_early_stopping_counts_from_the_probe(project, model):
    settings = {"epochs": 9, "train.patience": 2, "train.min_delta": 1}
    prepare(project, "single texts", model=model, **settings).run("train")
    assert project.curves()["epoch"].tolist() == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("case", "model"), [("pairs apart", "lora"), ("resnet", "finetune")])
def test_two_processes_match_one(project, case, model):
    settings = {**BRISK, "train.optimiser": "sgd", "lr": 0.01, "model": model}
    head = prepare(project, case, **settings).with_code().train()
    encoder = encoder_weights("models/current/last/encoder")
    project.clear_outputs("train")
    assert "processes: 2" in project.shell("python -m stages train", STAGEWORK_PROCESSES="2")
    assert same_weights(project.weights("last"), head, atol=1e-5)
    assert same_weights(encoder_weights("models/current/last/encoder"), encoder, atol=1e-5)
    assert not same_weights(encoder, encoder_weights("data/encoder"), atol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "probe"},
        {"model": "probe", "train.objectives": {"triplet": 1}, **BRISK},
        {"model": "finetune", "train.objectives": {"xent": 1, "contrastive": 1}, **BRISK},
    ],
)
def test_verification_on_an_encoder(project, settings):
    write_photos(project.root / "data/raw/faces", classes=14, each=6)
    own = {"data": "data/raw/faces", "tasks.images.ingest.goal": "verification", "split.test": 0.3}
    metrics = use_encoder(project, "dinov2", **own, **settings).run(*STAGES).metrics()
    assert list(metrics["baseline"]) == ["linear", "pixels"]
    assert metrics["eer"] < 0.3
    assert project.curves()["monitored"].nunique() == 1 + settings.get("epochs", 0)
    table = stagework.load(paths.BEST_MODEL).predict("data/raw/faces")
    results = StoredResults.load(paths.DETAILS).results
    assert np.allclose(table.iloc[results["example"], 1:-1], results["embedding"], atol=1e-3)


def test_symmetric_pairs_are_swapped_within_the_encoders_sequence(project):
    settings = {"model": "finetune", "tasks.text.train.symmetric_labels": ["good"]}
    batch = prepare(project, "joint pairs", **settings).context().loader().whole(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(paths.ENCODER)
    texts = [
        tokenizer.decode(ids[mask]) for ids, mask in zip(batch["ids0"], batch["mask0"], strict=True)
    ]
    swapped = np.array([not text.startswith("[CLS] the") for text in texts])
    assert set(batch["label"][swapped].tolist()) == {1}
    assert all(
        re.fullmatch(r"\[CLS\] \w+ ?\. \[SEP\] the .* \[SEP\]", text)
        for text in np.array(texts)[swapped]
    )


def test_a_tuned_encoder_can_start_another_run(project):
    prepare(project, "pairs apart", model="lora", **BRISK).run("train")
    before = np.array(read_table(paths.EMBEDDINGS)["embedding"])
    shutil.copytree("models/current/last", "models/pretrained/mine")
    after = project.set({"encoder": "mine/encoder"}).run("pin", "embed") and read_table(
        paths.EMBEDDINGS
    )
    assert after["embedding"].shape == before.shape
    assert not np.allclose(after["embedding"], before, atol=1e-3)


@pytest.mark.parametrize(
    ("task", "examples", "units", "flops_per_unit", "pairs", "expected"),
    [
        (TextSettings, 300, 4_000, 2e7, False, "probe"),
        (TextSettings, 300, 8_000, 2e7, True, "finetune"),
        (TextSettings, 10_000, 150_000, 2e7, False, "finetune"),
        (TextSettings, 500_000, 90_000_000, 2e8, False, "finetune"),
        (TextSettings, 1_500, 1_300_000, 2e7, False, "probe"),
        (ImageSettings, 400, 400, 1e9, False, "probe"),
        (ImageSettings, 2_000, 2_000, 1e9, False, "finetune"),
        (ImageSettings, 2_000, 2_000, 1e10, False, "probe"),
    ],
)
def test_the_choice_follows_from_counts(task, examples, units, flops_per_unit, pairs, expected):
    work = Workload(examples, units, units * flops_per_unit, pairs, 384)
    assert task.tuning.choose(work, 4, "standard")[0] == expected
    assert [task.tuning.choose(work, 4, e)[0] for e in ("quick", "best")] == ["probe", "finetune"]


def test_the_choice_is_printed_with_its_reason(project, capsys):
    prepare(project, "joint pairs").run("baseline", "train")
    assert "Chose the network finetune, since a frozen encoder cannot" in capsys.readouterr().out
    settings = project.card()["settings"]
    assert (settings["model"], settings["encoder"]) == ("blend", "models/pretrained/bert")
    assert (settings["lr"], settings["epochs"]) == (load_settings().lr, load_settings().epochs)
