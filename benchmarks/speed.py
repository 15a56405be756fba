"""Compare stagework's training speed with Lightning's, a tight loop's and the arithmetic limit.

python -m benchmarks.speed [TASK ...] [--data PATH] [--vectors PATH]
STAGEWORK_DEVICE chooses the device, and OMP_NUM_THREADS the threads.
"""

import argparse
import contextlib
import io
import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch

from benchmarks import arithmetic, contenders, stock
from benchmarks.contenders import Outcome
from benchmarks.generated import write_set
from stagework.core.errors import StageworkError, explained
from stagework.core.log import say, say_table
from stagework.devices.setup import choose_device
from tests.projects import PREPARATION, Project

STEPS = {"text": 140, "orchestration": 240, "melody": 64, "images": 64, "volumes": 24, "table": 300}
GPU_STEPS = {
    "text": 600,
    "orchestration": 600,
    "melody": 200,
    "images": 600,
    "volumes": 200,
    "table": 600,
}
_IN_TURNS = ("in turns: stagework", "in turns: tight loop", "in turns: tight loop, stock layers")
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["benchmarks.arithmetic", "benchmarks.lightning_peer"])


def apart(function: Callable, *arguments: Any, **options: Any) -> Any:
    """Call the function in a fresh process, so that contenders share no allocator or threads."""
    with ProcessPoolExecutor(1, _PROCESSES) as pool:
        return pool.submit(function, *arguments, **options).result()


def _brought_in(root: Path, given: str) -> str:
    """Copy a path under data/raw/. Leave the name of a data set as it is."""
    source = Path(given).resolve()
    if not source.exists():
        return given
    (shutil.copytree if source.is_dir() else shutil.copy)(source, root / "data/raw" / source.name)
    return f"data/raw/{source.name}"


def prepare(root: Path, task: str, options: argparse.Namespace) -> Project:
    project = Project.create(root)
    project.set(stock.SETTINGS)
    if options.data:
        project.set({"task": task, "data": _brought_in(root, options.data)})
    else:
        project.set(write_set(root, task, options.scale))
    if options.vectors:
        project.set({"tasks.text.normalise.vectors": _brought_in(root, options.vectors)})
    with contextlib.redirect_stdout(io.StringIO()):
        project.run(*PREPARATION)
    facts = (root / "data/normaliser/normaliser.json").read_text()
    if task == "volumes" and "mask_values" not in facts:
        raise StageworkError("the benchmark's volumes model is the U-Net, which needs masks.")
    return project.set({"train.precision": options.precision, "epochs": 10**6})


def limit_steps(project: Project, steps: int) -> None:
    """One checkpoint falls among the timed steps, and the only validation after them."""
    project.set(
        {
            "train.max_steps": steps,
            "train.validate_every_steps": steps,
            "train.checkpoint_every_steps": steps * 2 // 3,
        }
    )


