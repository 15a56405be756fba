"""Simulated models, for how often a verdict is a false alarm and how often it finds a gain."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from stagework.evaluation.differences import difference, differences
from stagework.evaluation.intervals import choose_units
from stagework.evaluation.measures import Measure, mean
from stagework.store.columns import Table
from stagework.targets.classes.measures import auc


def alarms(draw, measure, group, example, trials):
    """The share of trials with a verdict. `draw` gives one model's results."""
    rng, units, count = np.random.default_rng(0), choose_units(group, example), 0
    for _ in range(trials):
        sides = ([(Table(draw(rng)), {"m": measure})] for _ in range(2))
        count += differences(*sides, units, 60)["m"].p_value < 0.05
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


@dataclass(frozen=True)
class Recipes:
    """Two ways to train a classifier. It is right where a sum of normal terms is above 0."""

    examples: int
    seed_effect: tuple[
        float, float
    ]  # standard deviation of a seed's effect on all examples, by side
    taste: float = 0.0  # that of a recipe's effect on one example
    noise: tuple[float, float] = (0.7, 0.7)  # that of a seed's effect on one example

    def results(self, rng, seeds, accuracies):
        """Shaped (examples, runs)."""
        ease, sides = rng.normal(0, 2, (self.examples, 1)), []
        for seed_effect, noise, accuracy in zip(
            self.seed_effect, self.noise, accuracies, strict=True
        ):
            level = ndtri(accuracy) * np.linalg.norm([2, seed_effect, noise, self.taste])
            offset = self.taste * rng.normal(size=ease.shape) + seed_effect * rng.normal(size=seeds)
            sides.append(
                level + ease + offset + noise * rng.normal(size=(self.examples, seeds)) > 0
            )
        return np.concatenate(sides, 1).astype(float)

    def verdicts(self, seeds, trials, gain=0.0, resamples=200):
        """The share of trials with a verdict, when the second recipe is truly that much better."""
        rng, size, count = np.random.default_rng(1), self.examples, 0
        weights = rng.multinomial(size, np.full(size, 1 / size), resamples) / size
        for _ in range(trials):
            results = self.results(rng, seeds, (0.75, 0.75 + gain))
            gap = difference(results.mean(0), weights @ results, seeds, size)
            count += gap.p_value < 0.05 and (not gain or gap.value > 0)
        return count / trials


RECIPES = {
    "one recipe, low variance across seeds": Recipes(500, (0.05, 0.05)),
    "one recipe, high variance across seeds": Recipes(500, (0.25, 0.25)),
    "recipes that suit different examples": Recipes(500, (0.1, 0.1), 0.6),
    "the same, with 80 test examples": Recipes(80, (0.1, 0.1), 0.6),
    "one side's seeds vary three times as much": Recipes(500, (0.1, 0.3), 0.3),
    "one side without a seed, as a probe": Recipes(500, (0, 0.15), 0.6, (0, 0.7)),
}
