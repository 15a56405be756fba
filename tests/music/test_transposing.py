from dataclasses import replace

import numpy as np
import pytest
import torch

from stagework.core import paths
from stagework.devices.chunks import Chunks
from stagework.music.orchestration.learner import Learner
from stagework.music.orchestration.preprocessor import Preprocessor
from stagework.music.orchestration.transposing import Transposer
from stagework.music.scores.score import PITCH
from stagework.store.columns import Ragged, Table
from stagework.store.hdf5 import read_table
from tests.projects import same_weights

CPU = torch.device("cpu")


def batch_of_scores(learner, shift):
    """The batch of all frames, after every note of the scores has been moved."""
    examples = read_table(paths.EXAMPLES)
    columns = dict(examples.columns)
    for name in ("piano", "ensemble"):
        notes = np.array(examples[name].values)
        notes[:, PITCH] += shift
        columns[name] = Ragged(notes, examples[name].offsets)
    transform = Preprocessor(learner.settings).make_transform(learner.normaliser)
    table = Table(dict(transform(Table(columns, examples.meta))))
    return learner.batch(Chunks(table, CPU), learner.rows(table), None)


@pytest.mark.parametrize("shift", [-2, 3])
def test_a_transposed_batch_is_that_of_the_transposed_scores(prepared, shift):
    narrow = prepared("orchestration").context().learner
    wider = np.unique(
        np.concatenate([narrow.fitted.units + np.array([0, n]) for n in (-2, 0, 2)]), axis=0
    )
    learner = Learner(
        narrow.settings,
        replace(narrow.normaliser, arrays=narrow.normaliser.arrays | {"units": wider}),
    )
    plain, expected = batch_of_scores(learner, 0), batch_of_scores(learner, shift)
    shifts = torch.full((len(plain["piano"]),), shift)
    moved = Transposer(learner.fitted.units, 3, CPU)(plain, shifts)

    def notes(batch):
        return batch["target"].sum(1) + batch["past"].sum((1, 2))

    fits = notes(expected) == notes(plain)
    assert fits.sum() > 10
    assert fits.all() == (shift == -2)
    for name in ("piano", "past", "target", "spans", "texture"):
        assert torch.allclose(moved[name][fits].float(), expected[name][fits].float(), atol=0.01)
        assert torch.equal(moved[name][~fits], plain[name][~fits])


def test_transposing_changes_training_and_repeats(prepared):
    project = prepared("orchestration").set({"train.max_steps": 3})
    key = "tasks.orchestration.train.transpose"
    plain, first, second = (project.train({key: most}) for most in (0, 4, 4))
    assert same_weights(first, second)
    assert not same_weights(first, plain)
