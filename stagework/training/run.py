"""Run the `train` stage: claim a folder, resume or start, train, and write the outputs."""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from stagework.config.settings import Settings
from stagework.config.train import MIRROR_KEYS
from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.core.hashing import file_digest, stable_hash
from stagework.core.interrupts import Interrupts
from stagework.core.log import figure, say
from stagework.devices.memory import memory_advice
from stagework.devices.setup import choose_device, keep_few_kernels, set_up
from stagework.pretrained.model import encoders_of
from stagework.serving.saved import build_model
from stagework.store.normaliser import read_facts
from stagework.training import mirroring
from stagework.training.checkpoint.files import FrozenWeights, save_checkpoint
from stagework.training.checkpoint.run_folder import claim, events_folder, run_key
from stagework.training.context import RunContext
from stagework.training.continuing import Continuation
from stagework.training.distributed.process_group import join_group, report_errors_once
from stagework.training.hooks.averaging import WeightAveraging
from stagework.training.hooks.callbacks import Callbacks
from stagework.training.hooks.checkpointing import Checkpointing, Snapshots
from stagework.training.hooks.console import Console, say_settings
from stagework.training.hooks.custom_model import CustomModelErrors
from stagework.training.hooks.early_stopping import EarlyStopping
from stagework.training.hooks.losses import LossTracker
from stagework.training.hooks.nan_dumps import NanDumps
from stagework.training.hooks.plateau import Plateau
from stagework.training.hooks.pruning import TRIAL, Pruning
from stagework.training.hooks.softening import Softening
from stagework.training.hooks.tensorboard import TensorBoard
from stagework.training.hooks.timing import Logging, Timing
from stagework.training.hooks.validation import Validation
from stagework.training.outputs import OutputWriter
from stagework.training.trainer import Hook, Trainer
from stagework.training.validation import Validator


