"""Small trained models whose answers have a known cause. Each is trained once in a session."""

import shutil

import numpy as np
import pandas as pd
from PIL import Image

from tests.projects import STAGES, Project

FILLER = [
    "the",
    "my",
    "your",
    "our",
    "this",
    "that",
    "order",
    "item",
    "shop",
    "week",
    "today",
    "again",
    "please",
    "about",
    "with",
    "from",
    "after",
    "before",
    "since",
    "still",
    "just",
    "really",
    "maybe",
    "thanks",
    "hello",
    "team",
    "help",
    "need",
    "want",
    "have",
]
CUES = {"-ve": "broken", "+ve": "lovely", "=ask": "question"}
_DEBT = {"tasks.table.ingest.columns": {"debt": "number"}}  # which is no giveaway
SIDE, PATCH = 36, 6


def tickets(count, seed=0, words=8):
    """One word of each text gives its label."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(list(CUES), count)
    texts = [" ".join(rng.permutation([*rng.choice(FILLER, words), CUES[n]])) for n in labels]
    ids = [f"{number:03}" for number in range(count)]
    return pd.DataFrame({"ticket_id": ids, "Body": texts, "label": labels})


def loans(count, seed=0):
    """Only `debt` gives the label and the cost."""
    rng = np.random.default_rng(seed)
    debt = rng.choice([-1, 1], count) * rng.uniform(10, 50, count) + 100
    columns = {"age": rng.integers(18, 80, count), "town": rng.choice(["Hove", "Oban"], count)}
    columns |= {"debt": debt.round(2), "rate": rng.random(count).round(3)}
    return pd.DataFrame(columns | {"label": np.where(debt > 100, "bad", "good")})


def patched(count, seed=0):
    """Return noisy photos, the colour of each one's patch, and its centre in shares of a side."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(90, 130, (count, SIDE, SIDE, 3), np.uint8)
    colours, corners = np.arange(count) % 3, rng.integers(0, SIDE - PATCH + 1, (count, 2))
    for image, colour, (top, left) in zip(pixels, colours, corners, strict=True):
        image[top : top + PATCH, left : left + PATCH] = 255 * np.eye(3)[colour]
    return pixels, np.array(["red", "green", "blue"])[colours], (corners + PATCH / 2) / SIDE


def _from_table(project, task, table, **settings):
    project.write("data/raw/rows.csv", table.to_csv(index=False))
    return {"task": task, "data": "data/raw/rows.csv", "epochs": 4, **settings}


def _text(project):
    return _from_table(project, "text", tickets(400), **{"tasks.text.normalise.vectors": "none"})


def _tags(project):
    table = tickets(400)
    table["label"] = [
        "|".join(["fault"] * ("broken" in text) + ["praise"] * ("lovely" in text) or ["other"])
        for text in table["Body"]
    ]
    settings = {"tasks.text.normalise.vectors": "none", "model": "linear"}
    return _from_table(
        project, "text", table, **settings, **{"tasks.text.ingest.label_kind": "multilabel"}
    )


def _cost(project):
    table = loans(500).assign(label=lambda rows: 3 * rows["debt"] + rows["rate"])
    return _from_table(project, "table", table, model="trees", **_DEBT)


def _photos(project):
    # Without plain photos, one colour would be learnt as the absence of the others.
    plain = np.random.default_rng(1).integers(90, 130, (80, SIDE, SIDE, 3), np.uint8)
    photos = [*zip(*patched(240)[:2], strict=True), *((pixels, "plain") for pixels in plain)]
    for number, (pixels, label) in enumerate(photos):
        (folder := project.root / "data/raw/photos" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    sizes = {"tasks.images.model.width": 8, "tasks.images.train.min_epoch_examples": 0}
    fixed = {"tasks.images.train.augment.reflect": [], "model": "resnet", "batch_size": 16}
    return {"task": "images", "data": "data/raw/photos", "epochs": 8, **sizes, **fixed}


_SETTINGS = {
    "text": _text,
    "tags": _tags,
    "table": lambda project: _from_table(project, "table", loans(500), **_DEBT),
    "cost": _cost,
    "photos": _photos,
}


def trained(name, folders, factory):
    """Return a copy of the model, away from its project."""
    if (key := f"model-{name}") not in folders:
        project = Project.create(factory.mktemp(name) / "project")
        project.set({"encoder": "none", **_SETTINGS[name](project)}).run(*STAGES[:-1])
        folders[key] = shutil.copytree(
            project.root / "models/current/best", project.root.parent / "model"
        )
    return str(folders[key])
