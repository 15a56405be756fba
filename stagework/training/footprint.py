"""Whether a step of fine-tuning fits in memory, worked out before the first one is taken."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config.settings import Settings
from stagework.devices.chunks import Chunks
from stagework.devices.memory import require_memory
from stagework.devices.precision import mixed_precision, step_precision
from stagework.task import Batch, Learner

_ADVICE = (
    "Halve batch_size and double train.accumulate, which gives the same steps; or use model=lora, "
    "model=probe or a smaller encoder."
)


def check_step_fits(
    model: nn.Module, settings: Settings[Any], learner: Learner[Any], chunks: Chunks, processes: int
) -> None:
    """Count a gradient and two moments for each trained weight, and a batch of the longest row."""
    lengths = learner.lengths(chunks.table)
    longest = np.array([0 if lengths is None else lengths.argmax()])
    rows = min(-(-settings.batch_size // processes), len(chunks.table))
    with mixed_precision(chunks.device, step_precision(settings, chunks.device)):
        one, two = (
            _kept_for_backward(model, learner.batch(chunks, longest.repeat(n), None))
            for n in (1, 2)
        )
    activations = one + (rows - 1) * (two - one)  # the weights' copies in bf16 count only once
    state = 3 * sum(weight.nbytes for weight in model.parameters() if weight.requires_grad)
    require_memory(state + activations, chunks.device, f"model={settings.model}", _ADVICE)


def _kept_for_backward(model: nn.Module, batch: Batch) -> int:
    sizes: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        sizes[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(batch)
    weights = {weight.untyped_storage().data_ptr() for weight in model.state_dict().values()}
    return sum(size for place, size in sizes.items() if place not in weights)