class Run:
    """A trainer with the standard hooks. `folder` holds its state until it has finished."""

    def __init__(
        self,
        context: RunContext,
        folder: Path,
        interrupts: Interrupts,
        chunks: dict[str, str],
        is_first: bool = True,
    ) -> None:
        """Build the model and the hooks. `chunks` has the hash of each split's file."""
        settings, model = context.settings, context.new_model()
        self.context, self._folder, self._chunks = context, folder, chunks
        if augment := mirroring.augmentation_in_force(context):
            context.settings = settings.with_values({"train.augment": augment})  # for the card
            context.say(f"Augmentation: {mirroring.describe(augment)}.")
        self.validator = Validator(settings, context.learner, context.chunks, context.group)
        self.outputs = OutputWriter(context, model, self.validator, folder, chunks)
        losses, timing = LossTracker(context), Timing()
        self._frozen = frozen = FrozenWeights(model, context.pretrained)
        continued = context.continuation
        continued_at = continued.first_step if continued and continued.earlier.is_finished else -1
        self.checkpointing = Checkpointing(folder, frozen, interrupts, timing)
        self.validation = Validation(self.validator, losses, self.checkpointing)

        # The order matters: a checkpoint holds what the hooks before it did in that step, and
        # validation comes last, when all others are ready for its result.
        hooks: list[Hook] = []
        encoders = encoders_of(model)
        if encoders.starts_as_probe and not (encoders.is_frozen or settings.train.starts_trained):
            hooks.append(Softening(encoders))
        if settings.train.average != "none":
            hooks.append(WeightAveraging(model, settings.train))
        hooks += [losses, timing, Logging(losses, timing), NanDumps(folder, self.outputs, losses)]
        hooks.append(CustomModelErrors())
        key = folder.name if is_first else f"{folder.name}-{folder.parent.name}"
        if context.group.is_main:
            name = os.environ.get("DVC_EXP_NAME") or f"{settings.task}-{settings.model}"
            events = events_folder() / f"{name}-{key}"
            hooks += [TensorBoard(events), Console(self.validator, timing), Snapshots(folder)]
        if callbacks := context.learner.custom_additions.callbacks:
            self.outputs.run_id = run_id = context.group.broadcast(key)  # only one has the folder
            hooks.append(Callbacks(callbacks, run_id, continued_at))
        if TRIAL in os.environ and is_first:
            hooks.append(Pruning(os.environ[TRIAL], self.validator))
        self._plateau = Plateau(self.validator.monitor)
        hooks += [
            self._plateau,
            EarlyStopping(settings.train, self.validator, continued_at),
            self.checkpointing,
            self.validation,
        ]
        self.trainer = Trainer(context, model, hooks, self.validator.maximises)

    def complete(self) -> None:
        self._fit()
        run = self
        if self.trainer.state.step and mirroring.is_left_open(self.context):
            run = self._better_with_mirrors() or self
            prefix = f"tasks.{self.context.settings.task}.train.augment"
            run.outputs.chosen_on_validation = [f"{prefix}.{key}" for key in MIRROR_KEYS]
        for number in range(2, self.context.settings.seeds + 1):
            run._train_with_seed(number)
        run._write_outputs()

    def _fit(self) -> None:
        if not self.checkpointing.resume(self.trainer) and self.context.continuation:
            self._continue(self.context.continuation)
        self.trainer.fit()

    def _train_with_seed(self, number: int) -> None:
        settings = self.context.settings
        self.context.say(f"Training network {number} of {settings.seeds}, from another seed.")
        seed = stable_hash(settings.seed, number) % 2**31
        outputs = self._trained_again(replace(settings, seed=seed), f"seed-{number}").outputs
        if self.context.group.is_main:
            outputs.save_best(paths.trained_seed(number), self.validator.monitor)

    def _trained_again(self, settings: Settings[Any], name: str) -> "Run":
        context = RunContext.open(settings, self.context.device, self.context.group)
        interrupts = self.checkpointing.interrupts
        run = Run(context, self._folder / name, interrupts, self._chunks, is_first=False)
        run._fit()
        return run

    def _better_with_mirrors(self) -> "Run | None":
        """Train again with the mirrors that do no harm, and return that run if it is better."""
        context, validator, monitor = self.context, self.validator, self.validator.monitor
        plain = validator.best(monitor)
        is_perfect = plain.sets["valid"][monitor] == validator.maximises  # 1, or 0 for an error
        if validator.measures[monitor].is_share and is_perfect:
            context.say(f"No mirroring: it cannot improve on this validation {monitor}.")
            return None
        if (settings := mirroring.with_harmless_mirrors(context, self._best_model())) is None:
            context.say("No mirroring: the labels of the validation split depend on the side.")
            return None
        context.say("Training again with mirroring. To skip this, set augment.reflect.")
        second = self._trained_again(settings, "mirrored")
        best = second.validator.best(monitor)
        gains = validator.cost(best, monitor) < validator.cost(plain, monitor)
        values = [figure(result.sets["valid"][monitor]) for result in (best, plain)]
        context.say(
            f"Validation {monitor} is {values[0]} with mirroring and {values[1]} without, so the "
            f"model {'with' if gains else 'without'} it is kept."
        )
        return second if gains else None

    def _write_outputs(self) -> None:
        best_sets = self._measure_best()
        learner, final = self.context.learner, {}
        if name := learner.final_pass:
            final = learner.final_calibration(
                self.validation.pausably(
                    self.trainer, partial(self.validator.score_whole, name, self._best_model())
                )
            )
        if self.context.group.is_main:
            self.outputs.write(self.trainer, best_sets, final)
            if self.trainer.settings.keep_optimiser and self.trainer.state.step:
                state = self.trainer.state_dict()
                del state["hooks"][TensorBoard.name]  # it holds times
                save_checkpoint(paths.TRAINED_LAST, self._frozen.leave_out(state))

    def _continue(self, continuation: Continuation) -> None:
        trainer, earlier = self.trainer, continuation.earlier
        state, optimisers = trainer.state, trainer.train_step.optimisers
        # A run may have been paused after its last step.
        if continuation.first_step + earlier.is_finished > state.total_steps:
            done = f"{continuation.first_step / state.steps_per_epoch:.4g} epoch(s)"
            raise StageworkError(
                f"train.continue_from: there is nothing left to train after the {done} of "
                f"{earlier.path}. Raise epochs, which counts those too, or train.max_steps."
            )
        trainer.load_state_dict(
            continuation.trainer_state(trainer.model, optimisers, self._frozen, self.validator.kept)
        )
        self.context.say(continuation.describe())
        if self.validator.history:
            self._check_history()
        for result in self.validator.history:
            self._plateau.on_validation(trainer, result)

    def _check_history(self) -> None:
        """Measure the earlier best model again, since settings or code can change its score."""
        validator, model = self.validator, self._best_model()
        noted = validator.best(validator.monitor)
        sets, calibration = self.validation.measure(self.trainer, model)
        before, now = noted.sets["valid"], sets["valid"]
        names = (*validator.kept, "loss")
        if not all(math.isclose(before[name], now[name], rel_tol=1e-3) for name in names):
            self.context.say(
                f"The earlier best model now scores differently: {validator.monitor} is "
                f"{figure(now[validator.monitor])}. The earlier validations are dropped."
            )
            validator.history = []
            validator.record(replace(noted, sets=sets, calibration=calibration), model)

    def _measure_best(self) -> dict[str, dict[str, float]]:
        """Return all measures of the best model. Routine validation skips the costly ones."""
        sets = self.validator.best(self.validator.monitor).sets
        if self.validator.measures.keys() <= sets["valid"].keys():
            return sets
        return self.validation.measure(self.trainer, self._best_model(), everything=True)[0]

    def _best_model(self) -> nn.Module:
        model = build_model(self.context.learner, self.context.settings.model)
        encoders_of(model).start_tuning()
        model.load_state_dict(self.validator.best_weights[self.validator.monitor])
        return model.to(self.context.device).eval()


def train(
    settings: Settings[Any], files: Iterable[Path], check_unchanged: Callable[[], None]
) -> None:
    """Train a model. `check_unchanged` raises if `files`, the code and data, have been edited."""
    device = choose_device()
    set_up(device, settings.train)
    if settings.workload and settings.workload.width:
        keep_few_kernels()
    digests = {path: file_digest(path) for path in files}
    key = run_key(settings, digests)
    chunks = {path.stem: digest for path, digest in digests.items() if path.parent == paths.CHUNKS}
    labels = read_facts(paths.NORMALISER).get("labels", [])
    description = {"settings": settings.of_training(), "chunks": chunks, "labels": labels}
    with (
        report_errors_once(),
        memory_advice(),
        join_group(device) as group,
        Interrupts() as signals,
    ):
        if len(set(group.all_gather(key))) > 1:
            raise StageworkError(
                "the nodes differ in settings, code or data. "
                "Give them the same checkout and chunks."
            )
        with claim(key, description) if group.is_main else nullcontext(Path()) as folder:
            if group.is_main:
                say_settings(settings, device, group.size)
                if settings.reason:
                    say(f"Chose the network {settings.model}, since {settings.reason}.")
            run = Run(RunContext.open(settings, device, group), folder, signals, chunks)
            run.complete()
            check_unchanged()  # before the run's state is deleted
            run.checkpointing.pause_if_signalled(run.trainer)
