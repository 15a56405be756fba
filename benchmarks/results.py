"""Train each model from scratch on its real set, and print the table of docs/results.md.

python -m benchmarks.results --data FOLDER [PATTERN ...]

FOLDER holds the sets under their names below, as folders or archives. A set that it lacks is
downloaded if it can be. Finished rows are kept in .stagework/results/, and a broken-off training
resumes, so the same command goes on after an interruption. Delete that folder to start afresh.
"""

import argparse
import json
import os
import re
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stagework.core.files import read_json, write_json
from stagework.core.hashing import stable_hash
from stagework.core.log import figure, say
from stagework.evaluation.display import show
from tests.projects import PREPARATION, REPOSITORY, Project


@dataclass(frozen=True)
class DataSet:
    task: str
    measures: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    is_named: bool = True  # whether `data` takes its name


ARRANGING = ("accuracy", "free_accuracy", "given_accuracy")
FACES = {
    "tasks.images.ingest.goal": "verification",
    "tasks.images.ingest.enrol": [2, 4, 5, 7, 9],
    "tasks.images.normalise.size": 40,
    "split.valid": 0.2,
}
SETS = {
    "quartets": DataSet("orchestration", ARRANGING),
    "lop": DataSet("orchestration", ARRANGING),
    "nottingham": DataSet("melody", ("perplexity",), is_named=False),
    "snli": DataSet("text", ("accuracy",)),
    "fashion-mnist": DataSet("images", ("accuracy",)),
    "orl": DataSet("images", ("eer",), FACES, is_named=False),
    "hippocampus": DataSet("volumes", ("dice", "hd95", "surface_dice_1mm")),
    "vessel": DataSet("volumes", ("auc",)),
}
MODELS = {
    "quartets": ("pitchwise", "recurrent", "mlp", "nade"),
    "lop": ("pitchwise",),
    "nottingham": ("recall", "basic", "lookback", "attention"),
    "snli": ("ensemble", "decomposable", "esim", "decomposable_intra", "bag"),
    "fashion-mnist": ("resnet", "mlp", "lenet", "chopra"),
    "hippocampus": ("unet",),
    "vessel": ("poolnet", "resnet"),
}
ROWS: dict[tuple[str, str], dict[str, Any]] = {
    **{(name, model): {"model": model} for name in MODELS for model in MODELS[name]},
    **{
        ("orl", name): {"train.objectives": {name: 1}, "lr": 1e-3, "batch_size": 32, "epochs": 3}
        for name in ("xent", "contrastive", "triplet")
    },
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


def _run(root: Path, name: str, settings: dict[str, Any], folder: Path | None) -> dict | None:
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
    started = time.monotonic()
    project.run("train")
    seconds, threads = time.monotonic() - started, os.environ.get("OMP_NUM_THREADS", "all")
    return {"metrics": project.run("evaluate").metrics(), "seconds": seconds, "threads": threads}


def _cell(metrics: dict[str, Any], measure: str) -> str:
    """The figure, and the strongest baseline's."""
    rivals = {name: own[measure] for name, own in metrics["baseline"].items() if measure in own}
    best = (min if measure in ("perplexity", "eer", "hd95") else max)(rivals, key=rivals.get)
    return f"{measure} {figure(metrics[measure])} ({best} {figure(rivals[best])})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="such as lop, or 'snli bag'")
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    parser.add_argument("--work", type=Path, default=REPOSITORY / ".stagework/results")
    options, table = parser.parse_args(), []
    for (name, model), settings in ROWS.items():
        if not any(re.search(own, f"{name} {model}") for own in options.patterns or [""]):
            continue
        kept = options.work / f"{name}-{model}-{stable_hash(json.dumps(settings)):x}.json"
        if not kept.exists():
            say(f"\n{name} {model}")
            if (
                found := _run(options.work.absolute() / name, name, settings, options.data)
            ) is None:
                continue
            write_json(kept, found)
        found = read_json(kept)
        cells = "; ".join(_cell(found["metrics"], own) for own in SETS[name].measures)
        table.append([name, model, cells, f"{found['seconds']:.0f}", found["threads"]])
    header = ["Set", "Model", "Test figure (strongest baseline)", "Training, s", "Threads"]
    show("markdown", "A resumed run's time is that of its last part.", header, table)


if __name__ == "__main__":
    main()
