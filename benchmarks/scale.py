"""Measure the stages' time and memory on large generated data. It needs Linux and 15 GB of disk.

python -m benchmarks.scale [vectors] [pairs] [tenfold] [table] [encoder] [budget] [idle] [ct]
    [people]
"""

import argparse
import contextlib
import json
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import median

import numpy as np
import psutil

from benchmarks import generated
from stagework.core.log import say, say_table
from tests.projects import PREPARATION, STAGES, Project

_GLOVE_WORDS, _SNLI_PAIRS = 2_196_017, 550_000
_STEPS_AT_USUAL_SIZE = {"text": 16, "orchestration": 32, "melody": 5, "images": 10, "volumes": 2}
_BUDGET = 2**30


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # the most that the command's processes had resident, mapped files included
    log: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"

    @property
    def seconds_in_steps(self) -> float:
        found = re.findall(r"([\d.]+) s (?:computing|waiting)", self.log)
        assert found, "the log does not time the steps"
        return sum(map(float, found))


def _peak_bytes(process: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error, OSError, IndexError):
        for member in [process, *process.children(recursive=True)]:
            status = Path(f"/proc/{member.pid}/status").read_text()
            total += 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
    return total


def measure(project: Project, command: str, **variables: str) -> Cost:
    started, peaks = time.perf_counter(), [0]
    process = project.start(f"exec {command}", STAGEWORK_VERBOSE="1", **variables)
    watched = psutil.Process(process.pid)

    def watch() -> None:
        while process.returncode is None:
            peaks.append(_peak_bytes(watched))
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    log = process.communicate()[0]
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{log}")
    return Cost(time.perf_counter() - started, max(peaks) / 1e6, log)


def stage(project: Project, name: str, **variables: str) -> Cost:
    project.clear_outputs(name)
    return measure(project, f"python3 -m stages {name}", **variables)


@contextlib.contextmanager
def scratch() -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as folder:
        project = Project.create(Path(folder)).with_code()
        project.shell("python3 -m compileall -q stagework stages")
        yield project


def _write_snli(project: Project, pairs: int) -> None:
    project.set(generated.write_set(project.root, "text"))
    generated.write_pairs(project.root / "data/raw/generated/train.jsonl", pairs, 0)


def vectors() -> None:
    """`normalise` on a file of GloVe 840B's shape, against gensim on its first lines."""
    from gensim.models import KeyedVectors

    with scratch() as project:
        _write_snli(project, 20_000)
        # The sample alone would use only some of the words.
        with (project.root / "data/raw/generated/train.jsonl").open("a") as file:
            for number in range(0, generated.CORPUS_WORDS, 2):
                texts = {f"sentence{n + 1}": generated.word(number + n) for n in range(2)}
                file.write(json.dumps({**texts, "gold_label": "neutral"}) + "\n")
        part, lines = project.root / "part.txt", 50_000
        generated.write_vectors(part, lines)
        part.write_bytes(b"%d 300\n" % lines + part.read_bytes())  # or gensim would read it twice
        started = time.perf_counter()
        KeyedVectors.load_word2vec_format(part)
        theirs = (time.perf_counter() - started) / lines
        generated.write_vectors(path := project.root / "data/raw/vectors.txt", _GLOVE_WORDS)
        os.sync()
        project.run("ingest", "split", "pin", "embed")
        say(f"gensim, on {lines:,} lines in the system's cache: {theirs * 1e6:.0f} µs a line")
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        for place in ("on disk", "in the cache"):
            cost = stage(project, "normalise")
            ours = cost.seconds / _GLOVE_WORDS
            say(f"normalise, on {path.stat().st_size / 1e9:.1f} GB {place}: {cost}")
            say(f"  {ours * 1e6:.1f} µs a line, {theirs / ours:.0f} times gensim's speed")


