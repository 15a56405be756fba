"""How many photos the host can feed to an accelerator in `embed`, on one core and on more.

python -m benchmarks.feeding

The encoder is a stand-in that takes no time, so this needs no GPU. It runs on Linux.
"""

import contextlib
import io
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch

from benchmarks.speed import apart, spread
from stagework.core.log import say_table
from stagework.devices.setup import set_up_host
from stagework.inputs.image.embedder import ImageEmbedder
from stagework.inputs.image.input import pixel_columns
from stagework.pretrained.cache import Gathered
from stagework.pretrained.embed import embed_missing
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter, read_table

_PHOTOS, _SHAPE, _REPEATS = 3000, (342, 456, 3), 3


class StandIn:
    description = {  # DINOv2-small's
        "preprocessing": {"shape": [224, 224], "resize": 256, "resample": 3},
        "flops_per_unit": 11e9,
    }

    def __call__(self, batch: dict) -> tuple[torch.Tensor, None]:
        return torch.zeros(len(batch["images"]), 1536), None


def photos_a_second(path: Path, cores: list[int]) -> float:
    os.sched_setaffinity(0, cores)
    torch.set_num_threads(len(cores))
    set_up_host()
    examples = read_table(path)
    embedder = ImageEmbedder(StandIn(), Path(), torch.device("cpu"))
    embedder.is_accelerated = True
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file:
        known = Gathered(embedder.hashes(examples, np.arange(len(examples))), file)
        started = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            embed_missing("", embedder, examples, Path(folder), known)
        return known.count() / (time.perf_counter() - started)


def main() -> None:
    cores, rng = sorted(os.sched_getaffinity(0)), np.random.default_rng(0)
    speeds = {count: [] for count in (1, 2, 4, 8, 16) if count <= len(cores)}
    with tempfile.TemporaryDirectory() as folder:
        with TableWriter(path := Path(folder, "photos.h5")) as writer:
            for _ in range(_PHOTOS // 100):
                writer.append(Table(pixel_columns(rng.integers(0, 256, (100, *_SHAPE), np.uint8))))
        for _ in range(_REPEATS):
            for count, runs in speeds.items():
                runs.append(apart(photos_a_second, path, cores[:count]))
    rows = (
        [count, spread(runs, ",.0f"), f"{median(runs) / median(speeds[1]):.2f}"]
        for count, runs in speeds.items()
    )
    say_table(["cores", "photos a second", "times one core"], rows)


if __name__ == "__main__":
    main()
