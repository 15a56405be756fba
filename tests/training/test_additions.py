"""The docs' own loss, measure, augmentation, callback and Dataset."""

import json
import shutil

import numpy as np
import pytest
import torch
from sklearn.metrics import brier_score_loss

import stagework
from stagework.cli.main import main
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.store.hdf5 import read_table
from stagework.training.step import TrainStep
from tests.project.test_dvc import ran
from tests.projects import REPOSITORY, TASKS, Project, same_weights
from tests.training.breaking import Killed, break_off, kill, resume

EXAMPLES = REPOSITORY / "docs/examples"
ALL = ["focal", "brier", "noise", "good_enough"]


@pytest.fixture
def images(prepared):
    shutil.copytree(EXAMPLES / "additions", "custom/additions")
    return prepared("images")


def test_a_loss_joins_the_usual_one_unless_the_objectives_say_otherwise(images):
    images.write(
        "custom/additions/again.py",
        (EXAMPLES / "additions/focal.py").read_text().replace("(1 - (-xent).exp()) ** 2 * ", ""),
    )
    plain = {"tasks.images.train.label_smoothing": 0, "epochs": 1}
    once, twice = (images.train({**plain, "train.objectives": {"xent": n}}) for n in (1, 2))
    added = images.train({"train.objectives": {}, "train.additions": ["again"]})
    assert same_weights(added, twice, atol=1e-5)
    assert same_weights(images.train({"train.objectives": {"again": 1}}), once, atol=1e-5)
    assert not same_weights(
        images.train({"train.objectives": {"focal": 1}, "train.additions": "focal"}),
        once,
        atol=1e-5,
    )


@pytest.mark.parametrize("task", TASKS)
def test_every_task_takes_a_loss_and_a_measure(prepared, task):
    project = prepared(task).set({"epochs": 1})
    before = project.run("train").metrics("validation")["loss"]
    code = (
        "import torch\n"
        "def loss(outputs, batch):\n"
        "    return torch.ones(len(outputs['logits'] if isinstance(outputs, dict) else outputs))\n"
        "def measure(results):\n    return len(results)\n"
    )
    project.write("custom/additions/rows.py", code)
    project.set({"train.additions": "rows"}).run("train", "evaluate")
    assert project.metrics("validation")["loss"] == pytest.approx(before + 1, abs=1e-4)
    assert project.metrics()["rows"] == len(read_table(paths.DETAILS / "results.h5"))


def test_a_measure_is_monitored_tested_and_scored_and_predicting_needs_no_trust(
    images, capsys, tmp_path, monkeypatch
):
    chosen = {
        "train.additions": ALL[:2],
        "train.monitor": "brier",
        "train.objectives": {"focal": 1},
    }
    images.set(chosen).run("train", "evaluate")
    results = read_table(paths.DETAILS / "results.h5")
    expected = brier_score_loss(results["label"], results["probabilities"], scale_by_half=False)
    assert images.metrics()["brier"] == pytest.approx(expected, abs=1e-5)
    assert images.metrics("validation")["brier"] == pytest.approx(
        images.curves()["valid_brier"].min(), abs=1e-5
    )
    assert (
        images.table(paths.DETAILS / "measures.csv").set_index("measure")["high"]["brier"]
        > expected
    )

    monkeypatch.chdir(tmp_path)
    model, data = images.root / paths.BEST_MODEL, images.root / paths.TOY
    assert len(stagework.load(model).predict(data)) == 160
    for flags in ([], ["--trust-code"]):
        capsys.readouterr()
        main(["score", str(model), str(data), "--format", "json", *flags])
        assert ("brier" in json.loads(capsys.readouterr().out)["measures"]) == bool(flags)


def test_an_augmentation_and_a_callback_change_the_run_and_resume_exactly(images, capsys):
    long = {"epochs": 40, "train.early_stopping": "none", "train.checkpoint_every_steps": 1}
    plain = images.train({**long, "train.additions": "good_enough"})
    assert not same_weights(images.train({"train.additions": ALL[2:]}), plain)
    assert "it is good enough" in capsys.readouterr().out
    reached = images.curves()["valid_accuracy"] >= 0.9
    assert (reached.sum(), reached.iloc[-1]) == (2, True)

    expected = images.outputs()
    break_off(images, TrainStep, "update", images.card("last")["step"] - 1, kill, Killed)
    assert resume(images).outputs() == expected


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("focl", None, "Did you mean 'focal'"),
        ("own", "x = 1", "must define loss, measure, augment or Callback"),
        ("own", "def loss(logits, batch): return logits.mean()", "one value for each example"),
        ("own", "def augment(batch): pass", "augment must return the batch"),
        ("own", "class Callback:\n  def on_steps(self, run): pass", "Did you mean 'on_step'"),
        ("accuracy", "def measure(results): return 1", "the task has its own 'accuracy'"),
    ],
)
def test_a_mistake_in_an_addition_is_named(images, name, code, message):
    if code:
        images.write(f"custom/additions/{name}.py", code)
    with pytest.raises(StageworkError, match=message):
        images.train({"train.additions": name})


