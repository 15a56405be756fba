"""Kill real `dvc repro` runs at random moments, and compare what they end with to an unbroken run.

python -m benchmarks.faults [--kills 100]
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
COMMAND = "dvc repro train --no-run-cache"


def await_training(process: subprocess.Popen) -> bool:
    """Whether the run got as far as its table of layers."""
    return any(line.startswith("total") for line in process.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    tally: Counter[str] = Counter()

    with tempfile.TemporaryDirectory() as folder:
        project = Project.create(Path(folder)).set(SETTINGS).under_dvc()
        project.shell("dvc repro chunk")
        lock = (project.root / "dvc.lock").read_bytes()
        started = time.monotonic()
        process = project.start(COMMAND)
        await_training(process)
        start_up = time.monotonic() - started
        process.communicate()
        training = time.monotonic() - started - start_up
        unbroken = project.outputs()

        while tally["kills"] < options.kills:
            project.write("dvc.lock", lock)  # so that DVC trains again
            while True:
                process = project.start(COMMAND)
                if rng.random() < 0.15:
                    moment, wait = "while starting", rng.uniform(0, start_up)
                else:
                    moment, wait = "after the start", rng.uniform(0, training / 5)
                    await_training(process)
                try:
                    process.wait(wait if tally["kills"] < options.kills else None)
                except subprocess.TimeoutExpired:
                    how = rng.choice(list(KILLS))
                    KILLS[how][0](process.pid, KILLS[how][1])
                    tally.update(["kills", f"kills by {how}", f"kills {moment}"])
                    process.communicate()
                    tally["kills that left half a checkpoint"] += any(
                        project.root.rglob("*.partial")
                    )
                    continue
                output = process.communicate()[0]
                if process.returncode:
                    raise SystemExit(f"A run failed by itself:\n{output}")
                break
            tally[
                "runs that ended identical" if project.outputs() == unbroken else "runs that DIFFER"
            ] += 1

    for name, count in sorted(tally.items()):
        print(f"{count:4} {name}")
    raise SystemExit(tally["runs that DIFFER"] > 0)


if __name__ == "__main__":
    main()
