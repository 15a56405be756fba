"""The training loop, and the interface of the hooks that do everything around it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn

from stagework.training.context import RunContext
from stagework.training.initialise import set_training
from stagework.training.schedules import RunLength
from stagework.training.step import StepRecord, TrainStep
from stagework.training.validation import ValidationResult


@dataclass
class RunState:
    """How far the run has come.

    A hook steers the run by changing `lr_scale` or `stop_reason`. Checkpoints hold neither, so
    after a resume it sets them again in `on_fit_start`, from its own state.
    """

    steps_per_epoch: int
    total_steps: int
    step: int = 0  # the number of finished steps
    lr_scale: float = 1.0
    stop_reason: str | None = None

    @property
    def epoch(self) -> float:
        return self.step / self.steps_per_epoch

    @property
    def is_finished(self) -> bool:
        return self.step >= self.total_steps or self.stop_reason is not None


class Hook:
    """Override any of these. The trainer calls its hooks in their order, in every process.

    A hook with a `name` has its state saved in checkpoints, and loaded before `on_fit_start`.
    """

    name: ClassVar[str | None] = None

    def on_fit_start(self, trainer: Trainer) -> None:
        """Before the first step of a new or a resumed run."""

    def before_step(self, trainer: Trainer) -> None:
        """Before the step's batch is gathered."""

    def before_forward(self, trainer: Trainer) -> None:
        """The batch is ready."""

    def after_backward(self, trainer: Trainer, record: StepRecord) -> None:
        """The gradients are on the parameters, and are not yet clipped or applied."""

    def after_step(self, trainer: Trainer) -> None:
        """The weights are updated, and `trainer.state.step` counts this step."""

    def on_log(self, trainer: Trainer, values: dict[str, float]) -> None:
        """Every `train.log_every_steps`, with the mean loss, the learning rate and the speed."""

    def on_validation(self, trainer: Trainer, result: ValidationResult) -> None:
        """A validation has ended."""

    def on_failure(self, trainer: Trainer, error: Exception) -> None:
        """The loop is ending with this error. The hook may raise a clearer one."""

    def on_fit_end(self, trainer: Trainer) -> None:
        """The run has reached its limit or has stopped early."""

    def state_dict(self) -> dict[str, Any]:
        """Return tensors and JSON values, in nested dictionaries and lists."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what `state_dict` returned."""


class Trainer:
    def __init__(
        self, context: RunContext, model: nn.Module, hooks: Sequence[Hook], maximises: bool = False
    ) -> None:
        """`maximises` says whether a higher value of the monitored measure is better."""
        self.context, self.model, self.hooks = context, model, list(hooks)
        self.settings = train = context.settings.train
        self.evaluated_model = model  # what is validated and saved; averaging replaces it
        self.resources = ExitStack()  # what hooks put here is closed when `fit` ends
        self.loader = context.loader()
        steps_per_epoch = self.loader.sampler.steps_per_epoch
        most = context.settings.epochs * steps_per_epoch
        is_trainable = any(parameter.requires_grad for parameter in model.parameters())
        total_steps = min(most, train.max_steps or most) if is_trainable else 0
        self.state = RunState(steps_per_epoch, total_steps)
        length = RunLength(steps_per_epoch, total_steps)
        self.train_step = TrainStep(
            context.settings,
            context.learner,
            model,
            context.device,
            context.group,
            length,
            maximises,
        )

    def fit(self) -> None:
        state = self.state
        with self.resources:
            try:
                self.call_hooks("on_fit_start")
                set_training(self.model)
                while not state.is_finished:
                    self.call_hooks("before_step")
                    batches = self.loader.micro_batches(state.step)
                    self.call_hooks("before_forward")
                    examples = self.loader.batch_size(state.step)
                    record = self.train_step.backward(state.step, batches, examples)
                    self.call_hooks("after_backward", record)
                    self.train_step.update(record, state.lr_scale)
                    state.step += 1
                    self.call_hooks("after_step")
                self.call_hooks("on_fit_end")
            except Exception as error:
                self.call_hooks("on_failure", error)
                raise

    def call_hooks(self, event: str, *arguments: object) -> None:
        for hook in self.hooks:
            getattr(hook, event)(self, *arguments)

    @property
    def lr(self) -> float:
        """The learning rate of the latest step, with any halving on a plateau."""
        return self.train_step.optimisers.lr * self.state.lr_scale

    def state_dict(self) -> dict[str, Any]:
        return {
            "step": self.state.step,
            "model": self.model.state_dict(),
            "optimisers": self.train_step.optimisers.state_dict(),
            "hooks": {hook.name: hook.state_dict() for hook in self.hooks if hook.name},
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.state.step = saved["step"]
        self.model.load_state_dict(saved["model"])
        self.train_step.optimisers.load_state_dict(saved["optimisers"], saved["step"])
        for hook in self.hooks:
            if hook.name in saved["hooks"]:
                hook.load_state_dict(saved["hooks"][hook.name])
