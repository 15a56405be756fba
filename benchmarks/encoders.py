"""Time fine-tuning and embedding beside Hugging Face's Trainer and sentence-transformers.

python -m benchmarks.encoders --data FOLDER [PART ...]

FOLDER holds banking77/, with train.csv and test.csv, and trashnet/, with photos in a folder for
each class or an archive of those.
"""

import argparse
import contextlib
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks import encoder_peers as peers
from benchmarks.speed import apart, spread
from stagework.config.encoder import ENCODERS
from stagework.core import paths
from stagework.core.errors import explained
from stagework.core.log import say, say_table
from stagework.devices.precision import has_bf16
from stagework.devices.setup import choose_device
from stagework.pretrained import embed as embedding
from stagework.sources.files import open_source
from stagework.store.hdf5 import read_table
from tests.projects import PREPARATION, REPOSITORY, Project, environment

WARM_UP, STEPS = 4, 100  # Trainer's order of lengths repeats after 50 steps
PHOTOS, GOAL = 256, 0.93
Entrants = dict[str, tuple]  # a function and its arguments. The first is stagework


def _quietly(function: Callable, *arguments: object) -> object:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return function(*arguments)


def _race(entrants: Entrants, repeats: int) -> dict[str, list]:
    results = {name: [] for name in entrants}
    for repeat in range(repeats):
        for name in list(entrants)[:: -1 if repeat % 2 else 1]:  # so that drift favours nobody
            results[name].append(apart(_quietly, *entrants[name]))
    return results


def _show(unit: str, speeds: dict[str, list[float]]) -> None:
    ours = median(speeds["stagework"])
    rows = [
        [name, spread(rates, ",.1f"), f"{ours / median(rates):.2f}"]
        for name, rates in speeds.items()
    ]
    say_table(["contender", unit, "stagework's speed over it"], rows)


def _project(root: Path, task: str, data: Path) -> Project:
    project = Project.create(root / "project")
    shutil.copy(REPOSITORY / "params.yaml", project.root)
    shutil.copytree(data, project.root / "data/raw/set", copy_function=shutil.copyfile)
    encoder = peers.TEXT_ENCODER if task == "text" else peers.IMAGE_ENCODER
    project.set({"task": task, "data": "data/raw/set", "encoder": encoder})
    return project.set({"tasks.images.normalise.middle_layer": False})  # the peer pools the last


def _texts_a_second(function: Callable, *arguments: object) -> float:
    """One clock for all, from the optimiser's steps."""
    times = []

    def tick(optimiser: torch.optim.Optimizer, *_: object) -> None:
        if isinstance(optimiser, torch.optim.AdamW):
            if torch.accelerator.is_available():
                torch.accelerator.synchronize()
            times.append(time.perf_counter())

    with register_optimizer_step_post_hook(tick):
        function(*arguments)
    assert len(times) == WARM_UP + STEPS, "the contender did not take every step"
    return STEPS * peers.BATCH_SIZE / (times[-1] - times[WARM_UP - 1])


def fine_tuning(root: Path, data: Path, repeats: int) -> None:
    """Where stagework chooses bf16, it also runs in fp32, and the tuned Trainer in bf16."""
    project, steps = _project(root, "text", data / "banking77"), WARM_UP + STEPS
    project.set({"model": "finetune", "batch_size": peers.BATCH_SIZE, "train.max_steps": steps})
    apart(_quietly, project.run, *PREPARATION)
    peer = (_texts_a_second, peers.fine_tune, data / "banking77", steps)
    entrants = {
        "stagework": (_texts_a_second, _train, project, "auto"),
        "Trainer, as in its tutorial": (*peer, False, False),
        "Trainer, tuned": (*peer, True, False),
    }
    if has_bf16(choose_device()):
        entrants["stagework in fp32"] = (_texts_a_second, _train, project, "fp32")
        entrants["Trainer, tuned, in bf16"] = (*peer, True, True)
    _show("texts a second", _race(entrants, repeats))


def _train(project: Project, precision: str) -> None:
    project.set({"train.precision": precision}).run("train")


def _embed(project: Project) -> tuple[float, np.ndarray]:
    """From the files to the stored embeddings, without the time that the encoder takes to load."""
    prepare, loading = embedding.prepare_encoder, []

    def timed(*arguments: object) -> object:
        started, encoder = time.perf_counter(), prepare(*arguments)
        loading.append(time.perf_counter() - started)
        return encoder

    embedding.prepare_encoder = timed
    project.run("ingest", "pin")  # so that importing is not timed either
    shutil.rmtree(project.root / ".stagework/embed", ignore_errors=True)  # an earlier repeat's
    started = time.perf_counter()
    project.run("ingest", "embed")
    seconds = time.perf_counter() - started - sum(loading)
    return seconds, np.array(read_table(project.root / paths.EMBEDDINGS)["embedding"])


