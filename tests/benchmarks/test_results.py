"""That the table of results goes on after an interruption, and keeps its held-out scans apart."""

import re
import sys

import pytest

from benchmarks import results
from stagework.training.step import TrainStep
from tests.projects import SMALL
from tests.training.breaking import Killed

pytestmark = pytest.mark.slow


def test_it_goes_on_after_a_kill_and_scores_the_folds_on_unseen_scans(
    tmp_path, monkeypatch, capsys
):
    settings = {**SMALL["volumes"], "train.max_steps": 4, "train.checkpoint_every_steps": 1}
    settings["tasks.volumes.train.augment.reflect"] = []  # so that each model trains once
    monkeypatch.setattr(results, "SETS", {"toy": results.DataSet("volumes", ("dice",), settings)})
    monkeypatch.setattr(
        results, "ROWS", {("toy", own): results.Row() for own in ("unet", results.FOLDS)}
    )
    monkeypatch.setattr(sys, "argv", ["results", "--work", str(tmp_path)])
    update, steps = TrainStep.update, []

    def counted(*given):
        steps.append(None)
        if len(steps) == 11:  # in the second fold
            raise Killed
        update(*given)

    monkeypatch.setattr(TrainStep, "update", counted)
    with pytest.raises(Killed):
        results.main()
    results.main()
    assert len(steps) == 6 * 4 + 1
    rows = re.findall(r"^\| toy \| unet.*dice (0\.\d+)", capsys.readouterr().out, re.M)
    assert len(rows) == 2
    (folds,) = (tmp_path / "toy").glob("folds-*")
    unseen, seen = (
        {own.name for own in folds.glob(f"{place}/imagesTr/*")}
        for place in ("unseen", "data/raw/scans")
    )
    assert unseen
    assert not unseen & seen
