"""What every task that gives an example one label has in common."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from stagework.core.labels import label_index
from stagework.core.settings import Sections
from stagework.engine.batches import Chunks
from stagework.scoring.classes import class_measures
from stagework.scoring.measures import Measure
from stagework.task import Batch, Learner, Objective


class Majority(nn.Module):
    """The baseline that answers with the training split's class shares."""

    log_shares: Tensor

    def __init__(self, counts: list[int]) -> None:
        super().__init__()
        self.register_buffer("log_shares", (torch.tensor(counts) / sum(counts)).log())

    def forward(self, batch: Batch) -> Tensor:
        return self.log_shares.expand(len(batch["label"]), -1)


class Classifier(Learner[Sections]):
    """Models give logits. The normaliser has `labels` and `label_counts`, the chunks `label`."""

    @property
    def labels(self) -> list[str]:
        labels: list[str] = self.normaliser.facts["labels"]
        return labels

    @cached_property
    def _class_weights(self) -> np.ndarray | None:
        train: Any = self.settings.train
        if train.class_weights == "balanced":
            counts = np.array(self.normaliser.facts["label_counts"], np.float32)
            return np.asarray(counts.mean() / counts)
        if not train.class_weights:
            return None
        weights = np.ones(len(self.labels), np.float32)
        for label, weight in train.class_weights.items():
            weights[label_index(label, self.labels, "class_weights")] = weight
        return weights

    def labelled(self, chunks: Chunks, rows: np.ndarray) -> Batch:
        """The part of a batch that says what is right, and how much that counts."""
        labels = chunks.table["label"][rows].astype(np.int64)
        batch = {"label": chunks.send(labels)}
        if self._class_weights is not None:
            batch["weight"] = chunks.send(self._class_weights[labels])
        return batch

    def objectives(self) -> dict[str, Objective]:
        train: Any = self.settings.train

        def xent(logits: Tensor, batch: Batch) -> Tensor:
            return functional.cross_entropy(
                logits, batch["label"], reduction="none", label_smoothing=train.label_smoothing
            )

        return {"xent": Objective(xent)}

    def score(self, model: nn.Module, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        return {"label": batch["label"], "probabilities": outputs.softmax(1)}

    def measures(self) -> dict[str, Measure]:
        return class_measures(self.labels)
