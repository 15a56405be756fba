"""Keeping the weights every few epochs, until the run's outputs are written."""

from pathlib import Path

from stagework.inference.weights import plain_weights, write_weights
from stagework.training.checkpoint.run_folder import SNAPSHOTS
from stagework.training.trainer import Hook, Trainer


def is_snapshot_due(trainer: Trainer) -> bool:
    state, every = trainer.state, trainer.settings.snapshot_every_epochs
    return every is not None and state.step % (every * state.steps_per_epoch) == 0


class Snapshots(Hook):
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / SNAPSHOTS

    def after_step(self, trainer: Trainer) -> None:
        if is_snapshot_due(trainer):
            weights = plain_weights(trainer.evaluated_model.state_dict())
            write_weights(self._folder / f"{trainer.state.step}.safetensors", weights)
