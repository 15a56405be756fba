"""Train each model from scratch on its real set, and print the table of docs/results.md.

python -m benchmarks.results --data FOLDER [PATTERN ...]

FOLDER holds the sets under their names below, as folders or archives. A set that it lacks is
downloaded if it can be. Finished rows are kept in .stagework/results/, and a broken-off training
resumes, so the same command goes on after an interruption. Delete that folder to start afresh.
"""

import argparse
import contextlib
import io
import json
import re
import shutil
import time
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from statistics import mean, stdev
from typing import Any

import torch

from stagework.core import paths
from stagework.core.files import read_json, write_json
from stagework.core.hashing import stable_hash
from stagework.core.log import say
from stagework.core.markdown import show
from stagework.devices.setup import choose_device
from stagework.inputs.volume.scans import write_nifti
from stagework.store.hdf5 import read_table
from tests.projects import PREPARATION, REPOSITORY, Project


@dataclass(frozen=True)
class DataSet:
    task: str
    measures: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    is_named: bool = True  # whether `data` takes its name
    seeds: int = 1  # to average over, where one run's figure is mostly luck


@dataclass(frozen=True)
class Row:
    options: dict[str, Any] = field(default_factory=dict)
    published: str = ""


ARRANGING = ("accuracy", "free_accuracy", "given_accuracy")
FACES = {
    "encoder": "none",
    "tasks.images.ingest.goal": "verification",
    "tasks.images.ingest.enrol": [2, 4, 5, 7, 9],
    "tasks.images.normalise.size": 40,
    "split.valid": 0.2,
    "lr": 1e-3,
    "batch_size": 32,
    "epochs": 3,
}
SETS = {
    "quartets": DataSet("orchestration", ARRANGING),
    "lop": DataSet("orchestration", ARRANGING),
    "nottingham": DataSet("melody", ("perplexity",), is_named=False),
    "snli": DataSet("text", ("accuracy",)),
    "fashion-mnist": DataSet("images", ("accuracy",)),
    "orl": DataSet("images", ("eer",), FACES, is_named=False, seeds=5),
    "hippocampus": DataSet("volumes", ("dice", "hd95", "surface_dice_2mm")),
    "vessel": DataSet("volumes", ("auc",), {"headline": "auc"}),
}
FOLDS = "unet, five folds"
ROWS: dict[tuple[str, str], Row] = {
    ("quartets", "pitchwise"): Row(),
    ("quartets", "recurrent"): Row(),
    ("quartets", "mlp"): Row(),
    ("quartets", "nade"): Row(),
    ("lop", "pitchwise"): Row(published="cRBM 0.277, with the true past"),
    ("nottingham", "recall"): Row(),
    ("nottingham", "basic"): Row(),
    ("nottingham", "lookback"): Row(),
    ("nottingham", "attention"): Row(),
    ("snli", "ensemble"): Row(),
    ("snli", "decomposable"): Row(published="0.863, from 550,000 pairs"),
    ("snli", "decomposable_intra"): Row(published="0.868, from 550,000 pairs"),
    ("snli", "esim"): Row(published="0.880, from 550,000 pairs"),
    ("snli", "bag"): Row(),
    ("fashion-mnist", "resnet"): Row(published="ResNet-18 0.949"),
    ("fashion-mnist", "mlp"): Row(),
    ("fashion-mnist", "lenet"): Row(published="two convolutions, 0.876 to 0.939"),
    ("fashion-mnist", "chopra"): Row(published="two convolutions, 0.876 to 0.939"),
    ("orl", "resnet, xent"): Row(),
    ("orl", "resnet, contrastive"): Row({"train.objectives": {"contrastive": 1}}),
    ("orl", "resnet, triplet"): Row({"train.objectives": {"triplet": 1}}),
    ("hippocampus", "unet"): Row(),
    ("hippocampus", FOLDS): Row(),
    ("vessel", "poolnet"): Row(published="auto-sklearn 0.910"),
    ("vessel", "resnet"): Row(published="ResNet-50 0.907"),
}


def _link(project: Project, folder: Path | None, name: str) -> str | None:
    """Bring in the folder's file or subfolder of that name, and return its path in the project."""
    for path in sorted(folder.glob(f"{name}*")) if folder else ():
        if not (target := project.root / "data/raw" / path.name).exists():
            partial = project.root / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, partial)
            partial.rename(target)
        return f"data/raw/{path.name}"
    return None


def _opened(root: Path, name: str, settings: dict[str, Any], folder: Path | None) -> Project | None:
    """The set's project with these settings, ready to train."""
    chosen, project = SETS[name], Project(root)
    if not root.exists():
        Project.create(root)
    if (data := _link(project, folder, name)) is None and not chosen.is_named:
        say(f"Left out: {name} is not in the folder of --data.")
        return None
    shutil.copy(REPOSITORY / "params.yaml", root)
    project.set({"task": chosen.task, "data": data or name, **chosen.settings, **settings})
    if chosen.task == "text":
        project.set({"tasks.text.normalise.vectors": _link(project, folder, "vectors")})
    if not (prepared := root / "prepared").exists():
        project.run(*PREPARATION, "baseline")
        prepared.touch()
    return project


