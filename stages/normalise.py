"""Fit the normaliser (the vocabulary, the classes, means and so on) on the training split."""

import numpy as np

from stagework.config import registry
from stagework.config.data import parse_data_settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.pretrained.embeddings import with_embeddings
from stagework.project.stage_inputs import StageInputs
from stagework.splitting.trained_on import save_trained_on
from stagework.store.hdf5 import read_table
from stagework.store.splits import TRAIN


def run(inputs: StageInputs) -> None:
    settings = parse_data_settings(inputs.params)
    preprocessor = registry.task_part(settings.task, "Preprocessor")(settings.sections)
    assignment = read_table(paths.ASSIGNMENT)
    if problem := assignment.meta["problem"]:
        raise StageworkError(problem)
    splits = assignment["split"]
    train, held_out = np.flatnonzero(splits == TRAIN), np.flatnonzero(splits > TRAIN)
    examples = read_table(paths.EXAMPLES)
    preprocessor.fit(with_embeddings(examples), train, held_out).save(paths.NORMALISER)
    save_trained_on(paths.NORMALISER, examples, train)
