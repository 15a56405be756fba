"""Show that a change left the arithmetic alone: train at two commits, and compare bit for bit.

python -m benchmarks.same_losses A [B] [--only NAME ...]

A and B are commits or folders; B defaults to the working tree. Every model of every task takes a
few steps on its toy set. Each step's loss, the last weights and the test metrics must be equal.
"""

import argparse
import hashlib
import json
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from ruamel.yaml import YAML

# This file imports nothing of stagework, and drives only what every commit offers: the stages.
REPOSITORY = Path(__file__).parents[1]
MODELS = {
    "text": ["decomposable", "decomposable_intra", "esim", "ensemble", "bag"],
    "orchestration": ["pitchwise", "recurrent", "mlp", "nade"],
    "melody": ["recall", "basic", "lookback", "attention"],
    "images": ["resnet", "mlp", "lenet", "chopra"],
    "volumes": ["unet", "poolnet", "resnet"],
}
EVERY_CONTROL = {
    "optimiser": [{"name": "adamw", "patience": 1, "min_delta": 9}, {"name": "sgd", "lr": 0.01}],
    "accumulate": 2,
    "average": "ema",
    "weight_norm": True,
    "plateau_patience": 1,
    "min_delta": 9,
    "validate_every_steps": 3,
}
WEIGHTED = {"class_weights": "balanced", "balanced_sampling": True, "label_smoothing": 0.05}
VERIFY = {"ingest": {"goal": "verification"}}
# The task, the model, and the task's sections.
CASES = {
    **{f"{task} {model}": (task, model, {}) for task in MODELS for model in MODELS[task]},
    **{f"{task} controls": (task, MODELS[task][0], {"train": EVERY_CONTROL}) for task in MODELS},
    **{
        f"{task} weighted": (task, MODELS[task][0], {"train": WEIGHTED})
        for task in ("text", "images", "volumes")
    },
    "text swapped": ("text", "bag", {"train": {"symmetric_labels": "neutral"}}),
    "text muon": ("text", "bag", {"train": {"optimiser": "muon"}}),
    "text fp16": ("text", "bag", {"train": {"precision": "fp16"}}),
    "volumes overlap": ("volumes", "poolnet", {"train": {"objectives": {"xent": 1, "dice": 1}}}),
    "images verification": ("images", "resnet", VERIFY),
    "images mined": ("images", "lenet", {**VERIFY, "train": {"objectives": {"triplet": 1}}}),
    "images pairs": ("images", "lenet", {"train": {"objectives": {"xent": 1, "contrastive": 1}}}),
}
STEPS = 12


def _write_project(code: Path, task: str, model: str, sections: dict) -> None:
    data = "toy"
    if task == "volumes" and model != "unet":
        Path("data/raw").mkdir(parents=True)
        cubes = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 8), np.uint8)
        np.savez(data := "data/raw/cubes.npz", images=cubes, labels=np.arange(60) % 3 == 0)
    params = {"task": task, "data": data, "model": model, "train": {"max_steps": STEPS}}
    names = ("ingest", "normalise", "chunk", "model", "train", "evaluate")
    written = {name: sections.get(name, {}) for name in names}
    YAML().dump({**params, "tasks": {task: written}}, Path("params.yaml"))
    shutil.copy(code / "dvc.yaml", ".")


def _own_metrics() -> dict:
    """Without the baselines, since a later commit may have more of them."""
    (metrics,) = json.loads(Path("reports/metrics.json").read_text()).values()
    return {name: value for name, value in metrics.items() if name != "baseline"}


def record(code: Path, names: list[str], output: Path) -> None:
    """In a process of its own, which imports stagework from `code`."""
    sys.path.insert(0, str(code))
    backward, losses, results = torch.autograd.backward, [], {}

    def note_loss(loss: torch.Tensor, *arguments: object, **options: object) -> None:
        losses.append(loss.item().hex())
        backward(loss, *arguments, **options)

    torch.autograd.backward = note_loss
    for name in names:
        os.chdir(tempfile.mkdtemp(dir=output.parent))
        _write_project(code, *CASES[name])
        losses.clear()
        for stage in YAML(typ="safe").load(Path("dvc.yaml"))["stages"]:
            sys.argv = ["stages", stage]
            runpy.run_module("stages", run_name="__main__")
        weights = Path("models/current/last/weights.safetensors").read_bytes()
        results[name] = {
            "losses": list(losses),
            "weights": hashlib.sha256(weights).hexdigest(),
            "curves": Path("reports/curves.csv").read_text(),
            "metrics": _own_metrics(),
        }
    if not Path(sys.modules["stagework"].__file__).is_relative_to(code):
        raise SystemExit(f"stagework was not imported from {code}")
    output.write_text(json.dumps(results))


def _run(version: str, names: list[str]) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        code, output = Path(version).resolve(), Path(folder, "found.json")
        if not (code / "dvc.yaml").is_file():
            archive = subprocess.check_output(["git", "archive", version], cwd=REPOSITORY)
            (code := Path(folder, "code")).mkdir()
            subprocess.run(["tar", "x"], input=archive, cwd=code, check=True)
        done = subprocess.run(
            [sys.executable, "-P", __file__, code, "--record", output, "--only", *names],
            env={**os.environ, "OMP_NUM_THREADS": "1"},
            stdout=subprocess.DEVNULL,
            check=False,
        )
        if done.returncode:
            raise SystemExit(f"The run of {version} failed.")
        return json.loads(output.read_text())


def _difference(first: dict, second: dict) -> str | None:
    if len(first["losses"]) < STEPS:
        return f"only {len(first['losses'])} losses were seen"
    for number, pair in enumerate(zip(first["losses"], second["losses"], strict=False), 1):
        if pair[0] != pair[1]:
            return f"loss {number} differs: " + " and ".join(repr(float.fromhex(x)) for x in pair)
    return next((f"the {part} differ" for part in first if first[part] != second[part]), None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("a", metavar="A")
    parser.add_argument("b", metavar="B", nargs="?", default=str(REPOSITORY))
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    parser.add_argument("--record", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.record:
        record(Path(options.a), options.only, options.record)
        return
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(_run, [options.a, options.b], [options.only] * 2)
    differences = {name: _difference(first[name], second[name]) for name in options.only}
    for name, difference in differences.items():
        equal = f"{len(first[name]['losses'])} losses, the weights and the metrics are equal"
        print(f"{name:26}{difference or equal}")
    raise SystemExit(any(differences.values()))


if __name__ == "__main__":
    main()
