"""Write model-ready rows to HDF5, a file for each split."""

import numpy as np

from stagework.config import registry
from stagework.config.data import parse_data_settings
from stagework.core import paths
from stagework.core.log import detail, say
from stagework.inputs.drift import drift_warnings
from stagework.inputs.input import InputSet, input_kinds
from stagework.pretrained.embeddings import with_embeddings
from stagework.project.stage_inputs import StageInputs
from stagework.store.columns import Table
from stagework.store.hdf5 import TableWriter, read_table
from stagework.store.normaliser import Normaliser
from stagework.store.splits import CALIBRATION
from stagework.targets.labels import labels_type


def run(inputs: StageInputs) -> None:
    settings = parse_data_settings(inputs.params)
    preprocessor = registry.task_part(settings.task, "Preprocessor")(settings.sections)
    normaliser = Normaliser.load(paths.NORMALISER)
    transform = preprocessor.make_transform(normaliser)
    examples = with_embeddings(read_table(paths.EXAMPLES))
    assignment = read_table(paths.ASSIGNMENT)
    splits = {
        name: assignment["split"] == code for code, name in enumerate(assignment.meta["names"])
    }
    if CALIBRATION in assignment and assignment[CALIBRATION].any():
        splits[CALIBRATION] = assignment[CALIBRATION]
        splits["valid"] &= ~assignment[CALIBRATION]
    for name, marks in splits.items():
        meta: dict[str, object] = {"task": settings.task}
        # Here and not in `evaluate`, since no experiment on the model changes it.
        if name == "test" and input_kinds(settings.sections, facts := normaliser.facts):
            known = InputSet.load(settings.sections, normaliser, labels_type(facts).per_position)
            meta["moved"] = drift_warnings(
                known, facts, examples, np.flatnonzero(marks), "The test split"
            )
        with TableWriter(paths.CHUNKS / f"{name}.h5", meta) as writer:
            for rows, block in examples.blocks(np.flatnonzero(marks)):
                columns = dict(transform(block))
                columns["example"] = rows[columns.get("example", slice(None))]
                writer.append(Table(columns))
        notes = preprocessor.notes()
        log = say if notes else detail
        log("; ".join([f"{name}: {writer.rows:,} rows", *notes]))
