"""Small sources of every kind, and what `ingest` and `split` make of them."""

import gzip
import io
import shutil
import zipfile
from collections import Counter

import nibabel
import numpy as np
import pandas as pd
from PIL import Image

from stagework.core import paths
from stagework.core.files import read_csv
from stagework.core.notes import read_notes
from stagework.store.hdf5 import read_table


def picture(seed, kind="PNG", pixels=None, **options):
    if pixels is None:
        pixels = np.random.default_rng(seed).integers(0, 256, (8, 8), np.uint8)
    Image.fromarray(pixels).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def pictures(*folders, count=6):
    names = [f"{folder}/{n}.png".lstrip("/") for folder in folders for n in range(count)]
    return {name: picture(seed) for seed, name in enumerate(names)}


def nifti(seed=0, voxels=None, affine=None, unit="mm"):
    if voxels is None:
        voxels = np.random.default_rng(seed).random((6, 6, 6), np.float32)
    image = nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine)
    image.header.set_xyzt_units(unit)
    return gzip.compress(image.to_bytes())


def npz(**arrays):
    np.savez(content := io.BytesIO(), **arrays)
    return content.getvalue()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, own in files.items() if isinstance(files, dict) else files:
            archive.writestr(name, own)
    return content.getvalue()


def table(count=20, start=0, header="text,label", row="text {n},{label}"):
    rows = (row.format(n=n, label="ab"[n % 2]) for n in range(start, start + count))
    return "\n".join([header, *rows]) + "\n"


class Ingested:
    def __init__(self, project, task, files, **settings):
        shutil.rmtree(project.root / "data/raw/mine", ignore_errors=True)
        for name, content in files.items():
            project.write(f"data/raw/mine/{name}", content)
        self.project = project.set(
            {"task": task, "data": "data/raw/mine", f"tasks.{task}.ingest": settings}
        )
        project.clear_outputs("split")
        project.run("ingest")
        self.examples = read_table(paths.EXAMPLES)
        self.ids = list(self.examples["id"])
        self.entries = list(read_csv(paths.SKIPPED))[1:]
        self.skipped = {f"{file}:{line}".rstrip(":"): why for file, line, why in self.entries}

    @property
    def labels(self):
        return Counter(self.examples["label"])

    @property
    def inferred(self):
        return "\n".join(read_notes("inferred"))

    @property
    def warnings(self):
        return "\n".join(read_notes("warning"))

    def assignment(self):
        """The table in `assignment.csv`, by the examples' ids."""
        path = self.project.run("split").root / paths.LISTED_ASSIGNMENT
        return pd.read_csv(path, dtype=str, keep_default_na=False, index_col="id")

    def splits(self):
        """By the names of the splits, their examples' ids."""
        self.project.run("split")
        assignment, found = read_table(paths.ASSIGNMENT), {}
        for name, code in zip(self.ids, assignment["split"], strict=True):
            found.setdefault(assignment.meta["names"][code], []).append(name)
        return found
