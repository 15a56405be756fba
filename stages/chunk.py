"""Write model-ready rows to HDF5, a file for each split."""

from typing import Any

import numpy as np

from stagework.core import paths, registry
from stagework.core.inputs import StageInputs
from stagework.core.log import say
from stagework.core.settings import Settings
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter, read_table
from stagework.store.normaliser import Normaliser
from stagework.task import Encoder


def run(settings: Settings[Any], inputs: StageInputs) -> None:
    encoder: Encoder[Any] = registry.task_part(settings.task, "Encoder")(settings.sections)
    encode = encoder.encoding(Normaliser.load(paths.NORMALISER))
    examples, assignment = read_table(paths.EXAMPLES), read_table(paths.ASSIGNMENT)
    for code, name in enumerate(assignment.meta["names"]):
        with TableWriter(paths.CHUNKS / f"{name}.h5", {"task": settings.task}) as writer:
            for rows, block in examples.blocks(np.flatnonzero(assignment["split"] == code)):
                columns = encode(block)
                writer.append(
                    Table({**columns, "example": rows[columns.get("example", slice(None))]})
                )
        say("; ".join([f"{name}: {writer.rows:,} rows", *encoder.notes()]))
