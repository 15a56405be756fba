"""Intervals and verdicts, against simulations and against textbook tests."""

import numpy as np
import pytest
from scipy import stats

from stagework.evaluation.differences import (
    Difference,
    adjusted_p_values,
    difference,
    differences,
    verdict,
)
from stagework.evaluation.intervals import choose_units, intervals
from stagework.evaluation.measures import Measure, mean
from stagework.store.columns import Table
from tests.evaluation.simulations import GROUP, PIECE, RECIPES, SIMULATIONS, alarms, grouped


def runs(*columns):
    return [(Table({"value": column}), {"m": mean("value")}) for column in columns]


def each_alone(count):
    return choose_units(np.arange(count), np.arange(count))


@pytest.mark.parametrize("name", SIMULATIONS)
def test_equal_models_are_called_different_about_one_time_in_twenty(name):
    assert 0.02 < alarms(*SIMULATIONS[name], 400) < 0.09


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("name", RECIPES)
def test_so_are_equal_recipes_with_several_seeds(name, seeds):
    assert 0.025 < RECIPES[name].verdicts(seeds, 1000) < 0.08


def test_one_run_a_side_mistakes_noise_for_a_gain_and_seeds_find_a_real_one():
    assert RECIPES["one recipe, high variance across seeds"].verdicts(1, 300) > 0.25
    assert RECIPES["one recipe, low variance across seeds"].verdicts(5, 300, gain=0.05) > 0.9


def test_ignoring_the_groups_would_raise_false_alarms():
    rows = np.arange(len(GROUP))
    assert alarms(grouped, mean("score"), rows, rows, 100) > 0.3


def test_pairing_finds_a_small_gain_and_the_width_is_the_textbooks():
    rng = np.random.default_rng(0)
    first, gain = rng.normal(size=400), rng.normal(0.02, 0.05, 400)
    result = differences(runs(first), runs(first + gain), each_alone(400))["m"]
    assert result.half_width() == pytest.approx(1.966 * gain.std(ddof=1) / 20, rel=0.07)
    kinds = mean("x"), mean("x", maximise=False), Measure(len, has_direction=False)
    said = [verdict(result.value, result.p_value, measure) for measure in kinds]
    assert said == ["better", "worse", "higher"]


def test_where_only_the_seeds_vary_it_is_students_test():
    a, b = np.array([0.0, 1, 2]), np.array([3.0, 4, 5])
    same = np.random.default_rng(0).normal(size=50)
    result = differences(runs(*(same + a[:, None])), runs(*(same + b[:, None])), each_alone(50))[
        "m"
    ]
    assert result.p_value == pytest.approx(stats.ttest_ind(a, b).pvalue)
    assert result.half_width(more_data=4) == pytest.approx(result.half_width())
    assert result.half_width(more_seeds=4) < result.half_width() / 2


def test_where_the_seeds_agree_it_is_the_test_of_one_run_a_side():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    one, three = (differences(runs(*[a] * n), runs(*[b] * n), each_alone(50))["m"] for n in (1, 3))
    assert three.half_width() == pytest.approx(one.half_width())
    assert three.half_width(more_seeds=4) == pytest.approx(one.half_width())


def test_a_lone_run_is_assumed_to_vary_as_much_as_the_other_side():
    values = np.array([9.0, 0, 1, 2, 3])
    result = difference(values, np.tile(values, (10, 1)), 1, 100)
    assert result.p_value == pytest.approx(stats.ttest_ind(values[:1], values[1:]).pvalue)


def test_seeds_that_tie_by_chance_do_not_make_one_example_significant():
    rng = np.random.default_rng(0)
    a, b = ([rng.permutation(60) < right for _ in range(3)] for right in (50, 51))
    assert differences(runs(*a), runs(*b), each_alone(60))["m"].p_value > 0.5


def test_secondary_measures_follow_holms_rule():
    def with_p(p_value):
        return Difference(0, stats.t.isf(p_value / 2, 99), 1, 0, 0, 99)

    given = {"headline": 0.04, "a": 0.04, "b": 0.01, "c": 0.03}
    result = adjusted_p_values({name: with_p(p_value) for name, p_value in given.items()})
    assert result == pytest.approx({"headline": 0.04, "a": 0.06, "b": 0.03, "c": 0.06})


@pytest.mark.parametrize("right", [0, 1, 70, 99, 100])
def test_a_share_has_an_interval_even_if_every_answer_is_right(right):
    share = {"m": Measure(lambda results: results["value"].mean(), is_share=True)}
    result = intervals(Table({"value": np.arange(100) < right}), share, each_alone(100))["m"]
    expected = stats.binomtest(right, 100).proportion_ci(method="wilson")
    assert result == pytest.approx(expected, abs=0.01)


def test_another_measure_that_never_varies_has_no_interval():
    assert intervals(*runs(np.ones(20))[0], each_alone(20)) == {"m": None}


def test_few_groups_fall_back_to_their_examples():
    example = np.arange(12).repeat(50)
    units = choose_units(example // 6, example)
    assert len(units.rows) == 12
    assert "not new groups" in units.interval_note
    assert "passages of its 4 examples" in choose_units(PIECE // 2, PIECE).interval_note