def pairs() -> None:
    """`dvc repro chunk` on SNLI's size, against an epoch on a tenth of it."""
    with scratch() as project:
        _write_snli(project.under_dvc(), _SNLI_PAIRS)
        os.sync()
        say(f"dvc repro chunk on {_SNLI_PAIRS:,} pairs: {measure(project, 'dvc repro chunk')}")
        say("Without DVC: " + "; ".join(f"{name} {stage(project, name)}" for name in PREPARATION))
    with scratch() as project:
        _write_snli(project, _SNLI_PAIRS // 10)
        epoch = [stage(project.set({"epochs": 1}), name) for name in (*PREPARATION, "train")][-1]
        say(f"The steps of one epoch on a tenth: {epoch.seconds_in_steps:.1f} s")


def tenfold() -> None:
    """Every stage at the usual size and at ten times it. `train` takes ten times the steps."""
    stages = [name for name in STAGES if name not in ("pin", "embed", "blend")]  # idle here
    for task, steps in _STEPS_AT_USUAL_SIZE.items():
        costs = []
        for scale in (1, 10):
            with scratch() as project:
                project.set(generated.write_set(project.root, task, scale) | {"encoder": "none"})
                limits = ("train.max_steps", "train.validate_every_steps")
                project.set(dict.fromkeys(limits, steps * scale))
                every = {name: stage(project, name) for name in STAGES}
                costs.append([every[name] for name in stages])
        _show_growth(task, stages, costs)


def table() -> None:
    """Every stage with its defaults, on 100,000 and on a million rows of 50 columns."""
    stages, costs = list(STAGES), []
    for rows in (100_000, 1_000_000):
        with scratch() as project:
            generated.write_table(project.root / "data/raw/rows.csv", rows)
            project.set({"task": "table", "data": "data/raw/rows.csv"})
            costs.append([stage(project, name) for name in stages])
            say(f"{rows:,} rows: auc {project.metrics()['auc']}, {project.card()['shares']}")
            seconds, megabytes, _ = zip(*map(astuple, costs[-1]), strict=True)
            costs[-1].append(Cost(sum(seconds), max(megabytes), ""))
    _show_growth("table", [*stages, "all"], costs)


def _show_growth(title: str, names: list[str], costs: list[list[Cost]]) -> None:
    rows = zip(names, *costs, strict=True)
    say_table(
        [title, "usual", "ten times", "time grows by"],
        [[name, one, ten, f"{ten.seconds / one.seconds:.1f}"] for name, one, ten in rows],
    )


def encoder() -> None:
    """The same for fine-tuning the default encoder of text, and for `score` with that model."""
    stages, costs = list(STAGES), []
    for scale in (1, 10):
        with scratch() as project:
            (folder := project.root / "data/raw/pairs").mkdir()
            for seed, (name, pairs) in enumerate({"train": 1500, "dev": 150, "test": 300}.items()):
                generated.write_pairs(folder / f"{name}.jsonl", pairs * scale, seed)
            generated.write_pairs(project.root / "new.jsonl", 1000 * scale, 3)
            project.set({"task": "text", "data": "data/raw/pairs", "model": "finetune"})
            project.set(
                {
                    "encoder": "sentence-transformers/all-MiniLM-L6-v2",
                    "tasks.text.chunk.pairs": "joint",
                }
            )
            limits = ("train.max_steps", "train.validate_every_steps")
            project.set(dict.fromkeys(limits, 10 * scale))
            score = "python3 -m stagework.cli score models/current/best new.jsonl"
            costs.append([*(stage(project, name) for name in stages), measure(project, score)])
    _show_growth("finetune", [*stages, "score"], costs)


@contextlib.contextmanager
def _evicted(path: Path) -> Iterator[None]:
    """Keep the file out of the system's cache, as on a machine too small to hold it."""
    done = threading.Event()

    def evict() -> None:
        with path.open("rb") as file:
            while not done.wait(0.5):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    os.sync()
    (thread := threading.Thread(target=evict)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def budget() -> None:
    """Training on chunks four times STAGEWORK_DATA_MEMORY, against holding them whole."""
    with scratch() as project:
        shape, steps = (32, 32, 3), 120
        counts = {"train": -(-4 * _BUDGET // (32 * 32 * 3)), "val": 500, "test": 500}
        (folder := project.root / "data/raw/large").mkdir()
        generated.write_images(folder, counts, shape)
        project.set({"task": "images", "data": "data/raw/large", "encoder": "none"})
        project.set({"train.max_steps": steps})
        say("; ".join(f"{name} {stage(project, name)}" for name in PREPARATION))
        chunks = project.root / "data/chunks/train.h5"
        say(f"{counts['train']:,} images in {chunks.stat().st_size / 2**30:.2f} GiB of chunks")
        os.sync()
        ways = {
            "held whole": ("64G", contextlib.nullcontext),
            "in 1 GiB": ("1G", contextlib.nullcontext),
            "in 1 GiB, every row from disk": ("1G", lambda: _evicted(chunks)),
        }
        costs, models = {name: [] for name in ways}, set()
        for _ in range(3):
            for name, (memory, cache) in ways.items():
                with cache():
                    costs[name].append(stage(project, "train", STAGEWORK_DATA_MEMORY=memory))
                models.add((project.root / "models/trained/last/weights.safetensors").read_bytes())
        seconds = {
            name: median(run.seconds_in_steps for run in runs) for name, runs in costs.items()
        }
        say_table(
            ["chunks", "speed", "the whole process"],
            [
                [
                    name,
                    f"{seconds['held whole'] / seconds[name]:.0%}",
                    f"{max(run.megabytes for run in runs):,.0f} MB",
                ]
                for name, runs in costs.items()
            ],
        )
        say(f"The {3 * len(ways)} runs gave {len(models)} distinct model(s).")


def ct() -> None:
    """Scans of 512 x 512 x 200 voxels, from their files to a prediction."""
    with scratch() as project:
        generated.write_cts(project.root / "data/raw/ct", 4, (512, 512, 200))
        project.set({"task": "volumes", "data": "data/raw/ct", "train.max_steps": 1})
        project.set({"tasks.volumes.train.augment.reflect": []})
        for name in (*PREPARATION, "train", "blend"):
            say(f"{name}: {stage(project, name)}")
        predict = "python3 -m stagework.cli predict models/current/best data/raw/ct/0.nii.gz"
        say(f"predict: {measure(project, predict)}")


def people() -> None:
    """Verification's `evaluate` on 1,000 people with eight images each."""
    with scratch() as project:
        rng, identity = np.random.default_rng(0), np.arange(1250).repeat(8)
        faces = rng.normal(128, 30, (1250, 16, 16))[identity] + rng.normal(0, 40, (10_000, 16, 16))
        images = faces.clip(0, 255).astype(np.uint8)
        np.savez(project.root / "data/raw/faces.npz", images=images, labels=identity)
        project.set({"task": "images", "data": "data/raw/faces.npz", "train.max_steps": 50})
        project.set(
            {"tasks.images.ingest.goal": "verification", "split.test": 0.8, "encoder": "none"}
        )
        say("; ".join(f"{name} {stage(project, name)}" for name in STAGES))


def idle() -> None:
    """A `dvc repro` with nothing to do, against one on a pipeline of one stage."""
    with scratch() as project, tempfile.TemporaryDirectory() as folder:
        project.set({"data": "toy", "epochs": 1}).under_dvc().shell("dvc repro")
        trivial = Project(Path(folder))
        trivial.write("a", "a")
        trivial.shell("git init -q && dvc init -q && dvc stage add -n copy -d a -o b cp a b")
        trivial.write(".dvc/config", (project.root / ".dvc/config").read_bytes())
        trivial.shell("dvc repro")
        seconds = [[], []]
        for _ in range(11):
            for times, pipeline in zip(seconds, (project, trivial), strict=True):
                started = time.perf_counter()
                assert set(re.findall(r"Running stage '(\w+)'", pipeline.shell("dvc repro"))) <= {
                    "library"
                }
                times.append(time.perf_counter() - started)
        ours, theirs = map(median, seconds)
        say(f"{ours:.2f} s, and {theirs:.2f} s on the trivial one: {ours / theirs:.2f} times")


def main() -> None:
    every = (vectors, pairs, tenfold, table, encoder, budget, idle, ct, people)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    chosen = parser.parse_args().parts or parts
    if not set(chosen) <= set(parts):
        parser.error(f"the parts are {', '.join(parts)}")
    for name in chosen:
        say(f"\n{parts[name].__doc__}")
        parts[name]()


if __name__ == "__main__":
    main()
