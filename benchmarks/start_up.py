"""The CPU time of small runs, where start-up is nearly all of it, beside an earlier commit's.

python -m benchmarks.start_up [COMMIT] [--repeats N]

The project has 600 short texts, and a small model without an encoder.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.speed import spread
from stagework.core.log import say_table
from tests.encoders import reviews
from tests.projects import REPOSITORY, Project

_STAGEWORK = "python -m stagework.cli"
_INIT = "init mine --task text --data texts.csv --encoder none"
_OFFLINE = "-S tasks.text.normalise.vectors=none"
_MODELS = {"a named model": "-S model=bag", "the default": ""}


def _cpu_seconds(project: Project, command: str, code: Path, fails: bool = False) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    project.shell(command, fails, PYTHONPATH=str(code))
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def _timed(code: Path) -> Iterator[tuple[str, float]]:
    for name, option in _MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            outside, project = Project(Path(folder)), Project(Path(folder, "mine"))
            outside.write("texts.csv", reviews(600, repeats=3))
            outside.shell(f"{_STAGEWORK} {_INIT} {_OFFLINE} {option}", PYTHONPATH=str(code))
            yield f"the first dvc repro, {name}", _cpu_seconds(project, "dvc repro", code)
            project.commit()
            experiment = "dvc exp run -S lr=0.004"
            yield f"dvc exp run -S lr=..., {name}", _cpu_seconds(project, experiment, code)
            if option:
                project.set({"lr": -1})
                yield "an error in params.yaml", _cpu_seconds(project, "dvc repro", code, True)
                yield "stagework --help", _cpu_seconds(project, f"{_STAGEWORK} --help", code)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="e13803b")
    parser.add_argument("--repeats", type=int, default=3)
    options, seconds = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", options.commit], cwd=REPOSITORY)
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        for code in (Path(folder), REPOSITORY):  # as pip does
            compiling = [sys.executable, "-m", "compileall", "-q", "stagework", "stages"]
            subprocess.run(compiling, cwd=code, check=True)
        for _ in range(options.repeats):
            for code in (Path(folder), REPOSITORY):
                for work, value in _timed(code):
                    seconds[work][code].append(value)
    rows = []
    for work, by_code in seconds.items():
        then, now = by_code.values()
        ratio = f"{median(now) / median(then):.2f}"
        rows.append([work, spread(then, ".2f"), spread(now, ".2f"), ratio])
    say_table(["CPU seconds", options.commit, "now", "ratio"], rows)


if __name__ == "__main__":
    main()