def read_dataset(project, task, code, **settings):
    project.write("custom/datasets/mine.py", f"import torch, numpy\n{code}")
    own = {f"tasks.{task}.ingest.{key}": value for key, value in settings.items()}
    project.set({"task": task, "data": "mine", **own}).run("ingest", "split")
    return read_table(paths.EXAMPLES)


def test_a_dataset_of_texts_keeps_its_splits_and_its_class_names(project):
    code = (
        "class Own(torch.utils.data.Dataset):\n"
        "    classes = ['no', 'yes, é']\n"
        "    def __init__(self, name): self.name = name\n"
        "    def __len__(self): return 30\n"
        "    def __getitem__(self, n): return f'{self.name} {n}', torch.tensor(n % 2)\n"
        "def dataset(): return {name: Own(name) for name in ('train', 'val', 'test')}\n"
    )
    examples = read_dataset(project, "text", code)
    assert set(examples["label"]) == {"no", "yes, é"}
    project.set({"tasks.text.normalise.vectors": "none"}).run("pin", "embed", "normalise", "chunk")
    tested = read_table(paths.CHUNKS / "test.h5")["example"]
    assert list(examples["text"].take(tested)) == [f"test {n}" for n in range(30)]


def test_a_dataset_of_images_arrives_pixel_for_pixel_also_if_it_is_random(project):
    code = (
        "class Own(torch.utils.data.IterableDataset):\n"
        "    def __iter__(self):\n"
        "        for n in range(40):\n"
        "            marks = torch.tensor([n % 2, n % 3 == 0, 1])\n"
        "            yield {'image': torch.randint(256, (3, 5, 7)) / 255, 'label': marks}\n"
        "def dataset(): return Own()\n"
    )
    examples = read_dataset(project, "images", code, label_kind="multilabel")

    first = torch.randint(256, (3, 5, 7), generator=torch.Generator().manual_seed(0))
    assert np.array_equal(examples["pixels"][0], first.permute(1, 2, 0).flatten())
    assert list(examples["label"])[:4] == ["1|2", "0|2", "2", "0|1|2"]


@pytest.mark.parametrize("truth", ["(x[0] > 0.5).long()", "n % 2"])
def test_a_dataset_of_scans_brings_masks_or_labels(project, truth):
    code = f"def dataset(): return [(x := torch.rand(2, 4, 5, 6), {truth}) for n in range(20)]"
    examples = read_dataset(project, "volumes", code)
    assert examples["shape"].tolist() == [[2, 4, 5, 6]] * 20
    if "mask" in examples:
        assert np.array_equal(examples["mask"][3], examples["voxels"][3][:120] > 0.5)
    else:
        assert list(examples["label"]) == ["0", "1"] * 10


@pytest.mark.parametrize(
    ("task", "made", "message"),
    [
        ("images", "[(torch.randn(3, 8, 8), 0)]", "item 0 .* Leave out any normalising"),
        ("text", "[(torch.arange(5), 0)]", "not its tokens"),
        ("text", "{'first': []}", "'first' is no split"),
        ("melody", "[(1, 2)]", "only text, images and volumes"),
    ],
)
def test_an_unsuitable_dataset_is_explained(project, task, made, message):
    with pytest.raises(StageworkError, match=message):
        read_dataset(project, task, f"def dataset(): return {made}")


@pytest.mark.slow
def test_dvc_tracks_additions_and_datasets(tmp_path):
    Project(tmp_path).shell("stagework init mine --task images")
    project = Project(tmp_path / "mine")
    shutil.copy(EXAMPLES / "digits.py", project.root / "custom/datasets")
    shutil.copytree(EXAMPLES / "additions", project.root / "custom/additions", dirs_exist_ok=True)
    project.shell(f"dvc exp run -S data=digits -S '++train.additions=[{','.join(ALL)}]'")
    assert project.metrics()["accuracy"] > 0.9
    for file, stages in {
        "additions/focal.py": ["train", "blend", "evaluate"],
        "datasets/digits.py": ["ingest"],
    }.items():
        with (project.root / "custom" / file).open("a") as code:
            code.write("# edited\n")
        assert ran(project.shell(f"dvc repro {stages[-1]}")) == ["library", *stages]
