"""Call a project's custom callbacks, through an interface that stays the same between releases."""

from typing import Any

from torch import nn

from stagework.core.errors import StageworkError, choices
from stagework.training.trainer import Hook, Trainer
from stagework.training.validation import ValidationResult

_EVENTS = ("on_start", "on_step", "on_validation", "on_end")


class RunView:
    """What a callback sees of the run."""

    def __init__(self, trainer: Trainer, hook: "Callbacks") -> None:
        state = trainer.state
        self.model: nn.Module = trainer.model
        self.step, self.epoch, self.total_steps = state.step, state.epoch, state.total_steps
        self.is_main = trainer.context.group.is_main
        self._hook = hook

    def stop(self, reason: str) -> None:
        """End the run after this step, as early stopping does."""
        self._hook.stop_reason = str(reason) or "a callback stopped it"


class Callbacks(Hook):
    name = "callbacks"

    def __init__(self, classes: dict[str, type], continued_at: int) -> None:
        """`continued_at` is the step at which a finished run was continued, or -1."""
        for name, callback_class in classes.items():
            for event in (event for event in dir(callback_class) if event.startswith("on_")):
                if event not in _EVENTS:
                    raise StageworkError(
                        f"the Callback of {name}.py has a method {event}, which is never called. "
                        + choices(event, _EVENTS)
                    )
        self._callbacks = {name: callback_class() for name, callback_class in classes.items()}
        self._continued_at = continued_at
        self.stop_reason: str | None = None

    def _call(self, event: str, trainer: Trainer, *arguments: object) -> None:
        for callback in self._callbacks.values():
            if method := getattr(callback, event, None):
                method(RunView(trainer, self), *arguments)
        # One process may know what the others do not, and all must end together.
        group = trainer.context.group
        if group.all_max(self.stop_reason is not None):
            self.stop_reason = next(filter(None, group.all_gather(self.stop_reason)))
            trainer.state.stop_reason = self.stop_reason

    def on_fit_start(self, trainer: Trainer) -> None:
        if trainer.state.step == self._continued_at:
            self.stop_reason = None
        self._call("on_start", trainer)

    def after_step(self, trainer: Trainer) -> None:
        self._call("on_step", trainer)

    def on_validation(self, trainer: Trainer, result: ValidationResult) -> None:
        self._call("on_validation", trainer, dict(result.sets["valid"]))

    def on_fit_end(self, trainer: Trainer) -> None:
        self._call("on_end", trainer)

    def state_dict(self) -> dict[str, Any]:
        stateful = {
            name: callback
            for name, callback in self._callbacks.items()
            if hasattr(callback, "state_dict")
        }
        states = {name: callback.state_dict() for name, callback in stateful.items()}
        return {"stop_reason": self.stop_reason, "states": states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stop_reason = state["stop_reason"]
        for name in state["states"].keys() & self._callbacks.keys():
            self._callbacks[name].load_state_dict(state["states"][name])
