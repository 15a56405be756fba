"""Test whether a difference is significant, given the test sample and the variance across seeds.

This is the Multi-Bootstrap (Sellam et al. 2022). Each resample of the test groups serves every seed
of both sides. Seeds are not resampled, since their variance can be computed directly.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from scipy.special import stdtr, stdtrit

from stagework.core.log import SMALLEST_FIGURE
from stagework.evaluation.intervals import Run, Units, bootstrap
from stagework.evaluation.measures import Measure, measure_all

CANNOT_TELL = "cannot tell"
LEVEL = 0.05
Key = TypeVar("Key")


@dataclass(frozen=True)
class Difference:
    """The difference between two means over seeds. Its variance is the sum of the three parts."""

    a: float
    b: float
    sample_variance: float  # falls with more test data
    seed_variance: float  # falls with more seeds
    joint_variance: float  # a seed's effect on single examples, which falls with either
    freedom: float  # degrees of freedom

    @property
    def value(self) -> float:
        return self.b - self.a

    @property
    def variance(self) -> float:
        return self.sample_variance + self.seed_variance + self.joint_variance

    def half_width(self, more_seeds: float = 1, more_data: float = 1) -> float:
        """Half the 95% interval's width, optionally with that many times the seeds or test data."""
        variance = (
            self.sample_variance / more_data
            + self.seed_variance / more_seeds
            + self.joint_variance / (more_seeds * more_data)
        )
        seeds_vary = self.seed_variance + self.joint_variance > SMALLEST_FIGURE**2
        freedom = self.freedom * (more_seeds if seeds_vary else more_data)
        return float(stdtrit(freedom, 1 - LEVEL / 2) * math.sqrt(variance))

    @property
    def p_value(self) -> float:
        deviation = math.sqrt(self.variance)
        if not abs(self.value) > SMALLEST_FIGURE or not math.isfinite(deviation):
            return 1.0
        return float(2 * stdtr(self.freedom, -abs(self.value) / deviation)) if deviation else 0.0


def differences(
    a: Sequence[Run], b: Sequence[Run], units: Units, resamples: int = 1000
) -> dict[str, Difference]:
    """Compute B minus A for each measure. All runs hold the same examples in the same order."""
    runs = [*a, *b]
    measured = [measure_all(measures, results) for results, measures in runs]
    return {
        name: difference(np.array([run[name] for run in measured]), draws, len(a), len(units.rows))
        for name, draws in zip(a[0][1], bootstrap(runs, units, resamples), strict=True)
    }


def difference(values: np.ndarray, draws: np.ndarray, first: int, units: int) -> Difference:
    """Compute one measure's difference from each run's value and its column of resampled values.

    The `first` runs are side A, and the rest are side B.
    """
    draws, sides = draws[np.isfinite(draws).all(1)], (slice(first), slice(first, None))
    a, b = (float(values[side].mean()) for side in sides)
    if units < 2 or len(draws) < 2 or not math.isfinite(b - a):
        return Difference(a, b, math.inf, 0, 0, 1)
    unbiased = units / (units - 1)
    test_variance = unbiased * (draws[:, sides[1]].mean(1) - draws[:, sides[0]].mean(1)).var()

    # For a side with one seed, use the other side's variance across seeds.
    repeated = [side for side in sides if len(values[side]) > 1]
    unrepeated, shared, terms = len(sides) - len(repeated), 0.0, []
    for side in repeated:
        seeds, side_draws = len(values[side]), draws[:, side]
        weight = 1 / seeds + unrepeated
        on_examples = unbiased * (side_draws - side_draws.mean(0)).var(1, ddof=1).mean()
        shared += weight * on_examples
        # Seeds can tie on the measure by chance. Their variance on single examples is used then.
        across = values[side].var(ddof=1)
        terms.append((weight * (across if across > SMALLEST_FIGURE**2 else on_examples), seeds - 1))
    # `shared` is part of both the resampled variance and the variance across seeds. Count it once.
    seed_variance = sum(variance for variance, _ in terms)
    sample_variance = max(test_variance - shared, 0.0)
    freedom = _freedom(terms, sample_variance, units - 1)
    seeds_only, joint = max(seed_variance - shared, 0.0), min(seed_variance, shared)
    return Difference(a, b, sample_variance, seeds_only, joint, freedom)


def _freedom(terms: list[tuple[float, int]], sample_variance: float, sample_freedom: int) -> float:
    """The total variance's degrees of freedom. `terms` are the sides' (variance, freedom) pairs."""
    seed_variance = sum(variance for variance, _ in terms)
    if seed_variance < SMALLEST_FIGURE**2:
        return sample_freedom
    # Welch's formula (1947). Satterthwaite's is too cautious with three seeds a side.
    welch = 1 / sum((part / seed_variance) ** 2 / (freedom + 2) for part, freedom in terms) - 2
    seeds_freedom = min(welch, sum(freedom for _, freedom in terms))
    # Satterthwaite would square the shares, and Cochran and Cox would not. In simulation the
    # first gives too many false alarms and the second too few.
    share = seed_variance / (seed_variance + sample_variance)
    return 1 / (share**1.5 / seeds_freedom + (1 - share) ** 1.5 / sample_freedom)


def p_value_over_folds(gaps: Sequence[Difference], varies: bool = True) -> float:
    """Test the mean of the folds' differences against their test samples and seeds.

    If it `varies` with the training data, it must also pass a t-test across the folds. They share
    that data, so the test's variance is enlarged (Nadeau and Bengio 2003).
    """
    count = len(gaps)
    a, b = np.mean([(gap.a, gap.b) for gap in gaps], 0).tolist()
    within = sum(gap.variance for gap in gaps) / count**2
    tests = [Difference(a, b, within, 0, 0, sum(gap.freedom for gap in gaps))]
    if varies and count > 1:
        across = np.var([gap.value for gap in gaps], ddof=1) * (1 / count + 1 / (count - 1))
        tests.append(Difference(a, b, float(across), 0, 0, count - 1))
    return max(test.p_value for test in tests)


def holm(p_values: Mapping[Key, float]) -> dict[Key, float]:
    """Correct the p-values for their number, by Holm's method."""
    adjusted, highest = {}, 0.0
    for rank, key in enumerate(sorted(p_values, key=p_values.__getitem__)):
        highest = adjusted[key] = min(max(highest, (len(p_values) - rank) * p_values[key]), 1.0)
    return adjusted


def adjusted_p_values(gaps: Mapping[str, Difference]) -> dict[str, float]:
    """Correct every measure but the first, which is the headline."""
    headline, *others = gaps
    return {headline: gaps[headline].p_value} | holm({name: gaps[name].p_value for name in others})


def verdict(value: float, p_value: float, measure: Measure) -> str:
    if not p_value < LEVEL:
        return CANNOT_TELL
    if not measure.has_direction:
        return "higher" if value > 0 else "lower"
    return "better" if (value > 0) == measure.maximise else "worse"
