"""Kill real `dvc repro` runs at random moments, and compare what they end with to an unbroken run.

python -m benchmarks.faults [--kills 20]
"""

import argparse
import io
import os
import random
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import pandas as pd

from benchmarks.generated import write_table
from stagework.project.job import clear_emptied_locks, drop_half_recorded_stage
from tests.encoders import reviews, use_encoder, write_encoder
from tests.projects import Project

# Checkpoints come so often that many kills land inside a save.
SETTINGS = {
    "task": "text",
    "data": "toy",
    "model": "decomposable",
    "epochs": 150,
    "tasks.text.model.hidden": 16,
    "train.early_stopping": "none",
    "train.optimiser": [{"name": "adamw", "patience": 30}, {"name": "sgd", "momentum": 0.9}],
    "train.average": "ema",
    "train.plateau_patience": 20,
    "train.keep_best": "loss",
    "train.snapshot_every_epochs": 50,
    "train.checkpoint_every_steps": 2,
}
KILLS = {
    "SIGKILL to the job": (os.killpg, signal.SIGKILL),
    "SIGTERM to the job": (os.killpg, signal.SIGTERM),
    "Ctrl-C": (os.killpg, signal.SIGINT),
    "SIGKILL to dvc alone": (os.kill, signal.SIGKILL),
}
COMMAND = "exec dvc repro blend --no-run-cache"
OUTPUTS = ("models/current", "reports", "data/embedded", "data/baseline")
STAGE = re.compile(r"Running stage '(\w+)'")
WORKING = ("embed", "baseline", "train", "blend")


def from_scratch(project: Project) -> str:
    """Set the project up, and return the stages that are run only once."""
    project.set(SETTINGS)
    return "baseline"


def fine_tuning(project: Project) -> str:
    limits = {"max_steps": 600, "validate_every_steps": 100, "checkpoint_every_steps": 2}
    settings = {f"train.{name}": value for name, value in limits.items()} | {"split.valid": 0.01}
    use_encoder(project, "bert", pairs=True, model="finetune", **settings)
    project.write("data/raw/reviews.csv", reviews(40_000, pairs=True))
    return "split pin"


def blended_table(project: Project) -> str:
    """Numbers, categories and a text with an encoder, for a linear model, trees and a network."""
    write_table(path := project.root / "data/raw/rows.csv", 3000)
    texts = pd.read_csv(io.StringIO(reviews(3000, repeats=3)))["text"]
    pd.read_csv(path).iloc[:, [*range(11), 35, 36, -1]].assign(review=texts).to_csv(
        path, index=False
    )
    write_encoder("bert", project.root / "models/pretrained/bert")
    project.set({"task": "table", "data": "data/raw/rows.csv", "encoder": "bert", "epochs": 20})
    project.set({"train.checkpoint_every_steps": 2})
    return "split pin"


def await_stage(process: subprocess.Popen, log: list[str], rng: random.Random) -> str | None:
    """Wait for a stage to start that the next kill is aimed at. None means that the run is over."""
    for line in process.stdout:
        log.append(line)
        if (found := STAGE.match(line)) and found[1] in WORKING and rng.random() < 0.75:
            return found[1]
    return None


def _durations(project: Project) -> Counter[str]:
    """Return the seconds that each stage takes in an unbroken run."""
    last, stage, seconds = time.monotonic(), "", Counter[str]()
    for line in project.start(COMMAND).stdout:
        seconds[stage] += -last + (last := time.monotonic())
        stage = found[1] if (found := STAGE.match(line)) else stage
    return seconds


def campaign(project: Project, kills: int, rng: random.Random) -> Counter[str]:
    tally, lock = Counter[str](), (project.root / "dvc.lock").read_bytes()
    seconds, unbroken = _durations(project), project.outputs(OUTPUTS)
    while tally["kills"] < kills:
        project.write("dvc.lock", lock)  # so that DVC runs the stages again
        shutil.rmtree(project.root / ".stagework/embed", ignore_errors=True)
        while True:
            process, log = project.start(COMMAND), []
            stage = await_stage(process, log, rng) if tally["kills"] < kills else None
            if stage is None:
                log.append(process.stdout.read())
            try:  # training resumes, so early kills there give several for each run
                process.wait(stage and rng.uniform(0, seconds[stage] / (1 + (stage == "train"))))
            except subprocess.TimeoutExpired:
                how = rng.choice(list(KILLS))
                KILLS[how][0](process.pid, KILLS[how][1])
                running = STAGE.findall("".join(log) + process.stdout.read())[-1]
                process.wait()
                tally.update(["kills", f"kills by {how}", f"kills in {running}"])
                tally["kills that left half a file"] += any(project.root.rglob("*.partial"))
                # As `stagework job` does, which would shield `dvc` from these kills.
                tally["kills that emptied DVC's locks"] += clear_emptied_locks(project.root)
                tally["kills that cut off dvc.lock"] += drop_half_recorded_stage(project.root)
                continue
            output = "".join(log) + process.stdout.read()
            if process.returncode:
                raise SystemExit(f"A run failed by itself:\n{output}")
            break
        is_same = project.outputs(OUTPUTS) == unbroken
        tally["runs that ended identical" if is_same else "runs that DIFFER"] += 1
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20, help="for each of the three models")
    parser.add_argument("--seed", type=int, default=0)
    options, differing = parser.parse_args(), 0
    for set_up in (from_scratch, fine_tuning, blended_table):
        with tempfile.TemporaryDirectory() as folder:
            first_stages = set_up(project := Project.create(Path(folder)))
            project.under_dvc().shell(f"dvc repro {first_stages}")
            tally = campaign(project, options.kills, random.Random(options.seed))
        print(set_up.__name__.replace("_", " "))
        for name, count in sorted(tally.items()):
            print(f"{count:4} {name}", flush=True)
        differing += tally["runs that DIFFER"]
    raise SystemExit(differing > 0)


if __name__ == "__main__":
    main()
