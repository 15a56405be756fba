"""One training step. Nothing here reads a value back from the device."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stagework.core.settings import Settings
from stagework.engine.batches import Chunks, Draws, Order
from stagework.engine.devices import seed_torch
from stagework.engine.objectives import Loss
from stagework.engine.optimisers import build_optimisers
from stagework.engine.team import Team
from stagework.task import Batch, Learner

_READY_BYTES, _READY_STEPS = 1 << 23, 8


@dataclass(frozen=True)
class Part:
    """What one process puts through the model at once."""

    number: int  # within the step, across the team
    batch: Batch
    rows: np.ndarray  # empty if the step ran out of rows and `batch` is a stand-in


class Feed:
    """Divides each step's batch among the processes and their accumulated parts."""

    def __init__(
        self, settings: Settings[Any], learner: Learner[Any], chunks: Chunks, team: Team
    ) -> None:
        self.learner, self.chunks, self.team = learner, chunks, team
        self.accumulate = settings.train.accumulate
        rows, lengths = learner.rows(chunks.table), learner.lengths(chunks.table)
        rows = np.tile(rows, max(1, -(-settings.train.min_epoch_examples // len(rows))))
        size = settings.batch_size * self.accumulate
        self.order = Order(rows, lengths, size, settings.seed, learner.chances(chunks.table))
        self._ready: dict[int, list[Part]] = {}
        self._ahead: dict[int, Future[list[Part]]] = {}
        self._worker: ThreadPoolExecutor | None = None
        if chunks.device.type == "cuda" and not chunks.resident:
            self.prefetch(lambda: torch.cuda.set_device(chunks.device))

    def prefetch(self, set_up_thread: Callable[[], None] | None = None) -> None:
        """From now on, gather the next step's batch while this one is computed."""
        self._worker = ThreadPoolExecutor(1, initializer=set_up_thread)

    def whole(self, step: int) -> Batch:
        """The step's batch, undivided."""
        rows = self.order.at(step)
        return self.learner.batch(
            self.chunks, rows, Draws(self.order.seed, step, len(rows), slice(None))
        )

    def parts(self, step: int) -> list[Part]:
        if self._worker is not None:
            current = self._ahead.get(step) or self._worker.submit(self._gather, step)
            self._ahead = {step + 1: self._worker.submit(self._gather, step + 1)}
            return current.result()
        if step not in self._ready:
            # A step leaves the processor's caches cold, so small batches are cheaper in a row.
            self._ready = {step: self._gather(step)}
            size = sum(
                getattr(value, "nbytes", 0)
                for part in self._ready[step]
                for value in part.batch.values()
            )
            for later in range(step + 1, step + min(_READY_BYTES // max(size, 1), _READY_STEPS)):
                self._ready[later] = self._gather(later)
        return self._ready.pop(step)

    def _gather(self, step: int) -> list[Part]:
        rows = self.order.at(step)
        count = self.accumulate * self.team.size
        parts = []
        for number in range(self.team.rank, count, self.team.size):
            share = slice(len(rows) * number // count, len(rows) * (number + 1) // count)
            # Every process must run every pass, so one without rows borrows the first.
            used = share if share.stop > share.start else slice(1)
            draws = Draws(self.order.seed, step, len(rows), used)
            parts.append(
                Part(number, self.learner.batch(self.chunks, rows[used], draws), rows[share])
            )
        self.chunks.keep_budget()
        return parts


@dataclass(frozen=True)
class StepRecord:
    """Still on the device, to be read when that costs nothing."""

    step: int
    objectives: Tensor  # this process's share of each objective's mean
    parameters: list[str]
    gradient_norms: Tensor  # one for each of `parameters`


class Stepper:
    def __init__(
        self,
        settings: Settings[Any],
        learner: Learner[Any],
        model: nn.Module,
        device: torch.device,
        team: Team,
    ) -> None:
        self.settings, self.model, self.device, self.team = settings, model, device, team
        self.loss = Loss(learner)
        self._trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._forward: Any = model
        if team.size > 1:
            # Looking for unused parameters also keeps the buckets, and so the order of the
            # sums, the same after a resume.
            self._forward = DistributedDataParallel(model, find_unused_parameters=True)
        self._local_pass = self._forward.no_sync if team.size > 1 else nullcontext
        if settings.train.compile:
            self._forward = torch.compile(self._forward)
        self.scaler = torch.amp.GradScaler(device.type, enabled=settings.train.precision == "fp16")
        self.use_link(0)

    def use_link(self, link: int) -> None:
        """Start on the chain's optimiser with this number."""
        train = self.settings.train
        self.link = link
        self.base_rate = train.optimiser[link].lr or self.settings.lr
        self.optimisers = build_optimisers(self.model, train.optimiser[link], train.weight_decay)

    def forward(self, step: int, part: Part) -> Tensor:
        seed_torch(self.device, self.settings.seed, step, part.number)
        dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(self.settings.train.precision)
        with torch.autocast(self.device.type, dtype) if dtype else nullcontext():
            totals = self.loss.totals(self._forward(part.batch), part.batch)
        return totals if len(part.rows) else totals * 0

    def backward(self, step: int, parts: list[Part], examples: int) -> StepRecord:
        """Leave the gradients of the whole step on the parameters."""
        items: Tensor | int = examples
        if "weight" in parts[0].batch:
            weights = torch.stack(
                [part.batch["weight"].sum() * bool(len(part.rows)) for part in parts]
            )
            items = self.team.sum(weights.sum()).clamp(min=1e-12)
        for parameter in self._trained.values():
            parameter.grad = None
        shares = []
        for part in parts:
            with nullcontext() if part is parts[-1] else self._local_pass():
                totals = self.forward(step, part)
                # DistributedDataParallel averages the gradients, and these shares must add up.
                loss = self.loss.reduce(totals, items) * self.team.size
                torch.autograd.backward(self.scaler.scale(loss))
            shares.append(totals.detach())
        for optimiser in self.optimisers:
            self.scaler.unscale_(optimiser)
        gradients = {name: p.grad for name, p in self._trained.items() if p.grad is not None}
        norms = torch.stack(torch._foreach_norm(list(gradients.values())))
        return StepRecord(step, sum(shares[1:], shares[0]) / items, list(gradients), norms)

    def update(self, record: StepRecord, rate: float) -> None:
        if limit := self.settings.train.clip_norm:
            norm = torch.linalg.vector_norm(record.gradient_norms)
            if not norm.is_cpu or not norm.item() < limit:  # only a CPU can look without waiting
                nn.utils.clip_grads_with_norm_(self._trained.values(), limit, norm)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate
            self.scaler.step(optimiser)
        self.scaler.update()

    def state(self) -> dict[str, Any]:
        return {
            "link": self.link,
            "optimisers": [optimiser.state_dict() for optimiser in self.optimisers],
            "scaler": self.scaler.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.use_link(state["link"])
        for optimiser, saved in zip(self.optimisers, state["optimisers"], strict=True):
            # The groups' options follow from the settings and this device, not from the file.
            optimiser.load_state_dict({**optimiser.state_dict(), "state": saved["state"]})
            # A fused kernel walks memory in order, so its moments must be laid out as the weights
            # are. Files hold them contiguous, and convolutions' weights are not.
            for parameter, kept in optimiser.state.items():
                for name, value in kept.items():
                    if isinstance(value, Tensor) and value.ndim and value.shape == parameter.shape:
                        kept[name] = torch.empty_like(parameter).copy_(value)
        self.scaler.load_state_dict(state["scaler"])
