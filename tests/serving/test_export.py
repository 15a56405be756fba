"""An export's `predict.py`, where torch cannot be imported, against `stagework predict`."""

import contextlib
import io
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import nibabel
import onnx
import pandas as pd
import pytest

from stagework.cli.main import main
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.serving.export.export import export_model
from stagework.targets.classes.target import ClassTarget
from tests.encoders import use_encoder
from tests.labelled import use_labels
from tests.project.test_new_project import write_prices
from tests.projects import REPOSITORY, SMALL, STAGES
from tests.released.fixtures import FIRST

slow = pytest.mark.slow
BRISK = {"epochs": 1, "batch_size": 16, "lr": 0.003}
# Only what requirements.txt names, and what those need, can be imported.
GUARD = """
import runpy, sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split(",")))
sys.path.insert(0, sys.argv[1].rpartition("/")[0])
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
OFFERED = {
    "torch": "torch",
    "stagework": "stagework",
    "dvc": "dvc",
    "transformers": "transformers",
    "pandas": "pandas",
    "h5py": "h5py",
    "sklearn": "scikit-learn",
    "scipy": "scipy",
    "PIL": "pillow",
    "tokenizers": "tokenizers",
    "onnx": "onnx",
}


def export(model=paths.BEST_MODEL, *options):
    main(["export", str(model), "-o", "exported", *options])


def exported_table(*arguments):
    listed = re.findall(r"(?m)^[\w.-]+", Path("exported/requirements.txt").read_text().lower())
    assert not {"torch", "dvc", "stagework", "transformers"} & set(listed)
    hidden = ",".join(module for module, name in OFFERED.items() if name not in listed)
    command = [sys.executable, "-Bc", GUARD, hidden, "exported/predict.py", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return pd.read_csv(io.StringIO(done.stdout))


def assert_alike(*arguments, model=paths.BEST_MODEL, tolerance=1e-4):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["predict", str(model), *map(str, arguments), "--trust-code"])
    expected = pd.read_csv(io.StringIO(printed.getvalue()))
    masks = [nibabel.load(path).get_fdata() for path in expected.get("output", ())]
    shutil.rmtree("predictions", ignore_errors=True)
    pd.testing.assert_frame_equal(exported_table(*arguments), expected, rtol=0, atol=tolerance)
    for path, mask in zip(expected.get("output", ()), masks, strict=True):
        assert (nibabel.load(path).get_fdata() != mask).mean() < 1e-3
    return expected


def test_text_gives_the_same_table_with_calibration_from_any_file(text):
    text.set({"model": "bag"}).run("train", "evaluate")
    assert text.card()["calibration"]["temperature"] != 1
    export()
    pairs = pd.DataFrame({"premise": ["=a café", "dog " * 400], "hypothesis": ["a; b", "x"]})
    pairs.to_csv("new.csv", sep=";", encoding="utf-16", index=False)
    pairs.to_excel("new.xlsx", index=False)
    assert len(assert_alike("new.csv", "--top-k", "2", "--confidence")) == 2
    assert_alike("new.xlsx")
    assert len(Path("exported/predict.py").read_text().splitlines()) < 60

    card = Path("exported/README.md").read_text()
    assert f"accuracy is {text.metrics()['accuracy']:.4f} (95% interval" in card
    assert "linear (baseline)" in card
    assert "| input | ids0 | int64 | any × any |" in card
    written = text.outputs(["exported"]).values()
    assert not any(str(own).encode() in file for file in written for own in (REPOSITORY, text.root))


@slow
@pytest.mark.parametrize("model", ["decomposable_intra", "ensemble"])
@pytest.mark.parametrize(("inputs", "kind"), [("pairs", "multilabel"), ("texts", "number")])
def test_each_text_network(project, model, inputs, kind):
    use_labels(project, inputs, kind, model=model).run(*STAGES[:-1])
    export()
    assert_alike("data/raw/mine/table.csv", tolerance=2e-3 if kind == "number" else 1e-4)


@slow
@pytest.mark.parametrize(
    ("inputs", "kind", "model"),
    [
        ("images", "multilabel", "chopra"),
        ("images", "number", "resnet"),
        ("scans", "number", "resnet"),
    ],
)
def test_pictures_with_each_target(project, inputs, kind, model):
    use_labels(project, inputs, kind, model=model, epochs=1).run(*STAGES[:-1])
    export()
    assert_alike("data/raw/mine", tolerance=2e-3 if kind == "number" else 1e-4)


@slow
@pytest.mark.parametrize(
    ("kind", "pairs", "settings"),
    [
        ("roberta", False, {"model": "lora"}),
        ("bert", True, {"model": "finetune"}),
        ("dense", True, {"model": "finetune", "tasks.text.chunk.pairs": "apart"}),
        ("distilbert", False, {"model": "probe"}),
        ("dinov2", False, {"model": "probe"}),
        ("resnet", False, {"model": "lora"}),
    ],
)
def test_encoders(project, kind, pairs, settings):
    use_encoder(project, kind, pairs, **BRISK, **settings)
    project.write(f"models/pretrained/{kind}/README.md", "---\nlicense: apache-2.0\n---\n# A: b\n")
    project.run(*STAGES[:-1])
    export(paths.LAST_MODEL)
    assert_alike(project.card()["settings"]["data"], model=paths.LAST_MODEL)
    for folder in (paths.BEST_MODEL, Path("exported")):
        assert "| The encoder's licence | apache-2.0 |" in (folder / "README.md").read_text()


@slow
@pytest.mark.parametrize(
    ("case", "inputs"),
    [
        ("verification", "pictures"),
        ("masks", "scan.nii.gz"),
        ("volumes", "cubes.npz"),
        ("own_images_model", "pictures"),
    ],
)
def test_released_models_export_without_their_project(project, case, inputs):
    export(model := FIRST / case / "model", "--trust-code")
    assert_alike(FIRST / "inputs" / inputs, model=model)
    assert "| Commit | not known outside its project |" in Path("exported/README.md").read_text()


@slow
@pytest.mark.parametrize(
    ("task", "measure"), [("text", "accuracy"), ("images", "accuracy"), ("volumes", "dice")]
)
def test_int8_reports_its_size_speed_and_validation_measure(prepared, capsys, task, measure):
    project = (
        prepared(task)
        .set(
            {
                "epochs": 6,
                f"tasks.{task}.model.{'hidden' if task == 'text' else 'width'}": 32
                if task != "volumes"
                else 8,
            }
        )
        .run("train")
    )
    export(paths.BEST_MODEL, "--quantize")
    log = capsys.readouterr().out

    def row(name):
        return list(map(float, re.search(rf"{name} +(\S+) +(\S+)\n", log).groups()))

    before, after = row(f"{measure} on the validation split")
    assert before == pytest.approx(project.metrics("validation")[measure], abs=1e-3)
    assert after == pytest.approx(before, abs=0.1)
    assert row("size, MB")[1] == pytest.approx(
        Path("exported/model.onnx").stat().st_size / 1e6, 0.01
    )
    assert row("size, MB")[1] < row("size, MB")[0]
    assert min(row(r"ms for 1 input\(s\)")) > 0
    assert "This graph is int8" in Path("exported/README.md").read_text()


@pytest.fixture
def prices(project):
    write_prices(project.root / "data/raw/houses.csv")
    source = (REPOSITORY / "docs/examples/prices.py").read_text()
    project.write("custom/tasks/prices.py", source)
    sections = {name: {} for name in ("ingest", "normalise", "chunk", "model", "train", "evaluate")}
    project.set(
        {"task": "prices", "data": "data/raw/houses.csv", "epochs": 3, "tasks.prices": sections}
    )
    pd.read_csv("data/raw/houses.csv").drop(columns="price")[:9].to_csv("new.csv", index=False)
    return project.run(*STAGES[:-1])


def test_a_task_of_ones_own_predicts_scores_and_exports_without_a_predictor(prices, capsys):
    export()
    table = assert_alike("new.csv", tolerance=0.01)
    assert list(table) == ["id", "value", "low", "high", "error"]
    assert table["id"].tolist() == [f"new.csv:{line}" for line in range(2, 11)]
    main(["score", str(paths.BEST_MODEL), "data/raw/houses.csv"])
    assert "On 97 examples, rmse is" in capsys.readouterr().out  # 302 were trained on

    shutil.move(paths.BEST_MODEL, "moved")
    shutil.rmtree(paths.MODELS)
    with pytest.raises(StageworkError, match="give labelled ones with --data"):
        export_model(Path("moved"), Path("again"), False, None, False)
    assert not Path("again").exists()


@slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('forward(batch["x"])', 'forward(batch["x"]).view(len(batch["x"]), 1)', r"x\.shape\[0\]"),
        ('(batch["x"])', '(batch["x"] if batch["x"].sum() > 0 else -batch["x"])', "not branch"),
        ('chunks.take("x", rows)', 'chunks.send(chunks.table["x"][rows])', "chunks.take"),
        (
            'x.to_numpy("float32")',
            'nn.Identity()(x.to_numpy("float32"))',
            "Preprocessor uses torch",
        ),
    ],
)
def test_own_code_that_cannot_be_exported_is_explained(prices, old, new, message):
    path = prices.root / "custom/tasks/prices.py"
    path.write_text(path.read_text().replace(old, new))
    prices.run("train")
    with pytest.raises(StageworkError, match=message):
        export_model(paths.BEST_MODEL, Path("exported"), False, None, False)
    assert not list(Path().glob("[es][xt][pa]*"))


def test_a_graph_that_differs_from_the_model_is_not_written(text, monkeypatch):
    text.set({"model": "bag"}).run("train")
    monkeypatch.setattr(ClassTarget, "exported", lambda self, outputs, _: self.predict(outputs))
    with pytest.raises(StageworkError, match="its probabilities differ by"):
        export_model(paths.BEST_MODEL, Path("exported"), False, None, False)
    assert not Path("exported").exists()


def test_music_and_a_folder_of_other_files_are_refused(project):
    with pytest.raises(StageworkError, match="melody cannot be exported"):
        export_model(FIRST / "melody/model", Path("out"), False, None, False)
    with pytest.raises(StageworkError, match="is no earlier export"):
        export_model(FIRST / "text/model", Path("data"), False, None, False)


def test_a_helper_that_also_defines_a_network_is_exported(prices):
    helper = "import torch\nfrom torch import nn\nSCALE = 2\n@torch.no_grad()\ndef f(): pass\n"
    prices.write("src/mylab/parts.py", helper + "class Net(nn.Module): pass\n")
    path = prices.root / "custom/tasks/prices.py"
    source = path.read_text().replace('x.to_numpy("float32")', 'SCALE * x.to_numpy("float32")')
    path.write_text(f"from mylab.parts import SCALE\n{source}")
    prices.run("normalise", "chunk", "train")
    export()
    assert_alike("new.csv", tolerance=0.01)


@pytest.mark.parametrize("task", SMALL)
def test_a_models_folder_has_a_card_with_intervals_and_a_baseline(prepared, task):
    project = prepared(task).set({"epochs": 1}).run("train")
    card, name = (paths.BEST_MODEL / "README.md").read_text(), project.card()["headline"]["name"]
    value, low, high = map(
        float, re.search(rf"\| {name} \| (\S+) \| (\S+) to (\S+) \| \S+ \|", card).groups()
    )
    assert low < value + 1e-4 and value < high + 1e-4
    assert value == pytest.approx(project.metrics("validation")[name], abs=1e-4)
    assert "(baseline)" in card
    assert f"| Made by | stagework {metadata.version('stagework')} |" in card


@slow
def test_int8_that_loses_too_much_or_cannot_be_checked_is_refused(text, monkeypatch, tmp_path):
    def ruin(source, target, samples):
        graph = onnx.load(source)
        for weights in graph.graph.initializer:
            if weights.data_type == onnx.TensorProto.FLOAT and len(weights.dims) == 2:
                weights.raw_data = bytes(len(weights.raw_data))
        onnx.save(graph, target)

    text.train(
        {"model": "bag", "lr": 0.02, "epochs": 6, "tasks.text.train.class_weights": {"neutral": 3}}
    )
    export()
    assert_alike(FIRST / "inputs/pairs.jsonl")
    before = text.outputs(["exported"])
    monkeypatch.setattr("stagework.serving.export.export.quantise", ruin)
    with pytest.raises(StageworkError, match="int8 would take accuracy"):
        export_model(paths.BEST_MODEL, Path("exported"), True, None, False)
    assert text.outputs(["exported"]) == before

    away = shutil.copytree(paths.BEST_MODEL, tmp_path / "away/model")
    monkeypatch.chdir(away.parent)
    with pytest.raises(StageworkError, match="needs labelled examples"):
        export_model(away, Path("exported"), True, None, False)
