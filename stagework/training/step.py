"""The forward pass, backward pass and update. Nothing here waits for the device."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stagework.config.settings import Settings
from stagework.models.loss import Loss
from stagework.runtime.devices import seed_torch
from stagework.task import Learner
from stagework.training.distributed.process_group import ProcessGroup
from stagework.training.loader import MicroBatch
from stagework.training.optim.optimisers import OptimiserChain


@dataclass(frozen=True)
class StepRecord:
    """A step's losses and gradient norms. They stay on the device until they are logged."""

    step: int
    objectives: Tensor  # this process's share of each objective's mean
    parameters: list[str]
    gradient_norms: Tensor  # one for each of `parameters`


class TrainStep:
    def __init__(
        self,
        settings: Settings[Any],
        learner: Learner[Any],
        model: nn.Module,
        device: torch.device,
        group: ProcessGroup,
    ) -> None:
        self.settings, self.model, self.device, self.group = settings, model, device, group
        self.loss, self._augmentations = Loss(learner), learner.custom_additions.augmentations
        self._trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._forward: Any = model
        self._local_pass: Callable[[], AbstractContextManager[None]] = nullcontext
        if group.size > 1 and self._trained:
            # Looking for unused parameters also keeps the buckets, and so the order of the
            # sums, the same after a resume.
            self._forward = DistributedDataParallel(model, find_unused_parameters=True)
            self._local_pass = self._forward.no_sync
        if settings.train.compile:
            self._forward = torch.compile(self._forward)
        self.optimisers = OptimiserChain(model, settings, device)

    def forward(self, step: int, part: MicroBatch) -> Tensor:
        seed_torch(self.device, self.settings.seed, step, part.number)
        batch = part.batch
        for augment in self._augmentations:  # here, so that they may use torch's random numbers
            batch = augment(batch)
        dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(self.settings.train.precision)
        with torch.autocast(self.device.type, dtype) if dtype else nullcontext():
            totals = self.loss.totals(self._forward(batch), batch)
        return totals if len(part.rows) else totals * 0

    def backward(self, step: int, parts: list[MicroBatch], examples: int) -> StepRecord:
        """Accumulate the gradients of the step, which has `examples` over all processes."""
        items: Tensor | int = examples
        if "weight" in parts[0].batch:
            weights = torch.stack(
                [part.batch["weight"].sum() * bool(len(part.rows)) for part in parts]
            )
            items = self.group.all_sum(weights.sum()).clamp(min=1e-12)
        for parameter in self._trained.values():
            parameter.grad = None
        shares = []
        for part in parts:
            with nullcontext() if part is parts[-1] else self._local_pass():
                totals = self.forward(step, part)
                # DistributedDataParallel averages the gradients, and these shares must add up.
                loss = self.loss.reduce(totals, items) * self.group.size
                torch.autograd.backward(self.optimisers.scaler.scale(loss))
            shares.append(totals.detach())
        self.optimisers.unscale()
        gradients = {name: p.grad for name, p in self._trained.items() if p.grad is not None}
        norms = torch.stack(torch._foreach_norm(list(gradients.values())))
        return StepRecord(step, sum(shares[1:], shares[0]) / items, list(gradients), norms)

    def update(self, record: StepRecord, lr: float) -> None:
        if limit := self.settings.train.clip_norm:
            norm = torch.linalg.vector_norm(record.gradient_norms)
            if not norm.is_cpu or not norm.item() < limit:  # only a CPU can look without waiting
                nn.utils.clip_grads_with_norm_(self._trained.values(), limit, norm)
        self.optimisers.step(lr)