def _trained(project: Project) -> float:
    started = time.monotonic()
    project.run("train")
    return time.monotonic() - started


def _one_model(project: Project) -> dict[str, Any]:
    record = {"seconds": _trained(project), "validation": project.metrics("validation")}
    return record | {"metrics": project.run("evaluate").metrics()}


def _five_folds(whole: Project) -> dict[str, Any]:
    """Train the folds without the one model's test scans, and score their ensemble on those."""
    from stagework.experiments.make_ensemble import make_ensemble
    from stagework.serving.score import score_model

    root = whole.root / f"folds-{stable_hash((whole.root / 'params.yaml').read_bytes()):x}"
    if not (unseen := root / "unseen").exists():
        shutil.rmtree(root, ignore_errors=True)
        _hold_back(whole, Project.create(root), unseen)
    project, members = Project(root), [root / f"fold-{fold}" for fold in range(5)]
    for fold, member in enumerate(members):
        if not member.exists():
            seconds = _trained(project.set({"fold": fold}).run(*PREPARATION))
            write_json(member.with_suffix(".json"), {"seconds": seconds})
            (root / paths.BEST_MODEL).rename(member)
    if not (ensemble := root / "ensemble").exists():
        make_ensemble(list(map(str, members)), ensemble, trust_code=False)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        score_model(ensemble, unseen, None, None, [], False, "json")
    scored = json.loads(printed.getvalue())
    seconds = sum(read_json(member.with_suffix(".json"))["seconds"] for member in members)
    return {"seconds": seconds, "metrics": scored["measures"]}


def _hold_back(whole: Project, project: Project, unseen: Path) -> None:
    """Write the ingested scans again: the test split's to `unseen`, the rest into the project."""
    scans, split = (read_table(whole.root / path) for path in (paths.EXAMPLES, paths.ASSIGNMENT))
    for row, number in enumerate(split["split"]):
        is_test = split.meta["names"][number] == "test"
        folder = project.root / ("partial" if is_test else "data/raw/scans")
        for column, kind in (("voxels", "imagesTr"), ("mask", "labelsTr")):
            values = scans[column][row].reshape(scans["shape"][row][1:])
            write_nifti(folder / kind / f"scan_{row}.nii.gz", values, scans["affine"][row])
    shutil.copy(whole.root / "params.yaml", project.root)
    project.set({"data": "data/raw/scans"})
    (project.root / "partial").rename(unseen)


def _run_record(
    name: str, model: str, seed: int, options: argparse.Namespace
) -> dict[str, Any] | None:
    """Return one run's cached record, or None if the data set is missing."""
    settings = {"model": model.partition(",")[0], **ROWS[name, model].options}
    settings |= {"seed": seed} if seed else {}
    key = stable_hash(model, json.dumps([SETS[name].settings, settings]))
    if not (kept := options.work / f"{name}-{settings['model']}-{key:x}.json").exists():
        say(f"\n{name} {model}, seed {seed}")
        root = options.work.absolute() / f"{name}{seed or ''}"  # the seed draws the split too
        if (project := _opened(root, name, settings, options.data)) is None:
            return None
        record = _five_folds(project) if model == FOLDS else _one_model(project)
        write_json(kept, record | {"hardware": _hardware()})
    return read_json(kept)


def _cell(runs: list[dict[str, Any]], measure: str) -> str:
    """Format a measure beside the best baseline's, with the standard deviation of several runs."""
    figures = [metrics[measure] for metrics in runs]
    rivals = {
        name: mean(metrics["baseline"][name][measure] for metrics in runs)
        for name, scores in runs[0].get("baseline", {}).items()
        if measure in scores
    }
    choose = min if measure in ("perplexity", "eer", "hd95") else max
    best = choose(rivals, key=rivals.get, default=None)
    beside = f" ({best} {rivals[best]:.3f})" if best else ""
    deviation = f" ± {stdev(figures):.3f}" if len(figures) > 1 else ""
    return f"{measure} {mean(figures):.3f}{deviation}{beside}"


def _hardware() -> str:
    if (device := choose_device()).type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU × {torch.get_num_threads()}" if device.type == "cpu" else device.type


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="such as lop, or 'snli bag'")
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    parser.add_argument("--work", type=Path, default=REPOSITORY / ".stagework/results")
    options, table = parser.parse_args(), []
    for (name, model), row in ROWS.items():
        if not any(re.search(pattern, f"{name} {model}") for pattern in options.patterns or [""]):
            continue
        seeds = range(SETS[name].seeds)
        if not (
            runs := list(takewhile(bool, (_run_record(name, model, n, options) for n in seeds)))
        ):
            continue
        metrics = [run["metrics"] for run in runs]
        cells = "; ".join(_cell(metrics, measure) for measure in SETS[name].measures)
        given = ", ".join(f"{key.split('.')[-1]}={value}" for key, value in row.options.items())
        taken = f"{runs[0]['seconds']:.0f} s, {runs[0]['hardware']}"
        table.append([name, model, given, cells, row.published, taken])
    header = [
        "Set",
        "Model",
        "Options",
        "Test figure (strongest baseline)",
        "Published",
        "Training",
    ]
    show("markdown", "A resumed run's time is that of its last part.", header, table)


if __name__ == "__main__":
    main()
