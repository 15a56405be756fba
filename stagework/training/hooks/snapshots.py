"""Keeping the weights every few epochs, until the run's outputs are written."""

from pathlib import Path

from stagework.inference.weights import plain_weights, write_weights
from stagework.training.checkpoint.run_folder import SNAPSHOTS
from stagework.training.trainer import Hook, Trainer


class Snapshots(Hook):
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder / SNAPSHOTS

    def after_step(self, trainer: Trainer) -> None:
        state, every = trainer.state, trainer.settings.snapshot_every_epochs
        if every and state.step % (every * state.steps_per_epoch) == 0:
            weights = plain_weights(trainer.evaluated_model.state_dict())
            write_weights(self._folder / f"{state.step}.safetensors", weights)
