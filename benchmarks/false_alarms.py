"""How often `stagework compare` calls two equal models different. It should be about 5%.

python -m benchmarks.false_alarms
"""

from tests.evaluation.test_intervals import SIMULATIONS, alarms

TRIALS = 1500

if __name__ == "__main__":
    for name, simulation in SIMULATIONS.items():
        print(f"{alarms(*simulation, TRIALS):.1%}  {name}", flush=True)
