"""Measure how much each input matters, by shuffling it among the validation rows."""

from typing import Any

import numpy as np
from torch import nn

from stagework.core import paths
from stagework.core.files import write_csv
from stagework.devices.chunks import Chunks
from stagework.evaluation.scoring import score_rows
from stagework.store.columns import Table
from stagework.store.input_keys import by_input
from stagework.task import Learner

_ROWS_IN_ALL, _FEWEST_ROWS, _MOST_ROWS = 30_000, 200, 2000
_MOST_INPUTS = 150


def write_importance(learner: Learner[Any], model: nn.Module, valid: Chunks) -> None:
    """List each column with the rise in the loss when it is shuffled, the largest first."""
    entries = dict(list(by_input(learner.normaliser.facts).items())[:_MOST_INPUTS])
    rng, count = (
        np.random.default_rng(0),
        np.clip(_ROWS_IN_ALL // len(entries), _FEWEST_ROWS, _MOST_ROWS),
    )
    sample = valid.table.take(np.sort(rng.permutation(len(valid.table))[:count]))
    shuffled = sample.take(rng.permutation(len(sample)))

    def losses(key: str | None) -> np.ndarray:
        own = {name: shuffled[name] for name in sample.columns if name.startswith(f"{key}.")}
        chunks = Chunks(Table(sample.columns | own), valid.device)
        return np.asarray(score_rows(learner, model, chunks, measures={})["loss"], np.float64)

    plain = losses(None)
    rises = {key: (losses(key) - plain) / max(abs(plain.mean()), 1e-12) for key in entries}
    rows = (
        [
            entries[key]["column"],
            entries[key]["kind"],
            f"{100 * rise.mean():.1f}",
            f"{196 * rise.std() / len(rise) ** 0.5:.1f}",
        ]
        for key, rise in sorted(rises.items(), key=lambda item: -item[1].mean())
    )
    write_csv(paths.IMPORTANCE, ["column", "kind", "rise in loss, %", "±"], rows)
