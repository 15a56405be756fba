"""Generated texts, pairs, images and scans, each with several labels and with a number."""

import nibabel
import numpy as np
import pandas as pd
from PIL import Image

from tests.encoders import FILLERS, SUBJECTS
from tests.projects import SMALL

TAGS = ["cold", "lovely", "odd"]
INPUTS = {"texts": "text", "pairs": "text", "images": "images", "scans": "volumes"}


def write_set(folder, inputs, count=160):
    """Each tag shows as a word, or as a bright corner. The number is a weighted sum of the tags."""
    rng = np.random.default_rng(0)
    folder.mkdir(parents=True)
    marks, rows = rng.random((count, 3)) < [0.5, 0.35, 0.25], []
    for number, own in enumerate(marks):
        names = [tag for tag, mark in zip(TAGS, own, strict=True) if mark]
        row = {"tags": "; ".join(names), "score": 1000 + own @ [40, 20, -30] + rng.normal(0, 2)}
        if INPUTS[inputs] == "text":
            start = f"the {rng.choice(SUBJECTS)} was {' '.join(rng.choice(FILLERS, 3))}"
            end = " ".join([*names, "."])
            row |= (
                {"text": start, "text_pair": end}
                if inputs == "pairs"
                else {"text": f"{start} {end}"}
            )
        elif inputs == "images":
            pixels = rng.integers(0, 40, (16, 16, 3)) + 180 * own
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
            row["path"] = f"{number}.png"
        else:
            voxels = rng.normal(-900, 20, (8, 8, 8)).astype(np.float32)
            for place, level in enumerate(own * [500, 900, 1300]):
                voxels[3 * place : 3 * place + 2, 2:6, 2:6] += level
            nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), folder / f"{number}.nii")
            row["path"] = f"{number}.nii"
        rows.append(row)
    pd.DataFrame(rows).to_csv(folder / "table.csv", index=False)


def use_labels(project, inputs, kind, **settings):
    task = INPUTS[inputs]
    write_set(project.root / "data/raw/mine", inputs)
    own = {"tasks.text.normalise.vectors": "none"} if task == "text" else {}
    return project.set(
        {
            **SMALL[task],
            "task": task,
            "encoder": "none",
            "data": "data/raw/mine",
            f"tasks.{task}.ingest.label": "tags" if kind == "multilabel" else "score",
            f"tasks.{task}.ingest.label_kind": kind,
            "split.valid": 0.2,
            "split.test": 0.2,
            "batch_size": 16,
            **own,
            **settings,
        }
    )
