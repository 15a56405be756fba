"""Kill real `dvc repro` runs at random moments, and compare what they end with to an unbroken run.

python -m benchmarks.faults [--kills 50]
"""

import argparse
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from stagework.project.job import clear_emptied_locks, drop_half_recorded_stage
from tests.encoders import reviews, use_encoder
from tests.projects import Project

# Checkpoints come so often that many kills land inside a save.
SETTINGS = {
    "task": "text",
    "data": "toy",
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
COMMAND = "exec env STAGEWORK_VERBOSE=1 dvc repro blend --no-run-cache"  # `PARTS` needs that log
OUTPUTS = ("models/current", "reports", "data/embedded")
# By the first word of a line in the log: the part, and the share of it within which a kill comes.
PARTS = {"Embedding": ("while embedding", 1 / 2), "total": ("while training", 1 / 5)}


def from_scratch(project: Project) -> str:
    """Set the project up, and return the stages that are run only once."""
    project.set(SETTINGS)
    return "chunk"


def fine_tuning(project: Project) -> str:
    limits = {"max_steps": 600, "validate_every_steps": 100, "checkpoint_every_steps": 2}
    settings = {f"train.{name}": value for name, value in limits.items()} | {"split.valid": 0.01}
    use_encoder(project, "bert", pairs=True, model="finetune", **settings)
    project.write("data/raw/reviews.csv", reviews(40_000, pairs=True))
    return "split pin"


def await_part(process: subprocess.Popen, log: list[str]) -> str | None:
    """Wait for the next of `PARTS` to start."""
    for line in process.stdout:
        log.append(line)
        if (word := line.partition(" ")[0]) in PARTS:
            return word
    return None


def _durations(project: Project) -> dict[str | None, float]:
    """Of an unbroken run's parts, each until its stage ends. The start-up is under None."""
    started, part, seconds = time.monotonic(), None, {}
    for line in project.start(COMMAND).stdout:
        word = line.partition(" ")[0]
        if word in PARTS or (part and line.startswith("Updating lock file")):
            seconds.setdefault(part, time.monotonic() - started)
            started, part = time.monotonic(), word if word in PARTS else None
    return seconds


def campaign(project: Project, kills: int, rng: random.Random) -> Counter[str]:
    tally, lock = Counter[str](), (project.root / "dvc.lock").read_bytes()
    seconds, unbroken = _durations(project), project.outputs(OUTPUTS)
    while tally["kills"] < kills:
        project.write("dvc.lock", lock)  # so that DVC runs the stages again
        while True:
            process, log = project.start(COMMAND), []
            part = None if rng.random() < 0.15 else await_part(process, log)
            if part == "Embedding" and rng.random() < 0.3:  # or no run would come to train
                part = await_part(process, log)
            moment, share = PARTS.get(part, ("while starting", 1))
            wait = rng.uniform(0, share * seconds[part])
            try:
                process.wait(wait if tally["kills"] < kills else None)
            except subprocess.TimeoutExpired:
                how = rng.choice(list(KILLS))
                KILLS[how][0](process.pid, KILLS[how][1])
                tally.update(["kills", f"kills by {how}", f"kills {moment}"])
                process.communicate()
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
    parser.add_argument("--kills", type=int, default=50, help="for each of the two models")
    parser.add_argument("--seed", type=int, default=0)
    options, differing = parser.parse_args(), 0
    for set_up in (from_scratch, fine_tuning):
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
