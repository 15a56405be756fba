"""How often `stagework compare` calls equal recipes different, and how often it finds a gain.

python -m benchmarks.false_alarms                 simulated models
python -m benchmarks.false_alarms PROJECT [N]     N real seeds of that project's last commit
"""

import contextlib
import sys
from itertools import combinations

import numpy as np

from stagework.evaluation.differences import difference
from stagework.evaluation.intervals import bootstrap
from stagework.experiments.compare import add_seeds
from stagework.experiments.revision_results import RevisionRuns
from tests.evaluation.simulations import RECIPES, SIMULATIONS, alarms

TRIALS, GAIN = 10_000, 0.05


def simulate() -> None:
    for name, simulation in SIMULATIONS.items():
        print(f"one run a side, {name}: {alarms(*simulation, 1500):.1%}", flush=True)
    for name, recipes in RECIPES.items():
        for seeds in (1, 3, 5):
            false, detected = (recipes.verdicts(seeds, TRIALS, gain, 1000) for gain in (0, GAIN))
            print(f"{seeds} a side, {name}: {false:.1%} false, {detected:.0%} of gains found")


def divide_real_seeds(project: str, count: str = "24") -> None:
    """Take both sides from the seeds of one recipe, so that any verdict is a false alarm."""
    with contextlib.chdir(project):
        add_seeds(side := RevisionRuns("HEAD"), int(count))
    name, measure = next(iter(side.runs[0].measures.items()))
    runs = [(run.record.results, {name: measure}) for run in side.runs]
    units, rng = side.runs[0].record.units(), np.random.default_rng(0)
    (draws,) = bootstrap(runs, units, 1000)
    values = np.array([measure.compute(results) for results, _ in runs])
    print(f"{len(runs)} seeds: {name} {values.mean():.4f} ± {values.std(ddof=1):.4f}")
    for seeds in (1, 3, 5):
        drawn = (rng.permutation(len(runs))[: 2 * seeds] for _ in range(TRIALS))
        choices = map(list, combinations(range(len(runs)), 2)) if seeds == 1 else drawn
        differences = (
            difference(values[runs_used], draws[:, runs_used], seeds, len(units.rows))
            for runs_used in choices
        )
        print(f"{seeds} a side: {np.mean([gap.p_value < 0.05 for gap in differences]):.1%} false")


if __name__ == "__main__":
    divide_real_seeds(*sys.argv[1:]) if sys.argv[1:] else simulate()
