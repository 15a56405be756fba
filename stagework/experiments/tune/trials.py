"""Run a search's trials, so that an interrupted search can resume."""

import json
import sys
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from optuna.samplers import TPESampler
from optuna.trial import TrialState

from stagework.config.overrides import overridden, params_text, with_overrides
from stagework.config.settings import Settings, flattened, parse_settings, settings_for_training
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.hashing import file_digest, stable_hash
from stagework.core.log import progress, say
from stagework.experiments.clone import Clone, clone_of, commit_data
from stagework.experiments.revisions import WORKSPACE
from stagework.experiments.tune.results import Outcome, outcomes, show_results
from stagework.experiments.tune.space import Space, check_space, default_space, parse_space
from stagework.project.stage_inputs import StageInputs
from stagework.serving.card import read_card
from stagework.training.checkpoint.run_folder import try_lock
from stagework.training.hooks.pruning import PRUNED, TRIAL, open_study, report_until, running_trial

_RANDOM_TRIALS = 6  # before the sampler relies on its model of the results
_FAILURES_IN_A_ROW = 4  # this many suggest a fault that other settings will not fix


def tune(trials: int, settings: list[str], format: str) -> None:
    fixed, space = parse_space(settings)
    params = with_overrides(params_text(paths.PARAMS), fixed)
    if not (checked := parse_settings(overridden(params, {}))).has_network:
        raise StageworkError(
            f"model: {checked.model} tunes itself in every run, and has no settings to search. "
            "Leave model empty to search the network's."
        )
    check_space(params, space)
    commit_data()
    with redirect_stdout(sys.stderr), clone_of(WORKSPACE) as clone:
        search = Search(clone, params, space)
        with try_lock(search.folder) as is_held:
            if not is_held:
                raise StageworkError("the same search is running already. Wait for it, or stop it.")
            ended = search.run(trials)
    monitor = search.study.user_attrs["monitor"]
    show_results(ended, monitor, search.space, fixed, search.folder, format)


class Search:
    """An Optuna study, which resumes if settings, space, data and code are unchanged.

    Trial 0 has the current settings.
    """

    def __init__(self, clone: Clone, params: str, space: Space) -> None:
        self._clone, self._params = clone, params
        (clone.project / paths.PARAMS).write_text(params, "utf-8")
        if not clone.run(["repro", "--quiet", "chunk"], say):
            raise StageworkError("the data could not be prepared. 'dvc repro' shows the cause.")
        with chdir(clone.project):
            self._start: Settings[Any] = settings_for_training(overridden(params, {}))
            if not self._start.has_network:
                raise StageworkError("effort: quick trains no network to search. Use standard.")
            self.space = space or default_space(params)
            digests = [file_digest(path) for path in StageInputs("train").files()]
        identity = stable_hash(json.dumps(self._start.of_training()), repr(self.space), *digests)
        self._name = f"tune-{identity % 16**6:06x}"
        self.folder = paths.scratch() / "tune" / self._name
        self.folder.mkdir(parents=True, exist_ok=True)
        self.study = open_study(self.folder / "study.log")

    def run(self, count: int) -> list[Outcome]:
        say("Searching " + "; ".join(f"{key}: {values}" for key, values in self.space.items()))
        if done := len(outcomes(self.study)):
            say(f"Resuming after {done} finished trial(s).")
        failures = 0
        for number in range(done, count):
            if number == len(self.study.trials):  # otherwise this trial was interrupted
                self.study.ask()
            self._run_trial(number, count)
            ended = outcomes(self.study)
            say(f"Trial {number}: {ended[-1].described(self.study.user_attrs.get('monitor'))}")
            failures = failures + 1 if ended[-1].state == "failed" else 0
            if failures == _FAILURES_IN_A_ROW:
                say(f"Stopping, since {failures} trials in a row have failed.")
                break
        if "monitor" not in self.study.user_attrs:
            raise StageworkError(
                f"no trial finished. Their logs are in {self.folder}. Once the cause is fixed, "
                "delete that folder to repeat them."
            )
        return outcomes(self.study)

    def _run_trial(self, number: int, count: int) -> None:
        # Seeded by the number, so that a resumed search tries what an uninterrupted one would.
        seed = stable_hash(self._start.seed, number) % 2**32
        self.study.sampler = TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        trial, name = running_trial(self.study, number), f"{self._name}-{number}"
        values = {key: choices.suggest(trial, key) for key, choices in self.space.items() if number}
        present = flattened(self._start.of_training())
        shown = {key: values.get(key, _present(present, key)) for key in self.space}
        trial.set_user_attr("settings", json.loads(json.dumps(shown)))
        params, log = with_overrides(self._params, values), self.folder / f"trial-{number}.log"
        variables = {TRIAL: f"{number}:{self.folder / 'study.log'}"}
        with progress("Trial", count, number) as advance:
            show = partial(advance, number)
            cause = self._clone.run_experiment(name, params, log, show, variables)
        if not cause:
            trial.set_user_attr("experiment", name)
            self.study.tell(number, self._cost(trial, self._clone.project))
        elif PRUNED in self.study.trials[number].user_attrs:
            self.study.tell(number, state=TrialState.PRUNED)
        else:
            trial.set_user_attr("cause", cause)
            self.study.tell(number, state=TrialState.FAIL)

    def _cost(self, trial: Any, project: Path) -> float:
        """Return the best validation cost, and report the whole curve: a cached run has not."""
        monitor = read_card(project / paths.TRAINED_BEST)["monitor"]
        self.study.set_user_attr("monitor", monitor)
        curve = pd.read_csv(project / paths.CURVES)
        costs = (-curve["monitored"] if monitor["maximise"] else curve["monitored"]).cummin()
        for step, cost in zip(curve["step"], costs, strict=True):
            report_until(trial, step / curve["step"].max() if step else 0, cost)
        report_until(trial, 1, costs.min())
        return float(costs.min())


def _present(settings: dict[str, Any], key: str) -> Any:
    """Look up a key's effective value. Those of `train` are stored under the task."""
    return settings.get(key, settings.get(f"tasks.{settings['task']}.{key}"))
