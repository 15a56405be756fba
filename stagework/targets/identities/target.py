"""The identity target: train on some people as classes, and verify others by their embeddings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from stagework.config.train import ClassifierTrainSettings
from stagework.devices.chunks import Chunks
from stagework.evaluation.measures import Measure
from stagework.store.columns import Table
from stagework.targets.classes.target import ClassTarget
from stagework.targets.identities.labels import IdentityLabels
from stagework.targets.identities.measures import probes, trials, verification_measures
from stagework.targets.identities.whitening import fit_whitening
from stagework.targets.target import Crop, Mistakes, Outputs, Target
from stagework.task import Batch, Evaluation, Objective


class IdentityTarget(Target[IdentityLabels]):
    monitor = "separation"
    needs_embedding = True
    can_average = False

    def __init__(self, facts: dict[str, Any], settings: ClassifierTrainSettings) -> None:
        super().__init__(facts, settings)
        self._people = ClassTarget(facts, settings)

    def head(self, features: int) -> nn.Module:
        return self._people.head(features)

    def prior(self, input_name: str) -> nn.Module:
        return self._people.prior(input_name)

    def truth(self, chunks: Chunks, rows: np.ndarray, crop: Crop | None = None) -> Batch:
        columns = {name: chunks.take(name, rows) for name in ("identity", "enrols")}
        return self._people.truth(chunks, rows) | columns

    def sampling_weights(self, table: Table) -> np.ndarray | None:
        return self._people.sampling_weights(table)

    def fit_projection(self, train: Table, valid: Table) -> np.ndarray:
        truth = valid.select("identity", "enrols")
        return fit_whitening(train["features"], train, valid["features"], truth)[0]

    def objectives(self) -> dict[str, Objective]:
        return self._people.objectives()

    def predict(self, outputs: Outputs) -> dict[str, Tensor]:
        return {"embedding": outputs["embedding"]}

    def score(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        return {**self.predict(outputs), "identity": batch["identity"], "enrols": batch["enrols"]}

    def measures(self) -> dict[str, Measure]:
        return verification_measures()

    def example_scores(self, results: Table) -> np.ndarray:
        is_right = np.ones(len(results), bool)
        is_right[probes(results)] = trials(results).ranks() == 1
        return is_right

    def report(
        self, evaluation: Evaluation, plots: Path, details: Path, most: int, shown: Sequence[str]
    ) -> Mistakes:
        from stagework.targets.identities.report import report_identities

        return report_identities(evaluation, plots, details, most)


TARGET = IdentityTarget
