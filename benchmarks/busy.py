"""Measure training speed beside a busy process, and what limiting busy-waiting costs when idle.

python -m benchmarks.busy [TASK ...]
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks import speed
from stagework.core.log import say, say_table
from tests.projects import Project

SPINNING = {"GOMP_SPINCOUNT": "300000"}  # OpenMP's own default, which stagework then leaves alone
_RUN = (
    "from stagework.core.cores import limit_busy_waiting; limit_busy_waiting(); "
    "import sys; from benchmarks.contenders import run, stagework; "
    "print(run(sys.argv[1], stagework, scored=False).examples_per_second)"
)


@contextlib.contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def _speed(project: Project, **variables: str) -> tuple[float, dict]:
    project.clear_outputs("train")
    command = [sys.executable, "-c", _RUN, project.root]
    printed = subprocess.check_output(command, env=os.environ | variables)
    return float(printed), project.outputs(["models"])


def _two_at_once(project: Project) -> tuple[list[float], list[dict]]:
    """Train in two copies of the project at once, as a queue with two jobs does."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        copy = Project(shutil.copytree(project.root, Path(folder) / "copy"))
        return tuple(zip(*pool.map(_speed, (project, copy)), strict=True))


def _measure(project: Project, repeats: int) -> list[str]:
    runs = {"idle": [], "idle, spinning": [], "busy": [], "busy, spinning": [], "one thread": []}
    for repeat in range(repeats):
        for name in list(runs)[:: -1 if repeat % 2 else 1]:
            variables = {"OMP_NUM_THREADS": "1"} if name == "one thread" else {}
            with contextlib.nullcontext() if name.startswith("idle") else _busy_process():
                runs[name].append(_speed(project, **SPINNING if "spinning" in name else variables))
    idle, idle_spinning, busy, busy_spinning, alone = (
        median(rate for rate, _ in outcomes) for outcomes in runs.values()
    )
    models = [model for name in runs if name != "one thread" for _, model in runs[name]]
    pairs = [_two_at_once(project) for _ in range(repeats)]
    models += [model for _, both in pairs for model in both]
    together = median(sum(rates) for rates, _ in pairs)
    shares = (idle / idle_spinning, busy / alone, busy_spinning / alone, together / idle)
    return [*(f"{share:.0%}" for share in shares), str(all(model == models[0] for model in models))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(speed.STEPS)}")
    parser.add_argument("--repeats", type=int, default=3)
    parser.set_defaults(data=None, vectors=None, precision="fp32", scale=0.5)
    options, rows = parser.parse_args(), []
    for task in options.tasks or speed.STEPS:
        with tempfile.TemporaryDirectory() as folder:
            project = speed.prepare(Path(folder), task, options)
            speed.limit_steps(project, speed.STEPS[task])
            rows.append([task, *_measure(project, options.repeats)])
        say("  ".join(rows[-1]))
    header = ["idle / OpenMP's default", "busy / one thread", "OpenMP's default, busy / one thread"]
    say_table(["task", *header, "two at once / one alone", "same bits"], rows)


if __name__ == "__main__":
    main()
