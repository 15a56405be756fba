"""How uncertain a difference is, given the test sample and the luck of training.

This is the Multi-Bootstrap (Sellam et al. 2022). Each draw of the test groups serves every seed of
both sides. What resampling the seeds would add is known without drawing: their variance.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from stagework.core.log import SMALLEST_FIGURE
from stagework.evaluation.intervals import Run, Units, bootstrap
from stagework.evaluation.measures import Measure, measure_all

CANNOT_TELL = "cannot tell"
_LEVEL = 0.05


@dataclass(frozen=True)
class Difference:
    """Of one measure's means over the seeds. The three variances add up to that of `value`."""

    a: float
    b: float
    of_sample: float  # falls with more test data
    of_seeds: float  # falls with more seeds
    of_both: float  # a seed's luck on these very examples, which falls with either
    freedom: float

    @property
    def value(self) -> float:
        return self.b - self.a

    def half_width(self, more_seeds: float = 1, more_data: float = 1) -> float:
        """Of the 95% interval, as it is or with that many times the seeds or the test data."""
        variance = (
            self.of_sample / more_data
            + self.of_seeds / more_seeds
            + self.of_both / (more_seeds * more_data)
        )
        has_luck = self.of_seeds + self.of_both > SMALLEST_FIGURE**2
        freedom = self.freedom * (more_seeds if has_luck else more_data)
        return float(stdtrit(freedom, 1 - _LEVEL / 2) * math.sqrt(variance))

    @property
    def p_value(self) -> float:
        deviation = math.sqrt(self.of_sample + self.of_seeds + self.of_both)
        if not abs(self.value) > SMALLEST_FIGURE or not math.isfinite(deviation):
            return 1.0
        return float(2 * stdtr(self.freedom, -abs(self.value) / deviation)) if deviation else 0.0


def differences(
    a: Sequence[Run], b: Sequence[Run], units: Units, resamples: int = 1000
) -> dict[str, Difference]:
    """Each side has a run for each seed. All hold the same examples, in the same order."""
    runs, found = [*a, *b], {}
    measured = [measure_all(measures, results) for results, measures in runs]
    for name, draws in zip(a[0][1], bootstrap(runs, units, resamples), strict=True):
        values = np.array([own[name] for own in measured])
        found[name] = difference(values, draws, len(a), len(units.rows))
    return found


def difference(values: np.ndarray, draws: np.ndarray, first: int, units: int) -> Difference:
    """`values` has a number for each run, and `draws` a column. The `first` ones are side A."""
    draws, sides = draws[np.isfinite(draws).all(1)], (slice(first), slice(first, None))
    a, b = (float(values[side].mean()) for side in sides)
    if units < 2 or len(draws) < 2 or not math.isfinite(b - a):
        return Difference(a, b, math.inf, 0, 0, 1)
    unbiased = units / (units - 1)
    of_test = unbiased * (draws[:, sides[1]].mean(1) - draws[:, sides[0]].mean(1)).var()

    # A side with one run is taken to be as lucky as the other, so then it counts there.
    repeated = [side for side in sides if len(values[side]) > 1]
    lone, shared, terms = len(sides) - len(repeated), 0.0, []
    for side in repeated:
        seeds, own = len(values[side]), draws[:, side]
        weight = 1 / seeds + lone
        on_examples = unbiased * (own - own.mean(0)).var(1, ddof=1).mean()
        shared += weight * on_examples
        # Seeds that tie on the measure, yet differ on the examples, tie by chance.
        spread = values[side].var(ddof=1)
        terms.append((weight * (spread if spread > SMALLEST_FIGURE**2 else on_examples), seeds - 1))
    # A seed's luck on these examples is in the draws and in the seeds' variance. It counts once.
    luck, of_sample = sum(variance for variance, _ in terms), max(of_test - shared, 0.0)
    freedom = _freedom(terms, of_sample, units - 1)
    return Difference(a, b, of_sample, max(luck - shared, 0.0), min(luck, shared), freedom)


def _freedom(of_seeds: list[tuple[float, int]], of_sample: float, sample_freedom: int) -> float:
    """The degrees of freedom of the variances' sum. Each of `of_seeds` comes with its own."""
    luck = sum(variance for variance, _ in of_seeds)
    if luck < SMALLEST_FIGURE**2:
        return sample_freedom
    # Welch's own formula (1947). Satterthwaite's is too cautious with three seeds a side.
    welch = 1 / sum((variance / luck) ** 2 / (freedom + 2) for variance, freedom in of_seeds) - 2
    seeds_freedom = min(welch, sum(freedom for _, freedom in of_seeds))
    # Satterthwaite would square the shares, and Cochran and Cox would not. In simulation the
    # first gives too many false alarms and the second too few.
    share = luck / (luck + of_sample)
    return 1 / (share**1.5 / seeds_freedom + (1 - share) ** 1.5 / sample_freedom)


def adjusted_p_values(found: Mapping[str, Difference]) -> dict[str, float]:
    """The first measure stands alone. The others are corrected for their number, by Holm's rule."""
    headline, *others = found
    adjusted, highest = {headline: found[headline].p_value}, 0.0
    for rank, name in enumerate(sorted(others, key=lambda name: found[name].p_value)):
        highest = adjusted[name] = min(max(highest, (len(others) - rank) * found[name].p_value), 1)
    return adjusted


def verdict(value: float, p_value: float, measure: Measure) -> str:
    if not p_value < _LEVEL:
        return CANNOT_TELL
    if not measure.has_direction:
        return "higher" if value > 0 else "lower"
    return "better" if (value > 0) == measure.maximise else "worse"
