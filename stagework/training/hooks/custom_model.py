"""Point at the user's `build` when its model fails inside torch, or returns the wrong thing."""

import inspect
import os

from stagework.config import registry
from stagework.core.errors import StageworkError, mistake_in_custom_code
from stagework.training.trainer import Hook, Trainer

_OF_A_MISFIT = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class CustomModelErrors(Hook):
    def on_failure(self, trainer: Trainer, error: Exception) -> None:
        settings, learner = trainer.context.settings, trainer.context.learner
        is_misfit = isinstance(error, _OF_A_MISFIT) and "memory" not in str(error).lower()
        if trainer.state.step or not is_misfit or mistake_in_custom_code(error):
            return
        builders = [registry.run_file(path).build for path in registry.model_files(settings.model)]
        builders += [learner.build] if registry.task_files(settings.task) else []
        for build in filter(inspect.isroutine, builders[:1]):
            code = build.__code__  # type: ignore[union-attr]
            raise StageworkError(
                f"{os.path.relpath(code.co_filename)}, line {code.co_firstlineno}: the first step "
                f"fails with the model that is built here. {type(error).__name__}: {error}\n"
                "A model is called with a dictionary. docs/extending.md says what it must return."
            ) from error
