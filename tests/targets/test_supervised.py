"""Input and target are apart: predicting needs no truth, and a target needs no particular input."""

from pathlib import Path

import numpy as np
import pytest
import torch

import stagework
from stagework.config.settings import TaskSettings
from stagework.devices.chunks import Chunks
from stagework.evaluation.scoring import score_rows
from stagework.inputs.volume.scans import read_scan
from stagework.store.columns import Table
from stagework.store.normaliser import Normaliser
from stagework.supervised.learner import SupervisedLearner
from tests.released.fixtures import FIRST
from tests.released.make_fixtures import CASES

TRUTH = {"label", "identity", "enrols", "weight", "mask", "truth", "foreground"}


@pytest.mark.parametrize("case", ["text", "images", "verification", "volumes", "masks"])
def test_prediction_makes_up_no_truth(case, tmp_path, monkeypatch):
    model, seen, open_chunks = stagework.load(FIRST / case / "model"), [], Chunks.__init__

    def note_columns(chunks, table, *more):
        seen.append(set(table.columns))
        open_chunks(chunks, table, *more)

    monkeypatch.setattr(Chunks, "__init__", note_columns)
    model._loaded.network.members[0].saved.model.register_forward_pre_hook(
        lambda _, given: seen.append(set(given[0]))
    )
    model.predict(FIRST / "inputs" / CASES[case][1], tmp_path)
    assert len(seen) >= 2
    assert not TRUTH & set().union(*seen)


def test_the_majority_model_predicts_without_labels(text):
    text.set({"model": "majority"}).run("train")
    table = stagework.load("models/current/best").predict([["a dog", "a cat"]] * 2)
    assert table.filter(like="p_").to_numpy() == pytest.approx(np.full((2, 3), 1 / 3))


def test_the_mask_prior_segments_without_a_mask(prepared):
    prepared("volumes").set({"model": "majority"}).run("train")
    table = stagework.load("models/current/best").predict(FIRST / "inputs/scan.nii.gz")
    voxels = read_scan(Path(table["output"][0])).voxels
    assert voxels.shape == read_scan(FIRST / "inputs/scan.nii.gz").voxels.shape
    assert not voxels.any()


def test_the_class_target_serves_an_input_of_another_kind():
    class Numbers(SupervisedLearner):
        def inputs(self, chunks, rows, rng):
            return {"x": chunks.take("x", rows)}

    settings = TaskSettings(**{name: {} for name in TaskSettings.model_fields})
    normaliser = Normaliser({"labels": ["low", "high"], "label_counts": [1, 3]})
    learner = Numbers(settings, normaliser)
    columns = {"x": np.zeros((4, 2), np.float32), "label": [1, 1, 0, 1], "example": np.arange(4)}
    results = score_rows(
        learner, learner.target.prior("x"), Chunks(Table(columns), torch.device("cpu"))
    )
    assert learner.measures()["accuracy"].compute(results) == 0.75
    assert results["loss"] == pytest.approx(-np.log([0.75, 0.75, 0.25, 0.75]))
