"""Save checkpoints and snapshots, and pause on a signal or before the wall time."""

import time
from pathlib import Path

from stagework.core.errors import Paused
from stagework.core.interrupts import Interrupts
from stagework.serving.weights import plain_weights, write_weights
from stagework.training.checkpoint.files import FrozenWeights, load_newest, save_checkpoint
from stagework.training.checkpoint.run_folder import SNAPSHOTS
from stagework.training.hooks.timing import Timing
from stagework.training.trainer import Hook, Trainer
from stagework.training.validation import ValidationResult

_CONTINUE, _SAVE, _PAUSE = range(3)


class Checkpointing(Hook):
    def __init__(
        self, run_folder: Path, frozen: FrozenWeights, interrupts: Interrupts, timing: Timing
    ) -> None:
        self._folder, self._frozen = run_folder, frozen
        self.interrupts, self._timing = interrupts, timing
        self._saved_at = time.monotonic()
        self._has_advanced = False

    def resume(self, trainer: Trainer) -> bool:
        """Load the newest checkpoint, if the run has one."""
        group = trainer.context.group
        if saved := group.broadcast(load_newest(self._folder) if group.is_main else None):
            trainer.load_state_dict(self._frozen.put_back(saved))
        return bool(saved)

    def after_step(self, trainer: Trainer) -> None:
        self._has_advanced = True
        self.interrupts.took("step", self._timing.longest_step)
        train, step = trainer.settings, trainer.state.step
        is_due = time.monotonic() - self._saved_at >= train.checkpoint_every_seconds or (
            train.checkpoint_every_steps and step % train.checkpoint_every_steps == 0
        )
        wanted = _PAUSE if self.reason_to_pause() else _SAVE if is_due else _CONTINUE
        decision = trainer.context.group.all_max(wanted)
        if decision != _CONTINUE:
            self.save(trainer)
        if decision == _PAUSE:
            raise self.paused(trainer)

    def on_validation(self, trainer: Trainer, result: ValidationResult) -> None:
        self._has_advanced = True

    def on_fit_end(self, trainer: Trainer) -> None:
        self.save(trainer)  # so that a failure to write the outputs costs no training

    def save(self, trainer: Trainer) -> None:
        if not trainer.state.step:
            return
        started, group = time.monotonic(), trainer.context.group
        state = trainer.state_dict()  # in every process, since it reads their losses
        if group.is_main:
            save_checkpoint(self._folder, self._frozen.leave_out(state))
        group.barrier()  # torchrun ends all processes when one ends, even during the write
        self._saved_at = time.monotonic()
        self.interrupts.took("save", self._saved_at - started)

    def reason_to_pause(self) -> str | None:
        # The wall time is ignored at first, so that even a short job makes some progress.
        return self.interrupts.reason(mind_walltime=self._has_advanced)

    def paused(self, trainer: Trainer) -> Paused:
        state = trainer.state
        return Paused(
            f"{self.reason_to_pause() or 'another process was asked to stop'}. Training is saved "
            f"at step {state.step:,} of {state.total_steps:,}. Run the same command to resume."
        )

    def pause_if_signalled(self, trainer: Trainer) -> None:
        """Pause after a late signal: if `dvc` was killed, nothing would record the outputs."""
        if trainer.context.group.all_max(bool(self.interrupts.reason(mind_walltime=False))):
            raise self.paused(trainer)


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
