"""Find out why a step was not finite, and save what is needed to replay it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from stagework.core import paths
from stagework.core.errors import StageworkError
from stagework.devices.finite import NotFinite, blame_input, tensors_in
from stagework.devices.setup import seed_torch
from stagework.serving.weights import on_host, plain_weights, write_weights
from stagework.task import Batch
from stagework.training.hooks.losses import LossTracker, NonFinite
from stagework.training.outputs import OutputWriter
from stagework.training.trainer import Hook, Trainer

_BATCHES_KEPT = 10


class NanDumps(Hook):
    """Explain a NaN. With `train.debug`, also keep the latest batches and detect anomalies."""

    def __init__(self, run_folder: Path, outputs: OutputWriter, losses: LossTracker) -> None:
        self._folder, self._outputs, self._losses = run_folder, outputs, losses

    def on_fit_start(self, trainer: Trainer) -> None:
        if trainer.settings.debug:
            trainer.context.say(f"The latest batches are kept in {self._folder / 'batches'}")
            # An anomaly would stop one of several processes alone, before it could be reported.
            is_alone = trainer.context.group.size == 1
            trainer.resources.enter_context(torch.autograd.set_detect_anomaly(is_alone))

    def before_forward(self, trainer: Trainer) -> None:
        if trainer.settings.debug and trainer.context.group.is_main:
            step, folder = trainer.state.step, self._folder / "batches"
            dump_batch(folder / f"step-{step + 1}.safetensors", trainer.loader.whole(step))
            (folder / f"step-{step + 1 - _BATCHES_KEPT}.safetensors").unlink(missing_ok=True)

    def on_failure(self, trainer: Trainer, error: Exception) -> None:
        if isinstance(error, RuntimeError) and "returned nan values" in str(error):  # an anomaly
            error = NonFinite(trainer.state.step, f"the gradient from {str(error).split()[1]}")
        if isinstance(error, NonFinite):
            group = trainer.context.group
            explained = self._dump(trainer, error) if group.is_main else SystemExit(1)
            group.barrier()  # until the main process has saved it all
            raise explained from None
        if isinstance(error, NotFinite) and trainer.context.group.is_main:
            raise StageworkError(f"after step {trainer.state.step}, {error} {self._keep_best()}")

    def _keep_best(self) -> str:
        if not self._outputs.validator.history:
            return "No model had been validated yet."
        for place in (self._folder / "failure" / "best", paths.TRAINED_BEST):
            self._outputs.save_best(place, self._outputs.validator.monitor)
        return f"The best model so far is in {self._folder / 'failure' / 'best'}."

    def _dump(self, trainer: Trainer, failure: NonFinite) -> StageworkError:
        """Save what is needed to look into the failure, and say where it is."""
        folder, batch = self._folder / "failure", trainer.loader.whole(failure.step)
        dump_batch(folder / "batch.safetensors", batch)
        saved = f"The batch is in {folder / 'batch.safetensors'}"
        model = trainer.model if self._losses.checks_each_step else None  # else it has moved on
        if model is not None:
            self._outputs.save(folder / "model", plain_weights(model.state_dict()), failure.step)
            saved += f", and the model that met it in {folder / 'model'}"
        seed_torch(trainer.context.device, trainer.context.settings.seed, failure.step, 0)
        source = first_bad_tensor(model, batch)

        kept, advice = self._keep_best(), "Try a lower lr, or train.clip_norm."
        if first_bad_tensor(None, batch):
            chunks = trainer.context.chunks["train"]
            advice = blame_input(chunks, np.arange(len(chunks.table))) or (
                "The data is finite, so the code that makes a batch of it is at fault."
            )
        return StageworkError(
            f"{failure.tensor} is not finite at step {failure.step + 1}; the first bad tensor is "
            f"{source or failure.tensor}. {saved}. {kept} {advice}"
        )


def dump_batch(path: Path, batch: Batch) -> None:
    """Write the batch as safetensors. Its plain numbers become tensors without dimensions."""
    write_weights(path, {name: on_host(torch.as_tensor(value)) for name, value in batch.items()})


def _is_bad(value: Any) -> bool:
    return any(not tensor.isfinite().all() for tensor in tensors_in(value))


def first_bad_tensor(model: nn.Module | None, batch: Batch) -> str | None:
    """Name an input, a weight or a layer's output. Without the model, check only the inputs."""
    suspects = {f"the input '{name}'": value for name, value in batch.items()}
    if model is not None:
        suspects |= {f"the weight {name}": value for name, value in model.state_dict().items()}
    bad = [name for name, value in suspects.items() if _is_bad(value)]
    if model is not None and not bad:
        names = {layer: name or "the model" for name, layer in model.named_modules()}

        def check(layer: nn.Module, inputs: object, output: object) -> None:
            if _is_bad(output):
                bad.append(f"the output of {names[layer]}")

        hooks = [layer.register_forward_hook(check) for layer in names]
        with torch.no_grad():
            model(batch)
        for hook in hooks:
            hook.remove()
    return bad[0] if bad else None
