import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from stagework.core.errors import StageworkError
from stagework.store.hdf5 import read_table
from stagework.supervised.images import reader
from stagework.supervised.images.reader import write_toy
from tests.projects import PREPARATION, STAGES

KEY = "tasks.images"
PIXELS = np.random.default_rng(0).integers(0, 256, (20, 6, 5), np.uint8)
LABELS = np.arange(20, dtype=np.uint8) % 2


@pytest.fixture
def pictures(prepared):
    return prepared("images")


def ingested():
    return read_table(Path("data/ingested/examples.h5"))


def save(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_idx(path, array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + array.tobytes()))


@pytest.mark.parametrize("model", ["resnet", "mlp", "lenet", "chopra"])
def test_each_model_learns_classes(pictures, model):
    pictures.set({"model": model, "epochs": 8, f"{KEY}.model.width": 8}).run("train", "evaluate")
    assert pictures.metrics()["accuracy"] > 0.9
    assert {path.stem for path in Path("reports/plots").iterdir()} == {
        "confusion",
        "learning_curves",
        "mistakes",
        "reliability",
    }


@pytest.mark.parametrize(
    "train",
    [
        {},
        *({"objectives": {"triplet": 1}, "mining": how} for how in ("online", "random")),
        {"objectives": {"contrastive": 1}},
    ],
    ids=str,
)
@pytest.mark.slow
def test_each_objective_learns_to_verify_unseen_people(project, train):
    Path("data/raw/people").mkdir()
    write_toy(Path("data/raw/people"), 120, 8)  # the toy set tests too few to tell
    project.set(
        {
            "task": "images",
            "data": "data/raw/people",
            "model": "lenet",
            "batch_size": 32,
            "epochs": 6,
            "split.valid": 0.2,
            "split.test": 0.3,
            "train.monitor": "eer",
        }
    )
    project.set(
        {f"{KEY}.ingest.goal": "verification", f"{KEY}.train": {"min_epoch_examples": 0, **train}}
    ).run(*STAGES)
    found = project.metrics()
    assert found["eer"] < found["baseline"]["pixels"]["eer"]
    assert Path("reports/plots/det.png").exists()
    assert set(read_table(Path("data/chunks/test.h5"))["label"]) == {-1}


def test_named_images_enrol(project):
    project.set(
        {
            "task": "images",
            "data": "toy",
            f"{KEY}.ingest": {"goal": "verification", "enrol": ["02", "*5"]},
        }
    ).run(*PREPARATION)
    test = read_table(Path("data/chunks/test.h5"))
    assert {Path(name).stem for name in ingested()["id"].take(test["example"][test["enrols"]])} == {
        "02",
        "05",
    }


@pytest.mark.parametrize(
    "layout", ["folders", "table", "table alone", "idx", "npz", "npz of floats"]
)
def test_every_layout_gives_the_same_examples(project, layout):
    folder = data = Path("data/raw/d")
    folder.mkdir()
    if layout == "folders":
        for index, pixels in enumerate(PIXELS):
            save(folder / f"{LABELS[index]}/{index:02}.PNG", pixels)
        for clutter in (
            ".DS_Store",
            "0/Thumbs.db",
            "__MACOSX/0/._1.png",
            ".ipynb_checkpoints/1.png",
        ):
            project.write(folder / clutter, "clutter")
    elif layout.startswith("table"):
        for index, pixels in enumerate(PIXELS):
            save(folder / f"all/{index}.png", pixels)
        spellings = ["all/{}.png", "ALL\\{}.PNG", "{}", "./{}.png"]
        rows = "".join(
            f"{spellings[index % 4].format(index)};{label}\n" for index, label in enumerate(LABELS)
        )
        project.write(folder / "labels.csv", f"File Name;Class\n{rows}")
        data = folder / "labels.csv" if layout == "table alone" else folder
    elif layout == "idx":
        write_idx(folder / "a-images-idx3-ubyte.gz", PIXELS)
        write_idx(folder / "a-labels-idx1-ubyte.gz", LABELS)
    elif layout == "npz":
        np.savez(folder / "a.npz", images=PIXELS, labels=LABELS[:, None])
    else:
        np.savez(folder / "a.npz", X=PIXELS[:, None] / 255, y=np.eye(2)[LABELS])
    project.set({"task": "images", "data": str(data)}).run("ingest")
    found = {
        pixels.tobytes(): label
        for pixels, label in zip(ingested()["pixels"], ingested()["label"], strict=True)
    }
    assert found == {
        pixels.tobytes(): str(label) for pixels, label in zip(PIXELS, LABELS, strict=True)
    }
    assert set(project.table("data/ingested/skipped.csv")["reason"]) <= {"it is hidden"}