def _race_to_embed(unit: str, entrants: Entrants, repeats: int) -> None:
    results = _race(entrants, repeats)
    _show(
        unit,
        {name: [len(vectors) / seconds for seconds, vectors in results[name]] for name in results},
    )
    ours, theirs = (torch.tensor(runs[0][1]).double() for runs in list(results.values())[:2])
    nearest = torch.cat([torch.cdist(part, theirs).amin(1) for part in ours.split(1024)])
    say(f"Largest relative gap to the peer's embeddings: {(nearest / ours.norm(dim=1)).max():.0e}")


def texts(root: Path, data: Path, repeats: int) -> None:
    entrants = {"stagework": (_embed, _project(root, "text", data / "banking77"))}
    for size in (32, 128):
        entrants[f"encode, batches of {size}"] = (peers.encode_texts, data / "banking77", size)
    _race_to_embed("texts a second", entrants, repeats)


def photos(root: Path, data: Path, repeats: int) -> None:
    source = open_source(next((data / "trashnet").glob("*.tar.gz"), data / "trashnet"))
    files = [file for file in source.files if file.ending == ".jpg"]
    for file in files[:: len(files) // PHOTOS][:PHOTOS]:
        (folder := root / "photos" / file.path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file.path, folder / file.path.name)
    entrants = {"stagework": (_embed, _project(root, "images", root / "photos"))}
    for size, workers in ((8, 0), (8, 1), (32, 1)):
        loading = (peers.encode_photos, root / "photos", choose_device(), size, workers)
        entrants[f"DataLoader, batches of {size}, {workers} workers"] = loading
    _race_to_embed("photos a second", entrants, repeats)


def _init_and_repro(root: Path, folder: Path, effort: str) -> tuple[float, float]:
    project = Project(root / effort)
    init = ["stagework", "init", project.root, "--task", "text", "--data", folder]
    for command, place in (
        ([*init, "-S", f"effort={effort}"], root),
        (["dvc", "repro"], project.root),
    ):
        subprocess.run(command, cwd=place, env=environment(), check=True, capture_output=True)
    return project.metrics()["accuracy"], 0


def _in_new_python(call: str) -> tuple[float, float]:
    """Its imports count, as stagework's do."""
    code = f"from pathlib import *; from benchmarks.encoder_peers import *; print(*{call})"
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True).stdout
    accuracy, looking = map(float, printed.splitlines()[-1].split())
    return accuracy, looking


def _until_the_goal(name: str, attempts: dict[str, Callable]) -> Iterator[list[str]]:
    for recipe, attempt in attempts.items():
        started = time.perf_counter()
        accuracy, looking = attempt()
        row = [name, recipe, f"{accuracy:.4f}", f"{time.perf_counter() - started - looking:.0f}"]
        say("  ".join(row))
        yield row
        if accuracy >= GOAL:
            return


def files(root: Path, data: Path, repeats: int) -> None:
    """Each route runs once, with ever more effort. Only its last attempt counts."""
    folder = data / "banking77"
    ours = folder, ENCODERS["text"].usual, "query: "
    routes = {
        "stagework": {
            effort: partial(_init_and_repro, root, folder, effort)
            for effort in ("quick", "standard")
        },
        "encode and regress": {
            "MiniLM": partial(_in_new_python, f"encode_and_regress({folder!r})")
        },
        "the same on our encoder": {"": partial(_in_new_python, f"encode_and_regress{ours}")},
    }
    _show_routes(routes)


def trainer_from_files(root: Path, data: Path, repeats: int) -> None:
    folder, bf16 = data / "banking77", has_bf16(choose_device())
    attempts = {
        f"{n} epochs": partial(_in_new_python, f"trainer_until{folder, GOAL, n, bf16}")
        for n in (2, 3, 4, 8)
    }
    _show_routes({"Trainer, tuned": attempts})


def _show_routes(routes: dict[str, dict[str, Callable]]) -> None:
    rows = [row for name, attempts in routes.items() for row in _until_the_goal(name, attempts)]
    say_table(["route", "recipe", "test accuracy", "seconds from the files"], rows)


PARTS = {
    "fine-tuning": fine_tuning,
    "texts": texts,
    "photos": photos,
    "files": files,
    "trainer": trainer_from_files,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not set(options.parts) <= set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    if missing := [
        name for name in ("banking77", "trashnet") if not (options.data / name).is_dir()
    ]:
        parser.error(f"{options.data} lacks the folder {missing[0]}")
    os.environ["TQDM_DISABLE"] = "1"
    say(f"{choose_device()}, {torch.get_num_threads()} threads, torch {torch.__version__}.")
    for name in options.parts or PARTS:
        say(f"\n{name}")
        with tempfile.TemporaryDirectory() as root:
            PARTS[name](Path(root), options.data.resolve(), options.repeats)


if __name__ == "__main__":
    with explained():
        main()
