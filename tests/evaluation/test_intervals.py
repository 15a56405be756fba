"""Simulations: how often equal models are called different."""

import numpy as np
import pytest

from stagework.evaluation.intervals import choose_units, half_widths, verdict
from stagework.evaluation.measures import Measure, mean
from stagework.store.columns import Table
from stagework.targets.classes.measures import auc


def alarms(draw, measure, group, example, trials):
    """The share of trials with a verdict. `draw` gives one model's results."""
    rng, units, count = np.random.default_rng(0), choose_units(group, example), 0
    for _ in range(trials):
        first, second = Table(draw(rng)), Table(draw(rng))
        width = half_widths([(first, {"m": measure}), (second, {"m": measure})], units, 60)["m"]
        count += (
            verdict(measure.compute(second) - measure.compute(first), width, True) != "cannot tell"
        )
    return count / trials


GROUP, PIECE, LABEL = (
    np.arange(15).repeat(np.arange(15, 30)),
    np.arange(4).repeat(600),
    np.arange(120) % 2,
)


def independent(rng):
    return {"score": rng.random(200) < 0.7}


def grouped(rng):
    """Each model is better at some groups than at others."""
    return {"score": rng.normal(size=15)[GROUP] + rng.normal(size=len(GROUP))}


def correlated_frames(rng):
    return {"score": np.convolve(rng.normal(size=len(PIECE) + 9), np.ones(10), "valid")}


def grouped_scores(rng):
    score = LABEL + rng.normal(size=30).repeat(4) + rng.normal(size=120)
    return {"label": LABEL, "probabilities": np.stack([-score, score], 1)}


SIMULATIONS = {
    "200 independent examples": (independent, mean("score"), np.arange(200), np.arange(200)),
    "15 groups of unequal size": (grouped, mean("score"), GROUP, np.arange(len(GROUP))),
    "2 works, by passages": (correlated_frames, mean("score"), PIECE // 2, PIECE),
    "AUC over 30 groups": (grouped_scores, Measure(auc), np.arange(120) // 4, np.arange(120)),
}


@pytest.mark.parametrize("name", SIMULATIONS)
def test_equal_models_are_called_different_about_one_time_in_twenty(name):
    assert 0.02 < alarms(*SIMULATIONS[name], 400) < 0.09


def test_ignoring_the_groups_would_raise_false_alarms():
    rows = np.arange(len(GROUP))
    assert alarms(grouped, mean("score"), rows, rows, 100) > 0.3


def test_pairing_finds_a_small_gain_and_the_width_is_the_textbooks():
    rng, rows = np.random.default_rng(0), np.arange(400)
    first = rng.normal(size=400)
    gain = rng.normal(0.02, 0.05, 400)
    runs = [(Table({"error": values}), {"m": mean("error")}) for values in (first, first + gain)]
    width = half_widths(runs, choose_units(rows, rows))["m"]
    assert width == pytest.approx(1.966 * gain.std(ddof=1) / 20, rel=0.07)
    assert (verdict(gain.mean(), width, True), verdict(gain.mean(), width, False)) == (
        "better",
        "worse",
    )


def test_few_groups_fall_back_to_their_examples():
    example = np.arange(12).repeat(50)
    units = choose_units(example // 6, example)
    assert len(units.rows) == 12
    assert "not new groups" in units.covers
    assert "passages of its 4 examples" in choose_units(PIECE // 2, PIECE).covers