def test_mixed_sizes_are_fitted_and_a_cut_off_file_is_named(pictures):
    folder = Path(shutil.copytree("data/ingested/toy", "data/raw/d")) / "pattern_01"
    save(folder / "wide.jpg", np.full((300, 600, 3), 255, np.uint8))
    (folder / "01.png").write_bytes((folder / "01.png").read_bytes()[:200])
    pictures.set({"data": "data/raw/d", "encoder": "none"}).run(*PREPARATION)
    assert pictures.table("data/ingested/skipped.csv")["file"].tolist() == ["pattern_01/01.png"]
    wide = list(ingested()["id"]).index("pattern_01/wide.jpg")
    (pixels,) = (
        pixels
        for path in Path("data/chunks").iterdir()
        for pixels in read_table(path)["pixels"][read_table(path)["example"] == wide]
    )
    assert pixels[:, 0, 0].tolist() == [0] * 6 + [255] * 12 + [0] * 6


def test_fashion_mnist_uses_debians_copy(project, tmp_path, monkeypatch):
    for part in reader.FASHION:
        write_idx(
            tmp_path / part.name,
            (PIXELS if "images" in part.name else LABELS)[
                slice(4) if "t10k" in part.name else slice(4, None)
            ],
        )
    monkeypatch.setattr(reader, "DEBIAN_FASHION", tmp_path)
    project.set({"task": "images"}).run(*PREPARATION)
    assert np.array_equal(read_table(Path("data/chunks/test.h5"))["pixels"][..., 0], PIXELS[:4])
    assert set(ingested()["label"]) == {"t-shirt", "trouser"}


def test_an_npz_is_never_unpickled(project):
    np.savez("data/raw/a.npz", x=np.array([{}]), y=[0])
    with pytest.raises(StageworkError, match=r"a\.npz cannot be read"):
        project.set({"task": "images", "data": "data/raw/a.npz"}).run("ingest")


def test_balanced_sampling_draws_classes_equally(pictures):
    for path in sorted(
        Path(shutil.copytree("data/ingested/toy", "data/raw/d")).glob("pattern_01/*")
    )[6:]:
        path.unlink()
    pictures.set(
        {
            "data": "data/raw/d",
            "encoder": "none",
            f"{KEY}.train": {"balanced_sampling": True, "min_epoch_examples": 2000},
        }
    )
    context = pictures.run(*PREPARATION).context()
    order = context.loader().sampler
    rows = np.concatenate([order.at(step) for step in range(order.steps_per_epoch)])
    assert np.bincount(context.chunks["train"].table["label"][rows]) / len(rows) == pytest.approx(
        [0.25] * 4, abs=0.03
    )


def test_a_monitor_that_the_validation_split_cannot_give_is_an_error(project):
    project.set(
        {
            "task": "images",
            "data": "toy",
            "model": "mlp",
            "split.valid": 0.01,
            f"{KEY}.ingest.goal": "verification",
        }
    )
    with pytest.raises(StageworkError, match="gives no separation"):
        project.run(*STAGES)


def test_a_table_of_notes_does_not_hide_the_class_folders(pictures):
    shutil.copytree("data/ingested/toy", "data/raw/d")
    shutil.copy("data/raw/d/pattern_01/01.png", "data/raw/d/pattern_01/idx1.png")
    pictures.write("data/raw/d/notes.csv", "camera,lens\na,b\n")
    pictures.set({"data": "data/raw/d"}).run("ingest")
    assert len(ingested()) == 161
    assert pictures.table("data/ingested/skipped.csv")["file"].tolist() == ["notes.csv"]
    with pytest.raises(StageworkError, match="Found: camera, lens"):
        pictures.set({f"{KEY}.ingest.label": "kind"}).run("ingest")
