"""What every task that gives an example one label has in common."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.core.settings import Sections
from stagework.engine.batches import Chunks
from stagework.scoring.classes import class_measures
from stagework.scoring.measures import Measure
from stagework.store.columns import Table
from stagework.store.labels import label_index
from stagework.task import Batch, Learner, Objective


class Majority(nn.Module):
    """The baseline that answers with the training split's class shares."""

    log_shares: Tensor

    def __init__(self, counts: list[int]) -> None:
        super().__init__()
        self.register_buffer(
            "log_shares", (torch.tensor(counts) / sum(counts)).clamp(min=1e-12).log()
        )

    def forward(self, batch: Batch) -> Tensor:
        label = batch["label"]  # one for each example, or for each of its voxels
        return self.log_shares.expand(*label.shape, -1).movedim(-1, 1)


class Classifier(Learner[Sections]):
    """Models give logits. The normaliser has `labels` and `label_counts`, the chunks `label`."""

    baselines: tuple[str, ...] = ("majority",)

    @property
    def labels(self) -> list[str]:
        labels: list[str] = self.normaliser.facts["labels"]
        return labels

    @cached_property
    def class_weights(self) -> np.ndarray | None:
        train: Any = self.settings.train
        if train.class_weights == "balanced":
            counts = np.array(self.normaliser.facts["label_counts"], np.float32)
            return np.asarray(counts.mean() / counts.clip(1))
        if not train.class_weights:
            return None
        weights = np.ones(len(self.labels), np.float32)
        for label, weight in train.class_weights.items():
            weights[label_index(label, self.labels, "class_weights")] = weight
        return weights

    def chances(self, table: Table) -> np.ndarray | None:
        train: Any = self.settings.train
        return 1 / np.bincount(table["label"])[table["label"]] if train.balanced_sampling else None

    def labelled(self, chunks: Chunks, rows: np.ndarray) -> Batch:
        """The part of a batch that says what is right, and how much that counts."""
        labels = chunks.table["label"][rows].astype(np.int64)
        batch = {"label": chunks.send(labels)}
        if self.class_weights is not None:
            batch["weight"] = chunks.send(self.class_weights[labels])
        return batch

    def objectives(self) -> dict[str, Objective]:
        train: Any = self.settings.train

        def xent(logits: Tensor, batch: Batch) -> Tensor:
            """An ensemble's members are the logits' last axis. The label -1 is unknown."""
            logits = torch.atleast_3d(logits)
            labels = batch["label"][:, None].expand(-1, logits.shape[2])
            return functional.cross_entropy(
                logits,
                labels,
                reduction="none",
                ignore_index=-1,
                label_smoothing=train.label_smoothing,
            ).mean(1)

        return {"xent": Objective(xent)}

    def score(self, model: nn.Module, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        return {"label": batch["label"], "probabilities": outputs.softmax(1)}

    def measures(self) -> dict[str, Measure]:
        return class_measures(self.labels)

    def merit(self, results: Table) -> np.ndarray:
        return results["probabilities"].argmax(1) == results["label"]
