"""Report the validation curve of a `stagework tune` trial, and prune the trial if it is poor."""

import math
import warnings
from pathlib import Path
from typing import Any

from stagework.training.checkpoint.run_folder import Abandoned
from stagework.training.trainer import Hook, Trainer
from stagework.training.validation import ValidationResult, Validator

TRIAL = "_STAGEWORK_TRIAL"  # the trial's number, a colon, and the study's file
PRUNED = "pruned"  # an attribute of the trial
# Trials may differ in their steps, so they are compared after each tenth of their own.
PARTS = 10
_TRIALS_BEFORE_PRUNING, _PARTS_BEFORE_PRUNING = 4, 3


def open_study(path: Path) -> Any:
    """Open or create the Optuna study. Its values are costs, so lower is always better."""
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.filterwarnings("ignore", module="optuna")
    return optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(path))),
        pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, _PARTS_BEFORE_PRUNING),
        study_name="tune",
        load_if_exists=True,
    )


def running_trial(study: Any, number: int) -> Any:
    from optuna.trial import Trial

    return Trial(study, number)  # in a file of one study, ids are the trials' numbers


def report_until(trial: Any, share: float, cost: float) -> None:
    """Report the best cost so far for each part that has none yet."""
    reported = trial.study.trials[trial.number].intermediate_values
    for part in range(1, int(PARTS * share + 1e-9) + 1):
        if part not in reported and math.isfinite(cost):
            trial.report(cost, part)


class Pruning(Hook):
    def __init__(self, trial: str, validator: Validator) -> None:
        self._number, _, self._path = trial.partition(":")
        self._validator = validator

    def on_validation(self, trainer: Trainer, result: ValidationResult) -> None:
        state, group = trainer.state, trainer.context.group
        if state.step and group.all_max(group.is_main and self._is_poor(trainer)):
            raise Abandoned(f"this trial is pruned after epoch {state.epoch:.4g}.")

    def _is_poor(self, trainer: Trainer) -> bool:
        state, monitor = trainer.state, self._validator.monitor
        trial = running_trial(open_study(Path(self._path)), int(self._number))
        cost = self._validator.cost(self._validator.best(monitor), monitor)
        report_until(trial, state.step / state.total_steps, cost)
        if is_poor := not state.is_finished and trial.should_prune():
            trial.set_user_attr(PRUNED, state.epoch)
        return is_poor
