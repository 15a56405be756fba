"""Record what a release stores and predicts, on generated data, through its public commands.

    python -m tests.released.make_fixtures COMMIT FOLDER

The result is committed once for each release, and never made again. The cases below use the
settings of the latest release, so git has the version of this file that made each folder.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML

from tests.encoders import reviews, write_encoder, write_photos
from tests.labelled import write_set
from tests.projects import REPOSITORY, Project

CUSTOM = Path(__file__).with_name("custom")
SIGNALS = {
    "task": "signals",
    "tasks.signals": {
        **{name: {} for name in ("ingest", "normalise", "evaluate")},
        "chunk": {"most_readings": 5},
        "model": {"hidden": 3},
        "train": {"gain": 1.5, "objectives": {"mse": 1, "nearness": 0.5}},
    },
}
TEXT = {"task": "text", "tasks.text.model.hidden": 8}
ORCHESTRATION = {
    "task": "orchestration",
    "batch_size": 64,
    "tasks.orchestration.normalise": {"method": "pca", "components": 4},
    "tasks.orchestration.model.hidden": 4,
}
MELODY = {"task": "melody", "tasks.melody.model.hidden": 4, "tasks.melody.evaluate.length": 32}
IMAGES = {
    "task": "images",
    "batch_size": 32,
    "tasks.images.model": {"width": 2, "embedding": 8},
    "tasks.images.train.min_epoch_examples": 0,
}
VOLUMES = {
    "task": "volumes",
    "tasks.volumes.model.width": 2,
    "tasks.volumes.train.min_epoch_examples": 0,
}
GRADES = {**TEXT, "data": "data/raw/grades.csv", "tasks.text.normalise.vectors": "none"}


def labelled(settings, inputs, kind):
    task = settings["task"]
    return {
        **settings,
        "data": f"data/raw/{inputs}",
        f"tasks.{task}.ingest.label": "tags" if kind == "multilabel" else "score",
        f"tasks.{task}.ingest.label_kind": kind,
        **(
            {"tasks.text.normalise": {"vectors": "none", "dimensions": 4}} if task == "text" else {}
        ),
    }


# The settings, and the input that is predicted.
CASES = {
    "text": ({**TEXT, "model": "decomposable_intra"}, "pairs.jsonl"),
    "text_unscaled": (
        {**TEXT, "model": "decomposable_intra", "tasks.text.model.scaled_intra": False},
        "pairs.jsonl",
    ),
    "text_spelt": (GRADES, "grades.csv"),
    "text_multilabel": (labelled(TEXT, "texts", "multilabel"), "grades.csv"),
    "text_number": (labelled(TEXT, "texts", "number"), "grades.csv"),
    "text_encoder": (
        {"task": "text", "data": "data/raw/grades.csv", "encoder": "bert", "model": "finetune"},
        "grades.csv",
    ),
    "orchestration": (ORCHESTRATION, "piano.mid"),
    "orchestration_plain": (
        {
            **ORCHESTRATION,
            "tasks.orchestration.model": {"hidden": 4, "trust_own_past": 0.4},
            "tasks.orchestration.train": {},
        },
        "piano.mid",
    ),
    "melody": (MELODY, None),
    "images": (IMAGES, "pictures"),
    "images_multilabel": (labelled(IMAGES, "images", "multilabel"), "pictures"),
    "images_number": (labelled(IMAGES, "images", "number"), "pictures"),
    "images_encoder": (
        {"task": "images", "data": "data/raw/photos", "encoder": "dinov2"},
        "pictures",
    ),
    "verification": (
        {**IMAGES, "tasks.images.ingest.goal": "verification", "train.objectives": {"triplet": 1}},
        "pictures",
    ),
    "masks": (VOLUMES, "scan.nii.gz"),
    "masks_plain": (
        {
            **VOLUMES,
            "tasks.volumes.model": {"width": 2},
            "tasks.volumes.normalise": {"spacing": [1.5, 1.5, 1.5], "modality": "ct"},
            "tasks.volumes.train.postprocess": False,
        },
        "scan.nii.gz",
    ),
    "volumes": ({**VOLUMES, "data": "data/raw/cubes.npz"}, "cubes.npz"),
    "volumes_resnet": ({**VOLUMES, "data": "data/raw/cubes.npz", "model": "resnet"}, "cubes.npz"),
    "volumes_multilabel": (labelled(VOLUMES, "scans", "multilabel"), "cubes.npz"),
    "volumes_number": (labelled(VOLUMES, "scans", "number"), "cubes.npz"),
    "own_task": (SIGNALS, "readings.csv"),
    "own_images_model": ({**IMAGES, "model": "plain"}, "pictures"),
}
# Every kind of state, with the second optimiser under way when the run is paused.
PAUSED = {
    **TEXT,
    "train.max_steps": 12,
    "train.validate_every_steps": 2,
    "train.optimiser": [
        {"name": "adamw", "patience": 1, "min_delta": 9},
        {"name": "adam", "eps": 1e-4},
    ],
    "train.average": "ema",
    "train.plateau_patience": 2,
    "train.min_delta": 9,
    "train.keep_best": ["loss"],
    "train.trainable": "^(compare|classify)",
    "train.log_every_steps": 2,
}
_PAUSES = 10  # each gets one step done


def copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)


def write_cubes(path):
    cubes, labels = np.random.default_rng(0).integers(0, 4, (24, 4, 4, 4), np.uint8), np.arange(24)
    cubes[labels % 2 == 1, 1:3, 1:3, 1:3] = 255
    np.savez_compressed(path, images=cubes, labels=labels % 2)


def write_sets(root, inputs):
    """The data and the encoders that the cases choose from."""
    for name in ("cubes.npz", "grades.csv"):
        copy(inputs / name, root / "data/raw" / name)
    for name in ("texts", "images", "scans"):
        write_set(root / "data/raw" / name, name, 48)
    write_photos(root / "data/raw/photos", each=12)
    for name in ("bert", "dinov2"):
        write_encoder(name, root / "models/pretrained" / name)


def keep_input(name, toy, inputs):
    if (inputs / name).exists():
        return
    if name == "pairs.jsonl":
        (inputs / name).write_text("".join((toy / "test.jsonl").read_text().splitlines(True)[:6]))
    elif name == "readings.csv":
        (inputs / name).write_text("1.0,1.2,0.9\n4.1,3.8\n2.5,2.4,2.6,2.7,2.2,2.3,2.9\n")
    elif name == "pictures":
        for number in (1, 2, 3):
            copy(toy / f"pattern_0{number}/01.png", inputs / name / f"{number}.png")
    else:
        sources = {"piano.mid": "piece_01/piano.mid", "scan.nii.gz": "imagesTr/scan_01.nii.gz"}
        copy(toy / sources[name], inputs / name)


def new_project(root, settings):
    Project(root.parent).shell(f"python -m stagework.cli init {root.name}")
    shutil.copytree(CUSTOM, root / "custom", dirs_exist_ok=True)
    return Project(root).set({"data": "toy", "epochs": 2, "lr": 0.01, **settings})


def run_stages(project, last):
    """The stages are those of the release, whose own pipeline file lists them in their order."""
    stages = list(YAML(typ="safe").load(project.root / "dvc.yaml")["stages"])
    stages = stages[: stages.index(last) + 1]
    project.shell(" && ".join(f"python -m stagework.stages {stage}" for stage in stages))


def record_case(project, given, inputs, folder):
    write_sets(project.root, inputs)
    run_stages(project, "evaluate")
    for name in ("params.yaml", "reports/metrics.json", "reports/curves.csv"):
        copy(project.root / name, folder / Path(name).name)
    for name in ("results.h5", "examples.h5"):
        copy(project.root / "reports/details" / name, folder / name)
    copy(project.root / "models/current/best", folder / "model")
    if given:
        keep_input(given, project.root / "data/ingested/toy", inputs)
    record_answers(folder, f"../inputs/{given}" if given else "-S length=32 -S count=2")


def record_answers(folder, arguments):
    (folder / "arguments.txt").write_text(f"{arguments}\n")
    Project(folder).shell(
        f"python -m stagework.cli predict model {arguments} --trust-code -o predictions/table.csv"
    )


def record_ensemble_and_export(folder):
    (folder / "ensemble").mkdir()
    Project(folder).shell(
        "python -m stagework.cli ensemble text/model text_unscaled/model -o ensemble/model && "
        "python -m stagework.cli export images/model -o export && "
        "tar cJf export.tar.xz --owner=0 --group=0 -C export . && rm -r export"
    )
    record_answers(folder / "ensemble", "../inputs/pairs.jsonl")


def record_scores(folder):
    """The labels of `grades.csv` are spelt in several ways, which the release read as one."""
    Project(folder / "text_spelt").shell(
        "python -m stagework.cli score model ../inputs/grades.csv --format json > score.json"
    )


def record_pause(project, folder):
    run_stages(project, "train")
    for name in ("params.yaml", "data/normaliser", "data/chunks", "reports/curves.csv"):
        copy(project.root / name, folder / name)
    copy(project.root / "models/current/last/weights.safetensors", folder / "last.safetensors")
    for _ in range(_PAUSES):
        project.shell("python -m stagework.stages train", fails=True, STAGEWORK_WALLTIME="0.1s")
    copy(project.checkpoints()[-1], folder / project.checkpoints()[-1].name)


def record_project(root, folder):
    """Two commits, with their results in DVC's cache."""
    Project(root.parent).shell(f"python -m stagework.cli init {root.name} --task text --data toy")
    project = Project(root)
    for settings in ("model=bag -S epochs=1", "lr=0.02 -S epochs=3"):
        project.shell(f"dvc exp run -S tasks.text.model.hidden=8 -S {settings}")
        project.commit()
    project.shell("dvc exp remove -A")
    project.shell(f"python -m stagework.cli compare HEAD~1 --format json > {folder}/compare.json")
    for name in (".dvc/tmp", ".stagework", ".git/hooks", ".git/logs", "data/ingested"):
        shutil.rmtree(root / name, ignore_errors=True)
    for path in root.rglob("*"):  # the reports embed their plots, which doubles the archive
        if path.is_file() and path.read_bytes().lstrip().startswith(b"<!doctype html>"):
            path.unlink()
    with tarfile.open(folder / "project.tar.xz", "w:xz") as archive:
        archive.add(root, ".", filter=lambda entry: entry.replace(uname="", gname="", deep=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    options = parser.parse_args()
    (inputs := options.folder / "inputs").mkdir(parents=True)
    write_cubes(inputs / "cubes.npz")
    grades = reviews(60).replace(",good", ",Good").replace(",mixed", ",1.0").replace(",bad", ",BAD")
    (inputs / "grades.csv").write_text(grades.replace(",Good", ",good", 1))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        archive = subprocess.check_output(["git", "archive", options.commit], cwd=REPOSITORY)
        (code := scratch / "release").mkdir()
        subprocess.run(["tar", "x"], input=archive, cwd=code, check=True)
        os.environ.update(PYTHONPATH=str(code), OMP_NUM_THREADS="1", STAGEWORK_DEVICE="cpu")
        for case, (settings, given) in CASES.items():
            print(case, file=sys.stderr)
            record_case(new_project(scratch / case, settings), given, inputs, options.folder / case)
        record_ensemble_and_export(options.folder)
        record_scores(options.folder)
        record_pause(new_project(scratch / "paused", PAUSED), options.folder / "paused")
        record_project(scratch / "project", options.folder)


if __name__ == "__main__":
    main()
