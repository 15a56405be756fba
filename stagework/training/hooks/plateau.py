"""Tell the scheduler each validation's result, in case it waits for a plateau."""

from stagework.training.trainer import Hook, Trainer
from stagework.training.validation import ValidationResult


class Plateau(Hook):
    def __init__(self, monitor: str) -> None:
        self._monitor = monitor

    def on_validation(self, trainer: Trainer, result: ValidationResult) -> None:
        if result.step:
            trainer.train_step.optimisers.after_validation(result.sets["valid"][self._monitor])
