"""Call a project's custom callbacks, through an interface that stays the same between releases."""

from collections.abc import Callable, Mapping
from typing import Any

from stagework.config.settings import flattened
from stagework.serving.additions import RunView
from stagework.training.trainer import Hook, Trainer
from stagework.training.validation import ValidationResult


class TrainingView(RunView):
    """What a callback sees of the run while it trains."""

    def __init__(self, trainer: Trainer, hook: "Callbacks") -> None:
        super().__init__(hook.run_id, hook.settings, trainer.model, trainer.context.group.is_main)
        state = trainer.state
        self.step, self.epoch, self.total_steps = state.step, state.epoch, state.total_steps
        self.lr, self.train_loss = trainer.lr, hook.train_loss
        self._hook = hook

    def stop(self, reason: str) -> None:
        """End the run after this step, as early stopping does."""
        self._hook.stop_reason = str(reason) or "a callback stopped it"


class Callbacks(Hook):
    name = "callbacks"

    def __init__(
        self, makers: Mapping[str, Callable[[], Any]], run_id: str, continued_at: int
    ) -> None:
        """`continued_at` is the step at which a finished run was continued, or -1."""
        self._callbacks = {name: make() for name, make in makers.items()}
        self.run_id, self._continued_at = run_id, continued_at
        self.stop_reason: str | None = None
        self.train_loss: float | None = None

    def _call(self, event: str, trainer: Trainer, *arguments: object) -> None:
        for callback in self._callbacks.values():
            if method := getattr(callback, event, None):
                method(TrainingView(trainer, self), *arguments)
        # One process may know what the others do not, and all must end together.
        group = trainer.context.group
        if group.all_max(self.stop_reason is not None):
            self.stop_reason = next(filter(None, group.all_gather(self.stop_reason)))
            trainer.state.stop_reason = self.stop_reason

    def on_fit_start(self, trainer: Trainer) -> None:
        self.settings = flattened(trainer.context.settings.of_training())
        if trainer.state.step == self._continued_at:
            self.stop_reason = None
        self._call("on_start", trainer)

    def after_step(self, trainer: Trainer) -> None:
        self._call("on_step", trainer)

    def on_validation(self, trainer: Trainer, result: ValidationResult) -> None:
        self.train_loss = result.training.get("train_loss")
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
        return {"stop_reason": self.stop_reason, "train_loss": self.train_loss, "states": states}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stop_reason = state["stop_reason"]
        self.train_loss = state.get("train_loss")
        for name in state["states"].keys() & self._callbacks.keys():
            self._callbacks[name].load_state_dict(state["states"][name])
