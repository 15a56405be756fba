"""Fit the input embedding on the training split."""

from typing import Any

import numpy as np

from stagework.core import paths, registry
from stagework.core.inputs import StageInputs
from stagework.core.settings import Settings
from stagework.splitting import TRAIN
from stagework.store.hdf5 import read_table
from stagework.task import Encoder


def run(settings: Settings[Any], inputs: StageInputs) -> None:
    encoder: Encoder[Any] = registry.task_part(settings.task, "Encoder")(settings.sections)
    splits = read_table(paths.ASSIGNMENT)["split"]
    train, held_out = np.flatnonzero(splits == TRAIN), np.flatnonzero(splits > TRAIN)
    encoder.fit(read_table(paths.EXAMPLES), train, held_out).save(paths.NORMALISER)
