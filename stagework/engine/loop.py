"""The training loop."""

import time
from pathlib import Path
from typing import Any

import torch
from torch import nn

from stagework.core.errors import Paused
from stagework.engine.averaging import Average
from stagework.engine.checkpoints import save_checkpoint
from stagework.engine.course import Course
from stagework.engine.diagnosis import dump_batch
from stagework.engine.display import Display
from stagework.engine.initialise import set_training
from stagework.engine.interrupts import Interrupts
from stagework.engine.job import Job
from stagework.engine.ledger import Ledger, NonFinite
from stagework.engine.results import Abandoned
from stagework.engine.saved import plain_weights, write_weights
from stagework.engine.schedules import rate_factor
from stagework.engine.step import Stepper
from stagework.engine.validation import Entry, Validator

_GO_ON, _SAVE, _PAUSE = range(3)
_DUMPS_KEPT = 10
_LONG_SECONDS = 10.0


class Training:
    """A run's whole state, and the loop that advances it. `folder` holds its checkpoints."""

    def __init__(self, job: Job, model: nn.Module, folder: Path, interrupts: Interrupts) -> None:
        self.job, self.model, self.folder, self.interrupts = job, model, folder, interrupts
        self.settings = train = job.settings.train
        self.feed = job.feed()
        self.validator = Validator(job.settings, job.learner, job.chunks, job.team)
        self.course = Course(train)
        self.average = Average(model, train) if train.average != "none" else None
        self.step = self.total_steps = 0
        self.steps_per_epoch = self.feed.order.steps_per_epoch
        if any(parameter.requires_grad for parameter in model.parameters()):
            most = job.settings.epochs * self.steps_per_epoch
            self.total_steps = min(most, train.max_steps or most)
            self.stepper = Stepper(job.settings, job.learner, model, job.device, job.team)
            self.ledger = Ledger(self.stepper.loss.names, job.team, train.precision == "fp16")
        self.display = Display(self.total_steps)
        # A CPU has nothing to wait for, so there a bad step is caught before it is applied.
        self.checks_each_step = job.device.type == "cpu" or train.debug
        self._saved_at = time.monotonic()
        self._has_advanced = False

    def run(self) -> None:
        set_training(self.model)
        # In a team, an anomaly would stop one member alone, before the leader could report it.
        with torch.autograd.set_detect_anomaly(self.settings.debug and self.job.team.size == 1):
            while True:
                if self._validation_is_due():
                    self._validate()
                if self.is_finished:
                    break
                self._take_step()
                self._save_or_pause()
        self.save()  # so that a failure to write the outputs costs no training
        self.display.summarise()

    @property
    def is_finished(self) -> bool:
        return self.step >= self.total_steps or self.course.stop_reason is not None

    @property
    def epoch(self) -> float:
        return self.step / self.steps_per_epoch

    @property
    def current(self) -> nn.Module:
        """The model that is validated and saved."""
        return self.average.model if self.average and self.average.count else self.model

    def _rate(self, step: int) -> float:
        base = self.stepper.base_rate
        factor = rate_factor(self.settings, base, step, self.steps_per_epoch, self.total_steps)
        return base * self.course.rate_scale * factor

    def _take_step(self) -> None:
        started = time.perf_counter()
        parts, examples = self.feed.parts(self.step), len(self.feed.order.at(self.step))
        gathered = time.perf_counter()
        if self.settings.debug and self.job.team.leads:
            dumps = self.folder / "batches"
            dump_batch(dumps / f"step-{self.step + 1}.safetensors", self.feed.whole(self.step))
            (dumps / f"step-{self.step + 1 - _DUMPS_KEPT}.safetensors").unlink(missing_ok=True)
        try:
            record = self.stepper.backward(self.step, parts, examples)
        except RuntimeError as error:
            if "returned nan values" not in str(error):  # from anomaly detection
                raise
            raise NonFinite(self.step, f"the gradient from {str(error).split()[1]}") from None
        self.ledger.add(record)
        if self.checks_each_step:
            self.ledger.read()
        rate = self._rate(self.step)
        self.stepper.update(record, rate)
        if self.average and self.epoch >= self.settings.average_after_epochs:
            self.average.update()
        self.step += 1
        self._has_advanced = True

        logs = self.step % self.settings.log_every_steps == 0 or self.step == self.total_steps
        means = self.ledger.take_means("log") if logs else {}
        self.display.stepped(
            self.step, examples, gathered - started, time.perf_counter() - gathered
        )
        self.interrupts.took("step", time.perf_counter() - started)
        if logs:
            self.display.log(self.step, {**means, "lr": rate})
        every = self.settings.snapshot_every_epochs
        if every and self.step % (every * self.steps_per_epoch) == 0 and self.job.team.leads:
            snapshot = self.folder / "snapshots" / f"{self.step}.safetensors"
            write_weights(snapshot, plain_weights(self.current.state_dict()))

    def _validation_is_due(self) -> bool:
        history, train = self.validator.history, self.settings
        if history and history[-1].step == self.step:
            return False
        if self.step == self.total_steps:
            return True
        if self.step == 0:
            return bool(train.init_from)
        every = train.validate_every_steps or train.validate_every_epochs * self.steps_per_epoch
        return self.step % every == 0

    def _validate(self) -> None:
        if self.step:
            self.ledger.read()
        sets = self.measure(self.current)
        training = (
            {"lr": self._rate(self.step - 1), **self.ledger.take_means("curves")}
            if self.step
            else {}
        )
        entry, monitor = Entry(self.step, self.epoch, training, sets), self.validator.monitor
        self.validator.record(entry, self.current)
        self.display.validated(entry, monitor, self.validator.best(monitor) is entry)
        change = self.course.observe(self.validator.cost(entry, monitor), entry.epoch)
        if change and not self.is_finished:
            self.display.tell(change)
        if self.step and self.stepper.link != self.course.link:
            self.stepper.use_link(self.course.link)
        self._has_advanced = True
        set_training(self.model)

    def measure(self, model: nn.Module, everything: bool = False) -> dict[str, dict[str, float]]:
        """Validate, or pause if a reason comes up meanwhile."""
        started = time.monotonic()
        # A pass over the whole set cannot be broken off, and a kill may not wait for it.
        if self.job.team.highest(self.interrupts.longest["validation"] > _LONG_SECONDS):
            self.save()
        try:
            sets = self.validator.measure(model, self._reason_to_pause, everything)
        except Abandoned:
            self.save()
            raise self._paused() from None
        self.interrupts.took("validation", time.monotonic() - started)
        return sets

    def pause_if_signalled(self) -> None:
        """For the very end: if `dvc` was killed, nobody is left to record the outputs."""
        if self.job.team.highest(bool(self.interrupts.reason(mind_walltime=False))):
            raise self._paused()

    def _reason_to_pause(self) -> str | None:
        # Even too short a wall time lets each job get something done.
        return self.interrupts.reason(mind_walltime=self._has_advanced)

    def _save_or_pause(self) -> None:
        train = self.settings
        is_due = time.monotonic() - self._saved_at >= train.checkpoint_every_seconds or (
            train.checkpoint_every_steps and self.step % train.checkpoint_every_steps == 0
        )
        decision = self.job.team.highest(
            _PAUSE if self._reason_to_pause() else _SAVE if is_due else _GO_ON
        )
        if decision != _GO_ON:
            self.save()
        if decision == _PAUSE:
            raise self._paused()

    def _paused(self) -> Paused:
        reason = self._reason_to_pause() or "another process was asked to stop"
        return Paused(
            f"{reason}. Training is saved at step {self.step:,} of {self.total_steps:,}. "
            "Run the same command to go on."
        )

    def save(self) -> None:
        if not self.step:
            return
        started = time.monotonic()
        state = {
            "step": self.step,
            "ledger": self.ledger.state(),  # raises rather than let bad weights be saved
            "model": self.model.state_dict(),
            "stepper": self.stepper.state(),
            "average": self.average and self.average.state(),
            "validator": self.validator.state(),
            "logged": self.display.logged,
        }
        if self.job.team.leads:
            save_checkpoint(self.folder, state)
        # Nobody leaves before the file is whole: torchrun ends the team when one member ends.
        self.job.team.highest(0)
        self._saved_at = time.monotonic()
        self.interrupts.took("save", self._saved_at - started)

    def restore(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.model.load_state_dict(state["model"])
        self.stepper.restore(state["stepper"])
        self.ledger.restore(state["ledger"])
        self.validator.restore(state["validator"])
        if self.average:
            self.average.restore(state["average"])
        for entry in self.validator.history:
            self.course.observe(self.validator.cost(entry, self.validator.monitor), entry.epoch)
