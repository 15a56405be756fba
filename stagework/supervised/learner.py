"""A learner made of an input, which the task supplies, and a target."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config.train import ClassifierTrainSettings, ObjectiveSettings, TrainSettings
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.devices.finite import BROKEN, is_broken
from stagework.evaluation.measures import Measure
from stagework.evaluation.scoring import map_batches
from stagework.store.batching import BatchRng
from stagework.store.columns import Ragged, Table
from stagework.store.labels import label_kind
from stagework.store.normaliser import Normaliser
from stagework.targets.classes.target import ClassTarget
from stagework.targets.multilabel.target import MultilabelTarget
from stagework.targets.numbers.target import NumberTarget
from stagework.targets.target import ExampleTarget, Outputs, Target
from stagework.task import Batch, Calibrated, Calibration, Learner, Objective, Sections

_TARGETS: dict[str, Callable[[dict[str, Any], ClassifierTrainSettings], ExampleTarget]] = {
    "class": ClassTarget,
    "multilabel": MultilabelTarget,
    "number": NumberTarget,
}


def make_target(facts: dict[str, Any], settings: TrainSettings) -> ExampleTarget:
    """The target for the kind of label that `fit_labels` found."""
    if not isinstance(settings, ClassifierTrainSettings):  # a project's own task need not have them
        settings = ClassifierTrainSettings.model_validate({"calibrate": settings.calibrate})
    return _TARGETS[label_kind(facts)](facts, settings)


class _GivenColumns(Chunks):
    """Stands in for the chunks while a graph is exported. Whole rows can be taken, and no more."""

    def __init__(self, column: Callable[[str], Tensor], known: Any) -> None:
        self._column, self._known, self.rows = column, known, np.zeros(1, np.int64)
        self.names: dict[str, None] = {}
        self.device, self.table = torch.device("cpu"), Table({})

    def take(self, column: str, index: np.ndarray) -> Tensor:
        if index is not self.rows or isinstance(self._known[column], Ragged):
            raise KeyError(column)
        self.names[column] = None
        return self._column(column)

    def read(self, column: str, index: np.ndarray) -> np.ndarray:
        raise KeyError(column)


class SupervisedLearner(Learner[Sections], Calibrated):
    """A task implements `inputs`. All that concerns the answers is passed on to the target."""

    embeddings_suffice = False  # a probe sets it, and its batches then hold nothing else
    free_axes: tuple[int, ...] = (0,)  # those of an exported graph's inputs that may vary

    def __init__(
        self, settings: Sections, normaliser: Normaliser, target: Target | None = None
    ) -> None:
        super().__init__(settings, normaliser)
        self.target = target or make_target(normaliser.facts, settings.train)
        self.monitor = self.monitor or self.target.monitor
        self.baselines = (self.target.trivial_baseline, *self.baselines)
        self.calibrates = self.target.calibrates
        self.needs_calibration = self.target.needs_calibration
        if type(self).example_scores is SupervisedLearner.example_scores:
            self.example_score_name = self.target.example_score_name

    @property
    def labels(self) -> list[str]:
        return self.normaliser.facts.get("labels", [])

    def build_baseline(self, name: str) -> nn.Module:
        if name != self.target.trivial_baseline:
            return self.build(name)
        return self.build("majority") if "majority" in self.models else self.target.prior("label")

    @property
    def encoder(self) -> dict[str, Any]:
        """The description of the pretrained encoder. It is empty if there is none."""
        return self.normaliser.facts.get("encoder", {})

    def cached_inputs(self, chunks: Chunks, rows: np.ndarray) -> Batch:
        """The rows' frozen embeddings, if `embed` has computed them."""
        return {"embedding": chunks.take("embedding", rows)} if "embedding" in chunks.table else {}

    @abstractmethod
    def inputs(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        """Gather what the model reads. Without `rng`, the chunks need not hold any truth."""

    def export_plan(self, chunks: Chunks) -> dict[str, Any]:
        """What the predictor's `arrays` must know. By default, the columns that `inputs` takes."""
        taken = _GivenColumns(lambda name: chunks.take(name, np.arange(1)), chunks.table)
        try:
            self.inputs(taken, taken.rows, None)
        except KeyError as error:
            raise StageworkError(
                f"export needs a Learner whose inputs() reads the column {error} with "
                "chunks.take(column, rows), and that column to have one shape for all rows."
            ) from None
        return {"columns": list(taken.names)}

    def inputs_from(self, arrays: Batch) -> Batch:
        """Like `inputs`, but from an exported graph's inputs. It becomes part of that graph."""
        taken = _GivenColumns(arrays.__getitem__, arrays)
        return self.inputs(taken, taken.rows, None)

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        return self.inputs(chunks, rows, rng) | self.target.truth(chunks, rows)

    def outputs_of_rows(self, outputs: Tensor | Outputs, batch: Batch) -> Outputs:
        """The outputs by name, with one entry for each row of the batch."""
        return _by_name(outputs)

    def sampling_weights(self, table: Table) -> np.ndarray | None:
        train, kind = self.settings.train, label_kind(self.normaliser.facts)
        # As a task's default it is meant for classes, and is passed over.
        if kind != "class" and train.model_dump(exclude_unset=True).get("balanced_sampling"):
            raise StageworkError(
                f"train.balanced_sampling is for classes, and label_kind is {kind}. Leave it empty."
            )
        return self.target.sampling_weights(table)

    def objectives(self) -> dict[str, Objective]:
        def on_logits(objective: Objective) -> Objective:
            def compute(outputs: Tensor | Outputs, batch: Batch) -> Tensor:
                return objective.compute(self.outputs_of_rows(outputs, batch)["logits"], batch)

            return Objective(compute, objective.maximise)

        return {name: on_logits(found) for name, found in self.target.objectives().items()}

    def chosen_objectives(self) -> dict[str, ObjectiveSettings]:
        usual = dict.fromkeys(self.target.default_objectives, ObjectiveSettings())
        return self.settings.train.objectives or usual

    def score(self, model: nn.Module, outputs: Any, batch: Batch) -> dict[str, Tensor]:
        return self.target.score(self.outputs_of_rows(outputs, batch), batch)

    def calibrate(self, valid: Table) -> Calibration:
        return self.target.calibrate(valid)

    def decided(self, results: Table, calibration: Calibration) -> Table:
        return Table(results.columns | self.target.decide(results, calibration))

    def measures(self) -> dict[str, Measure]:
        return self.target.measures()

    def test_measures(self) -> dict[str, Measure]:
        return self.target.test_measures()

    def example_scores(self, results: Table) -> np.ndarray:
        return self.target.example_scores(results)

    def predict_batch(self, model: nn.Module, inputs: Batch) -> dict[str, Tensor]:
        return self.target.predict(_by_name(model(inputs)))

    def predict_rows(self, model: nn.Module, chunks: Chunks) -> Table:
        """Predict every row of chunks that hold no truth, in the batches that scoring forms."""
        model.eval()

        def predict(rows: np.ndarray) -> dict[str, Tensor]:
            columns = self.predict_batch(model, self.inputs(chunks, rows, None))
            return {**columns, BROKEN: is_broken(columns).expand(len(rows))}

        predictions = map_batches(self, chunks, self.rows(chunks.table), predict)
        return self.decided(predictions, self.calibration)


def _by_name(outputs: Tensor | Outputs) -> Outputs:
    return {"logits": outputs} if isinstance(outputs, Tensor) else outputs
