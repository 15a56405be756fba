"""Simulations: how often equal models are called different."""

import numpy as np
import pytest

from stagework.scoring.classes import auc
from stagework.scoring.intervals import choose_units, half_widths, verdict
from stagework.scoring.measures import Measure, mean
from stagework.store.columns import Table


def alarms(draw, measure, group, example, trials=400):
    """The share of trials with a verdict. `draw` gives one model's results."""
    rng, units, count = np.random.default_rng(0), choose_units(group, example), 0
    for _ in range(trials):
        first, second = Table(draw(rng)), Table(draw(rng))
        width = half_widths([(first, {"m": measure}), (second, {"m": measure})], units, 60)["m"]
        count += (
            verdict(measure.compute(second) - measure.compute(first), width, True) != "cannot tell"
        )
    return count / trials


def test_independent_examples():
    rows = np.arange(200)
    assert (
        0.02
        < alarms(lambda rng: {"right": rng.random(200) < 0.7}, mean("right"), rows, rows)
        < 0.08
    )


def test_grouped_rows_need_the_groups():
    group = np.arange(15).repeat(np.arange(15, 30))

    def draw(rng):  # each model is better at some groups than at others
        return {"score": rng.normal(size=15)[group] + rng.normal(size=len(group))}

    rows = np.arange(len(group))
    assert 0.02 < alarms(draw, mean("score"), group, rows) < 0.08
    assert alarms(draw, mean("score"), rows, rows, 100) > 0.3


def test_passages_of_two_works_with_correlated_frames():
    piece = np.arange(4).repeat(600)

    def draw(rng):
        return {"score": np.convolve(rng.normal(size=2409), np.ones(10), "valid")}

    assert "passages of its 4 examples" in choose_units(piece // 2, piece).covers
    assert 0.02 < alarms(draw, mean("score"), piece // 2, piece) < 0.09


def test_a_whole_set_measure():
    label, group = np.arange(120) % 2, np.arange(120) // 4

    def draw(rng):
        score = label + rng.normal(size=30)[group] + rng.normal(size=120)
        return {"label": label, "probabilities": np.stack([-score, score], 1)}

    assert 0.02 < alarms(draw, Measure(auc), group, np.arange(120), 300) < 0.09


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
