"""Check this machine's GPU, and time it against Lightning. It needs no network.

python -m benchmarks.gpu_check [--output FILE] [--only PATTERN] [--repeats N]
STAGEWORK_DEVICE chooses the device. It exits with 1 if a check fails.
"""

import argparse
import os
import platform
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import torch

from benchmarks import speed
from benchmarks.device_checks import CASES, FAILED, check_case
from stagework.core.errors import StageworkError, explained
from stagework.core.files import write_atomically
from stagework.core.log import say
from stagework.core.markdown import markdown_table
from stagework.devices.setup import choose_device

_MOST_AT_ONCE = 5  # processes, each of which takes about half a gigabyte of the GPU's memory
_LAST_START = 480  # seconds, after which no more tasks are timed


def _machine(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return (
        f"{name}, {os.cpu_count()} cores, {platform.system()}, torch {torch.__version__}, "
        f"Python {platform.python_version()}."
    )


def _checked(name: str) -> dict[str, str]:
    verdicts = speed.apart(check_case, name)
    say(f"{name}: {'; '.join(filter(None, verdicts.values()))}")
    return verdicts


def _timed(root: Path, task: str, options: argparse.Namespace) -> list[str]:
    outcomes = speed.race(speed.Project(root), task, options)
    speeds = (median(run.examples_per_second for run in runs) for runs in outcomes.values())
    ratios = speed.ratios_of(outcomes).values()
    row = [task, *(f"{value:,.0f}" for value in speeds), *(f"{value:.2f}" for value in ratios)]
    say("  ".join(row))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-check.md"))
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the cases' names")
    parser.add_argument("--repeats", type=int, default=1, help="of each timed run; 0 times nothing")
    parser.add_argument("--steps", type=int, help="in each timed run")
    parser.add_argument("--scale", type=float, default=0.5, help="of the generated data")
    parser.set_defaults(data=None, vectors=None, precision="fp32")
    options, started, device = parser.parse_args(), time.monotonic(), choose_device()
    if device.type == "cpu" and os.environ.get("STAGEWORK_DEVICE") != "cpu":
        raise StageworkError("there is no GPU that torch can use.")
    if not (names := [name for name in CASES if re.search(options.only, name)]):
        parser.error(f"the cases are: {'; '.join(CASES)}")
    tasks = [task for task in speed.STEPS if re.search(options.only, task) and options.repeats]
    lines = ["# stagework's GPU check", "", _machine(device), ""]

    def write(*more: str) -> None:  # after each part, so that a crash loses little
        write_atomically(options.output, "\n".join([*lines, *more, ""]).encode())

    with tempfile.TemporaryDirectory() as folder:
        with ThreadPoolExecutor(min(_MOST_AT_ONCE, max((os.cpu_count() or 1) // 2, 1))) as pool:
            results = pool.map(_checked, names)
            prepared = pool.map(
                lambda task: speed.apart(speed.prepare, Path(folder, task), task, options), tasks
            )
            verdicts = dict(zip(names, results, strict=True))
            list(prepared)  # wait, and raise any error
        rows = [[name, *checks.values()] for name, checks in verdicts.items()]
        lines += [markdown_table(["Case", *verdicts[names[0]]], rows), ""]
        write()
        peers, timed = ["Lightning", "tuned Lightning"], []
        header = ["Task", "stagework, examples/s", *peers, *(f"Times {peer}" for peer in peers)]
        for task in tasks:
            is_late = time.monotonic() - started > _LAST_START * options.repeats
            late = [task, "out of time", *[""] * 4]
            timed.append(late if is_late else _timed(Path(folder, task), task, options))
            write(markdown_table(header, timed))
    failures = sum(cell.startswith(FAILED) for row in rows for cell in row)
    summary = f"{failures} checks failed. It took {time.monotonic() - started:.0f} s."
    write(*([markdown_table(header, timed), ""] if timed else []), summary)
    say(f"{summary} The findings are in {options.output}.")
    raise SystemExit(bool(failures))


if __name__ == "__main__":
    with explained():
        main()
