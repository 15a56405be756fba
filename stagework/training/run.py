"""A whole run of `train`: claim its folder, resume or start, train, and write the outputs."""

import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from stagework.config.settings import Settings
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.hashing import file_digest
from stagework.core.interrupts import Interrupts
from stagework.inference.saved import build_model
from stagework.models.pretrained.model import OnEncoder
from stagework.runtime.devices import choose_device, set_up
from stagework.runtime.memory import memory_advice
from stagework.training.checkpoint.frozen import FrozenWeights
from stagework.training.checkpoint.run_folder import claim, events_folder, run_key
from stagework.training.context import RunContext
from stagework.training.distributed.process_group import join_group, report_errors_once
from stagework.training.hooks.averaging import WeightAveraging
from stagework.training.hooks.checkpointing import Checkpointing
from stagework.training.hooks.console import Console
from stagework.training.hooks.early_stopping import EarlyStopping
from stagework.training.hooks.logging import Logging
from stagework.training.hooks.losses import LossTracker
from stagework.training.hooks.nan_dumps import NanDumps
from stagework.training.hooks.snapshots import Snapshots
from stagework.training.hooks.softening import Softening
from stagework.training.hooks.tensorboard import TensorBoard
from stagework.training.hooks.timing import Timing
from stagework.training.hooks.validation import Validation
from stagework.training.outputs import OutputWriter
from stagework.training.overview import say_settings
from stagework.training.plan import say_plan
from stagework.training.trainer import Hook, Trainer
from stagework.training.validation import Validator


class Run:
    """A trainer with the standard hooks. `folder` holds its state until it has finished."""

    def __init__(
        self, context: RunContext, folder: Path, interrupts: Interrupts, chunks: dict[str, str]
    ) -> None:
        """`chunks` has the hash of each split's file."""
        settings, model = context.settings, context.new_model()
        self.context = context
        self.validator = Validator(settings, context.learner, context.chunks, context.group)
        self.outputs = OutputWriter(context, model, self.validator, folder, chunks)
        losses, timing = LossTracker(context), Timing()
        frozen = FrozenWeights(model, context.pretrained)
        self.checkpointing = Checkpointing(folder, frozen, interrupts, timing)
        self.validation = Validation(self.validator, losses, self.checkpointing)

        # The order matters: a checkpoint holds what the hooks before it did in that step, and
        # validation comes last, when all others are ready for its result.
        hooks: list[Hook] = []
        if isinstance(model, OnEncoder) and not model.is_frozen and not settings.train.init_from:
            hooks.append(Softening(model))
        if settings.train.average != "none":
            hooks.append(WeightAveraging(model, settings.train))
        hooks += [losses, timing, Logging(losses, timing), NanDumps(folder, self.outputs, losses)]
        if context.group.is_main:
            name = os.environ.get("DVC_EXP_NAME") or f"{settings.task}-{settings.model}"
            events = events_folder() / f"{name}-{folder.name}"
            hooks += [TensorBoard(events), Console(self.validator, timing), Snapshots(folder)]
        hooks += [
            EarlyStopping(settings.train, self.validator),
            self.checkpointing,
            self.validation,
        ]
        self.trainer = Trainer(context, model, hooks)

    def complete(self) -> None:
        self.checkpointing.resume(self.trainer)
        self.trainer.fit()
        best_sets = self._measure_best()
        if self.context.group.is_main:
            self.outputs.write(self.trainer, best_sets)

    def _measure_best(self) -> dict[str, dict[str, float]]:
        """Give all measures of the best model. Routine validation skips the costly ones."""
        context, monitor = self.context, self.validator.monitor
        sets = self.validator.best(monitor).sets
        if self.validator.measures.keys() <= sets["valid"].keys():
            return sets
        model = build_model(context.learner, context.settings.model)
        model.load_state_dict(self.validator.best_weights[monitor])
        return self.validation.measure(self.trainer, model.to(context.device), everything=True)[0]


def train(
    settings: Settings[Any], files: Iterable[Path], check_unchanged: Callable[[], None]
) -> None:
    """`files` are the stage's code and data. `check_unchanged` raises if they were edited since."""
    device = choose_device()
    set_up(device, settings.train)
    digests = {path: file_digest(path) for path in files}
    key = run_key(settings, digests)
    chunks = {path.stem: digest for path, digest in digests.items() if path.parent == paths.CHUNKS}
    description = {"settings": settings.of_training(), "chunks": chunks}
    with report_errors_once(), memory_advice(), join_group(device) as group, Interrupts() as stops:
        if len(set(group.all_gather(key))) > 1:
            raise StageworkError(
                "the nodes differ in settings, code or data. "
                "Give them the same checkout and chunks."
            )
        with claim(key, description) if group.is_main else nullcontext(Path()) as folder:
            if group.is_main:
                say_settings(settings, device, group.size)
                say_plan(settings, device, group.size)
            run = Run(RunContext.open(settings, device, group), folder, stops, chunks)
            run.complete()
            check_unchanged()  # before the run's state is deleted
            run.checkpointing.pause_if_signalled(run.trainer)
