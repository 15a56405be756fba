"""A target with an answer for each word or pixel, in torch. Its losses are those of scans."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from stagework.devices.chunks import Chunks
from stagework.devices.finite import NotFinite
from stagework.devices.precision import without_tf32
from stagework.evaluation.measures import MOST_CLASSES_LISTED, Measure
from stagework.inputs.input import Arrays
from stagework.store.batching import batches_in_order
from stagework.store.columns import Table
from stagework.store.identity import VOID
from stagework.targets.masks.objectives import OVERLAPS, voxel_xent
from stagework.targets.position_labels import PositionLabels
from stagework.targets.target import Crop, Outputs, Run, Target
from stagework.task import Batch, Calibration, Evaluation, Objective

if TYPE_CHECKING:
    from stagework.supervised.learner import SupervisedLearner

LabelsType = TypeVar("LabelsType", bound=PositionLabels)
Ratio = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class CountedBaseline(nn.Module):
    """A baseline that is fitted by counting in the training rows."""

    @abstractmethod
    def fit(self, train: Table) -> None: ...


class PositionTarget(Target[LabelsType]):
    can_average = False
    learner: "SupervisedLearner[Any]"  # which sets it
    column: str  # of the chunks, with the number of each position's right output

    @cached_property
    def weights(self) -> np.ndarray | None:
        """Each output's weight in the loss, if not all count alike."""
        return None

    def truth(self, chunks: Chunks, rows: np.ndarray, crop: Crop | None = None) -> Batch:
        assert crop
        weights = {} if self.weights is None else {"class_weights": chunks.send(self.weights)}
        return {"label": crop(self.column), VOID: chunks.send(np.ones(len(rows), bool)), **weights}

    def objectives(self) -> dict[str, Objective]:
        xent = partial(voxel_xent, smoothing=self.settings.label_smoothing)
        return {"xent": Objective(xent), **OVERLAPS}

    def predict(self, outputs: Outputs) -> dict[str, Tensor]:
        return {"probabilities": outputs["logits"].float().softmax(1)}

    def score(self, outputs: Outputs, batch: Batch) -> dict[str, Tensor]:
        """Return nothing: the truth in a batch is only the part that training needs."""
        return {}

    def counts(self, answers: Sequence[np.ndarray], chunks: Table, rows: np.ndarray) -> np.ndarray:
        pairs = zip(answers, rows.tolist(), strict=True)
        return np.stack([self.labels.counts_of(answer, chunks, row) for answer, row in pairs])

    def decoded(
        self, outputs: Outputs, chunks: Table, rows: np.ndarray, chosen: Calibration
    ) -> list[np.ndarray]:
        probabilities = self.predict(outputs)["probabilities"].cpu().numpy()
        return self.labels.answers(probabilities, chunks, rows, chosen)

    def score_against(self, outputs: Outputs, chunks: Table, rows: np.ndarray) -> Arrays:
        return {"counts": self.counts(self.decoded(outputs, chunks, rows, {}), chunks, rows)}

    @torch.no_grad()
    @without_tf32()
    def answers_of(self, run: Run, rows: np.ndarray) -> list[np.ndarray]:
        learner, table, answers = run.learner, run.chunks.table, dict[int, np.ndarray]()
        for batch in batches_in_order(rows, learner.lengths(table), learner.score_batch_size):
            inputs = learner.inputs(run.chunks, batch, None)
            outputs = learner.outputs_of_rows(run.model(inputs), inputs)
            if not outputs["logits"].isfinite().all():
                raise NotFinite("the model's outputs are not finite. Train it with a lower lr.")
            decoded = self.decoded(outputs, table, batch, learner.calibration)
            answers |= dict(zip(batch.tolist(), decoded, strict=True))
        return [answers[row] for row in rows.tolist()]

    def answers_in(self, evaluation: Evaluation, rows: np.ndarray) -> list[np.ndarray]:
        """Predict some test rows again, since the results keep only their counts."""
        return self.answers_of(Run(self.learner, evaluation.model, evaluation.chunks), rows)

    def predictions(self, runs: Sequence[Run], calibration: Calibration) -> Table:
        rows = np.arange(len(runs[0].chunks.table))
        return Table({"answer": self.answers_of(runs[0], rows), "row": rows})

    def rescored(self, results: Table, predictions: Table, chunks: Table) -> Table:
        return Table({"counts": self.counts(list(predictions["answer"]), chunks, results["row"])})


def ratios(ratio: Ratio, counts: np.ndarray) -> np.ndarray:
    """Apply it to counts whose last two axes are those of `counts_of`. NaN stands for 0 / 0."""
    part, whole = ratio(*np.moveaxis(counts, -2, 0))
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def mean_of_defined(values: np.ndarray) -> float:
    return float(values[~np.isnan(values)].mean()) if not np.isnan(values).all() else np.nan


def of_each_class(families: Mapping[str, Ratio], classes: Sequence[str]) -> dict[str, Measure]:
    """Return each ratio for each class, from the counts of all rows. The first family is listed."""

    def measure(ratio: Ratio, number: int, is_minor: bool) -> Measure:
        def compute(results: Table) -> float:
            return float(ratios(ratio, results["counts"][..., number, None].sum(0))[0])

        return Measure(compute, is_share=True, is_of_class=True, is_minor=is_minor)

    return {
        f"{name}.{label}": measure(
            ratio, number, place > 0 or len(classes) > 2 * MOST_CLASSES_LISTED
        )
        for place, (name, ratio) in enumerate(families.items())
        for number, label in enumerate(classes)
    }
