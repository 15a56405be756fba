"""The forward pass, backward pass and update. Nothing here waits for the device."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from stagework.config.settings import Settings
from stagework.devices.precision import (
    attention_kernels,
    mixed_precision,
    spare_from_autocast,
    step_precision,
)
from stagework.devices.setup import avoid_wrong_gradients, seed_torch
from stagework.evaluation.loss import Loss
from stagework.task import Batch, Learner
from stagework.training.distributed.process_group import ProcessGroup, data_parallel
from stagework.training.loader import MicroBatch
from stagework.training.optimisers import OptimiserChain
from stagework.training.schedules import UNSCHEDULED, RunLength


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
        length: RunLength = UNSCHEDULED,
        maximises: bool = False,
    ) -> None:
        """`maximises` says whether a higher value of the monitored measure is better."""
        self.settings, self.model, self.device, self.group = settings, model, device, group
        self.loss, self._augmentations = Loss(learner), learner.custom_additions.augmentations
        self._trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._forward: Any = model
        self._local_pass: Callable[[], AbstractContextManager[None]] = nullcontext
        if group.size > 1 and self._trained:
            self._forward = data_parallel(model)
            self._local_pass = self._forward.no_sync
        if settings.train.compile:
            self._forward = torch.compile(self._forward)
        self.optimisers = OptimiserChain(model, settings, length, maximises)
        self._precision = step_precision(settings, device)
        spare_from_autocast(model, device, self._precision)
        avoid_wrong_gradients(model, device)

    def _pass(self, batch: Batch, items: Tensor | int, is_real: bool = True) -> Tensor:
        """Add the batch's gradients to the parameters', and return its objectives' totals."""
        for augment in self._augmentations:  # here, so that they may use torch's random numbers
            batch = augment(batch)
        with mixed_precision(self.device, self._precision):
            totals = self.loss.totals(self._forward(batch), batch)
        totals = totals if is_real else totals * 0
        # DistributedDataParallel averages the gradients, and these shares must add up.
        loss = self.loss.reduce(totals, items) * self.group.size
        torch.autograd.backward(self.optimisers.scaler.scale(loss))
        return totals.detach()

    def _items(self, parts: list[MicroBatch], examples: int) -> Tensor | int:
        if "weight" not in parts[0].batch:
            return examples
        weights = torch.stack([part.batch["weight"].sum() * bool(len(part.rows)) for part in parts])
        return self.group.all_sum(weights.sum()).clamp(min=1e-12)

    def _passes(self, step: int, parts: list[MicroBatch], items: Tensor | int) -> Tensor:
        shares = []
        for part in parts:
            seed_torch(self.device, self.settings.seed, step, part.number)
            with (
                nullcontext() if part is parts[-1] else self._local_pass(),
                attention_kernels(self.device, self._precision),
            ):
                shares.append(self._pass(part.batch, items, bool(len(part.rows))))
        return sum(shares[1:], shares[0]) / items

    def backward(self, step: int, parts: list[MicroBatch], examples: int) -> StepRecord:
        """Accumulate the gradients of the step, which has `examples` over all processes."""
        for parameter in self._trained.values():
            parameter.grad = None
        objectives = self._passes(step, parts, self._items(parts, examples))
        self.optimisers.unscale()
        self._closure = partial(self._again, step, parts, examples)
        gradients = {name: p.grad for name, p in self._trained.items() if p.grad is not None}
        norms = torch.stack(torch._foreach_norm(list(gradients.values())))
        return StepRecord(step, objectives, list(gradients), norms)

    def _again(self, step: int, parts: list[MicroBatch], examples: int) -> Tensor:
        """Compute the step's loss and gradients anew, for an optimiser such as L-BFGS."""
        self.model.zero_grad()
        items = self._items(parts, examples)
        loss = self.loss.reduce(self._passes(step, parts, items) * items, items)
        if limit := self.settings.train.clip_norm:
            nn.utils.clip_grad_norm_(self._trained.values(), limit)
        return self.group.all_sum(loss)

    def update(self, record: StepRecord, lr_scale: float = 1.0) -> None:
        if limit := self.settings.train.clip_norm:
            norm = torch.linalg.vector_norm(record.gradient_norms)
            if not norm.is_cpu or not norm.item() < limit:  # only a CPU can look without waiting
                nn.utils.clip_grads_with_norm_(self._trained.values(), limit, norm)
        self.optimisers.step(record.step, lr_scale, self._closure)
