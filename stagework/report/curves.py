"""Plot a run's learning curves."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from stagework.evaluation.loss import Loss
from stagework.evaluation.scoring import measures_of
from stagework.report.pictures import picture, short
from stagework.task import Learner

_DRAWN = ("step", "epoch", "train_loss", "valid_loss", "monitored")


def draw_curves(path: Path, table: Path, learner: Learner[Any], best_step: int) -> None:
    with table.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    curves = {name: np.array([float(row.get(name) or "nan") for row in rows]) for name in _DRAWN}
    if not curves["step"].any():  # such as a probe, which is fitted without steps
        return
    monitor = learner.settings.train.monitor or learner.monitor or next(iter(measures_of(learner)))
    with picture(path, 10, 3) as figure:
        losses, monitored = figure.subplots(1, 2)
        for column, split in (("train_loss", "training"), ("valid_loss", "validation")):
            losses.plot(curves["epoch"], curves[column], marker=".", label=split)
        losses.set(xlabel="epoch", ylabel="loss", title=f"Loss: {short(_formula(learner), 60)}")
        losses.legend()
        monitored.plot(curves["epoch"], curves["monitored"], marker=".", color="C1")
        best = (curves[name][curves["step"] == best_step] for name in ("epoch", "monitored"))
        monitored.plot(*best, "ko", mfc="none", label="the model kept")
        name = short(monitor, 40)
        monitored.set(xlabel="epoch", ylabel=name, title=f"Validation {name}")
        monitored.legend()


def _formula(learner: Learner[Any]) -> str:
    """Write the loss as a formula, such as `xent - dice`, which shows why it can be negative."""
    terms = (
        f"{'-' if factor < 0 else '+'} {f'{abs(factor):g} × ' * (abs(factor) != 1)}{name}"
        for name, factor in Loss(learner).factors.items()
    )
    return " ".join(terms).removeprefix("+ ")