def _best_workers(project: Project, steps: int) -> int:
    counts = [count for count in (0, 1, 2, 4, 8, 16) if count <= (os.cpu_count() or 1)]
    counts = counts if len(counts) <= 3 else counts[::2]  # each takes seconds to start
    limit_steps(project, contenders.WARM_UP + max(steps // 4, 2))
    speeds = apart(contenders.speeds_by_workers, project.root, counts)
    say("Lightning by workers: " + ", ".join(f"{n}: {speed:,.1f}" for n, speed in speeds.items()))
    return max(speeds, key=speeds.__getitem__)


def spread(values: Sequence[float], form: str) -> str:
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def race(project: Project, task: str, options: argparse.Namespace) -> dict[str, list[Outcome]]:
    """Time stagework and its two peers."""
    steps = options.steps or (STEPS if choose_device().type == "cpu" else GPU_STEPS)[task]
    workers = _best_workers(project, steps)
    limit_steps(project, steps)
    entrants = {
        "stagework": (contenders.stagework,),
        "Lightning": (contenders.lightning, workers),
        "tuned Lightning": (contenders.lightning, workers, True),
    }
    outcomes = {name: [] for name in entrants}
    for repeat in range(options.repeats):
        project.set({"seed": repeat})
        for name in list(entrants)[:: -1 if repeat % 2 else 1]:  # so that drift favours nobody
            outcomes[name].append(apart(contenders.run, project.root, *entrants[name]))
    return outcomes


def ratios_of(outcomes: dict[str, list[Outcome]]) -> dict[str, float]:
    speeds = {name: median(run.examples_per_second for run in outcomes[name]) for name in outcomes}
    ours = speeds.pop("stagework")
    return {f"times {name}": ours / speed for name, speed in speeds.items()}


def _compare(project: Project, task: str, options: argparse.Namespace) -> dict:
    outcomes, turns, rates = race(project, task, options), [], []
    for _ in range(options.repeats):
        rates.append(apart(arithmetic.matrix_rate, options.precision))
        turns.append(apart(contenders.in_turns, project.root))
    speeds = {name: [run.examples_per_second for run in runs] for name, runs in outcomes.items()}
    speeds |= dict(zip(_IN_TURNS, zip(*turns, strict=True), strict=True))
    quality = {
        name: spread([run.quality for run in runs], ".3f") for name, runs in outcomes.items()
    }
    operations, rate = apart(arithmetic.useful_operations, project.root), median(rates)
    say(f"Matrix products: {spread([rate / 1e9 for rate in rates], ',.0f')} GFLOP/s")
    say_table(
        ["contender", "examples a second", "validation"],
        [
            *([name, spread(runs, ",.1f"), quality.get(name, "")] for name, runs in speeds.items()),
            [f"arithmetic alone, {operations / 1e6:,.1f} MFLOP", f"{rate / operations:,.1f}", ""],
        ],
    )
    ours, ratios = median(speeds["stagework"]), ratios_of(outcomes)
    layers = median(tight / stock for _, tight, stock in turns)
    return {
        **ratios,
        "by the layers": layers,
        "by the engine": ratios["times Lightning"] / layers,
        "overhead %": 100 * median(tight / engine - 1 for engine, tight, _ in turns),
        "waiting %": 100 * median(run.waiting for run in outcomes["stagework"]),
        "% of matrix rate": 100 * ours * operations / rate,
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(STEPS)}")
    parser.add_argument("--data", help="a path or a named set, instead of generated data")
    parser.add_argument("--vectors", help="for text: a path or a name")
    parser.add_argument("--scale", type=float, default=1, help="of the generated data")
    parser.add_argument("--steps", type=int, help="in each run")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    options = parser.parse_args(arguments)
    if not set(options.tasks) <= set(STEPS) or (options.data and len(options.tasks) != 1):
        parser.error(f"the tasks are {', '.join(STEPS)}, and --data goes with exactly one")
    if options.repeats < 1 or (options.steps or 99) <= contenders.WARM_UP:
        parser.error(f"it takes at least one repeat, and more than {contenders.WARM_UP} steps")

    say(
        f"{choose_device()}, {torch.get_num_threads()} threads, torch {torch.__version__}, "
        f"{options.precision}. "
        f"Figures are the median (lowest to highest) of {options.repeats} runs."
    )
    ratios = {}
    for task in options.tasks or STEPS:
        say(f"\n{task}")
        with tempfile.TemporaryDirectory() as folder:
            ratios[task] = _compare(prepare(Path(folder), task, options), task, options)
    say("")
    say_table(
        ["task", *ratios[task]],
        [[task, *(f"{value:.2f}" for value in row.values())] for task, row in ratios.items()],
    )
    for peer in ("times Lightning", "times tuned Lightning"):
        say(f"Geometric mean: {geometric_mean(row[peer] for row in ratios.values()):.2f} {peer}")


if __name__ == "__main__":
    with explained():
        main()
