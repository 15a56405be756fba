"""The printed verdict on the baselines."""

import numpy as np
import pytest

from stagework.evaluation.measures import mean
from stagework.evaluation.stored_results import StoredResults
from stagework.report.against_baseline import against_baselines
from stagework.store.columns import Table

ROWS = np.arange(100)


def results(right, is_sample=False):
    return Table({"example": ROWS, "right": right > ROWS}, {"is_sample": is_sample})


def verdict(right, encoder=None, input_kind="text"):
    record = StoredResults(results(right), Table({"group": ROWS}))
    baselines = {"majority": results(60), "linear": results(40, is_sample=True)}
    settings = {"model": "probe", "encoder": encoder}
    return against_baselines(record, baselines, {"accuracy": mean("right")}, settings, input_kind)


@pytest.mark.parametrize("right", [20, 59, 90])
@pytest.mark.parametrize(("encoder", "input_kind"), [(None, "text"), ("dinov2", "image")])
def test_it_is_at_most_two_short_lines(right, encoder, input_kind):
    lines = verdict(right, encoder, input_kind)
    assert len(lines) == 2
    assert max(map(len, lines)) < 200


def test_the_strongest_baseline_comes_first_and_advice_only_after_a_failure():
    first, second = verdict(59)
    assert first.startswith("The model (probe) does not beat the majority baseline: test accuracy")
    assert second.startswith("It beats the linear baseline (0.4000). That baseline was fitted on")
    assert "Try a pretrained encoder" in second
    assert "Try" not in " ".join(verdict(90))
