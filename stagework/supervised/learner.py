"""Learners that join inputs with a target."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from stagework.config import registry
from stagework.config.train import ClassifierTrainSettings, ObjectiveSettings
from stagework.core.errors import StageworkError
from stagework.devices.chunks import Chunks
from stagework.devices.finite import BROKEN, is_broken
from stagework.evaluation.measures import Measure
from stagework.evaluation.scoring import map_batches
from stagework.inputs.body import Batcher
from stagework.inputs.input import InputSet, input_kinds
from stagework.store.batching import BatchRng
from stagework.store.columns import Ragged, Table
from stagework.store.input_keys import input_table, prefixed, unprefixed
from stagework.store.normaliser import Normaliser
from stagework.supervised.candidates.fitted import Fitted, Linear
from stagework.targets.labels import Labels, target_kind
from stagework.targets.target import Outputs, Run, Target
from stagework.task import (
    Augmentation,
    Batch,
    Calibration,
    Evaluation,
    Learner,
    Objective,
    Sections,
)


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


class SupervisedLearner(Learner[Sections]):
    """A learner with a target, which handles the labels. A subclass implements `inputs`."""

    def __init__(self, settings: Sections, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser)
        train = settings.train
        if not isinstance(train, ClassifierTrainSettings):  # a custom task need not have them
            train = ClassifierTrainSettings.model_validate({"calibrate": train.calibrate})
        make_target = registry.plugin("targets", target_kind(normaliser.facts), "target").TARGET
        self.target: Target[Labels] = make_target(normaliser.facts, train)
        self.input_set = InputSet.load(settings, normaliser, self.target.labels.per_position)
        self.monitor = self.monitor or self.target.monitor
        self.baselines = (self.target.trivial_baseline, *self.baselines)
        self.calibrates = self.target.calibrates
        self.needs_calibration = self.target.needs_calibration
        self.final_pass = self.target.final_pass
        if type(self).example_scores is SupervisedLearner.example_scores:
            self.example_score_name = self.target.example_score_name
        # A custom task that lists its own measures has chosen which of them leads.
        if type(self).measures is SupervisedLearner.measures:
            self.headline = self.target.headline = self.headline or self.target.labels.headline

    def lead_with(self, headline: str) -> None:
        super().lead_with(headline)
        self.target.headline = headline

    @property
    def labels(self) -> list[str]:
        return self.target.labels.classes

    def build_baseline(self, name: str) -> nn.Module:
        if name != self.target.trivial_baseline:
            return self.build(name)
        return self.build("majority") if "majority" in self.models else self.target.prior("label")

    @property
    def encoder(self) -> dict[str, Any]:
        """The description of the pretrained encoder. It is empty if there is none."""
        return self.normaliser.facts.get("encoder", {})

    @abstractmethod
    def inputs(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        """Gather what the model reads. Without `rng`, the chunks need not hold any truth."""

    def exported_columns(self, chunks: Chunks) -> list[str]:
        """List the columns that `inputs` takes, which become an exported graph's inputs."""
        taken = _GivenColumns(lambda name: chunks.take(name, np.arange(1)), chunks.table)
        try:
            self.inputs(taken, taken.rows, None)
        except KeyError as error:
            raise StageworkError(
                f"export needs a Learner whose inputs() reads the column {error} with "
                "chunks.take(column, rows), and that column to have one shape for all rows."
            ) from None
        return list(taken.names)

    def free_axes(self, name: str) -> tuple[int, ...]:
        """Return the axes of an exported graph's input that may vary."""
        return (0,)

    def inputs_from(self, arrays: Batch) -> Batch:
        """Like `inputs`, but from an exported graph's inputs. It becomes part of that graph."""
        taken = _GivenColumns(arrays.__getitem__, arrays)
        return self.inputs(taken, taken.rows, None)

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        return self.inputs(chunks, rows, rng) | self.target.truth(chunks, rows)

    def outputs_of_rows(self, outputs: Tensor | Outputs, batch: Batch) -> Outputs:
        """Return the outputs by name, with one entry for each row of the batch."""
        return named_outputs(outputs)

    def custom_loss_inputs(self, outputs: Any, batch: Batch) -> Sequence[Any]:
        logits = self.outputs_of_rows(outputs, batch)["logits"]
        return logits.unbind(2) if logits.ndim == 3 else [logits]

    def sampling_weights(self, table: Table) -> np.ndarray | None:
        return self.target.sampling_weights(table)

    def chosen_objectives(self) -> dict[str, ObjectiveSettings]:
        return self.settings.train.objectives_or(self.target.default_objectives)

    def objectives(self) -> dict[str, Objective]:
        def on_logits(objective: Objective) -> Objective:
            def compute(outputs: Tensor | Outputs, batch: Batch) -> Tensor:
                return objective.compute(self.outputs_of_rows(outputs, batch)["logits"], batch)

            return Objective(compute, objective.maximise)

        return {name: on_logits(objective) for name, objective in self.target.objectives().items()}

    def score(self, model: nn.Module, outputs: Any, batch: Batch) -> dict[str, Tensor]:
        return self.target.score(self.outputs_of_rows(outputs, batch), batch)

    def score_whole(
        self, name: str, model: nn.Module, chunks: Chunks, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        return self.target.score_whole(name, Run(self, model, chunks), rows)

    def final_calibration(self, columns: dict[str, np.ndarray]) -> Calibration:
        return self.target.final_calibration(columns)

    def findings(self, evaluation: Evaluation) -> list[str]:
        return self.target.findings(evaluation)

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
        return self.target.predict(named_outputs(model(inputs)))

    def predict_rows(self, model: nn.Module, chunks: Chunks) -> Table:
        """Predict every row of chunks that hold no truth, in the batches that scoring forms."""
        if model.training:  # going through an encoder's modules takes milliseconds
            model.eval()

        def predict(rows: np.ndarray) -> dict[str, Tensor]:
            columns = self.predict_batch(model, self.inputs(chunks, rows, None))
            return {**columns, BROKEN: is_broken(columns).expand(len(rows))}

        predictions = map_batches(self, chunks, self.rows(chunks.table), predict)
        return self.decided(predictions, self.calibration)


class InputsLearner(SupervisedLearner[Sections]):
    """A learner whose batches come from its `Input`s. The built-in tasks build on it."""

    fitted: ClassVar[Mapping[str, type[Fitted]]] = {"linear": Linear, "probe": Linear}

    def __init__(self, settings: Sections, normaliser: Normaliser) -> None:
        super().__init__(settings, normaliser)
        self.batchers: dict[str, Batcher[Any]] = {
            key: registry.plugin("inputs", kind, "body").BATCHER(self.input_set[key])
            for key, kind in input_kinds(settings, normaliser.facts).items()
        }
        self.score_batch_size = min(batcher.score_batch_size for batcher in self.batchers.values())

    def augment_by(self, augmentation: Augmentation) -> None:
        self.augmentation = augmentation
        self.batchers[""].augment = augmentation.settings

    def lengths(self, table: Table) -> np.ndarray | None:
        keys = (key for key in self.batchers if not self._is_cached(input_table(table, key)))
        return InputSet({key: self.input_set[key] for key in keys}).lengths(table)

    def _is_cached(self, table: Table) -> bool:
        return self.embeddings_suffice and "embedding" in table

    def inputs(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None, **more: Any) -> Batch:
        """Gather every input's tensors. `more` is passed to the batchers."""
        batch: Batch = {}
        for key, batcher in self.batchers.items():
            view = chunks.of_input(key)
            if "embedding" in view.table:
                batch |= prefixed(key, {"embedding": view.take("embedding", rows)})
            if self._is_cached(view.table):
                arrays = batcher.input.collate_beside_embedding(view, rows)
                batch |= prefixed(key, {name: view.send(arrays[name]) for name in arrays})
            else:
                batch |= prefixed(key, batcher.batch(view, rows, rng, **more))
        return batch

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        has_positions = self.target.labels.per_position
        crop = partial(self.batchers[""].crop, chunks, rows, rng) if has_positions else None
        return self.inputs(chunks, rows, rng) | self.target.truth(chunks, rows, crop)

    def exported_columns(self, chunks: Chunks) -> list[str]:
        return []

    def free_axes(self, name: str) -> tuple[int, ...]:
        return self.batchers[name.rpartition(".")[0]].free_axes

    def inputs_from(self, arrays: Batch) -> Batch:
        batch: Batch = {}
        for key, batcher in self.batchers.items():
            batch |= prefixed(key, batcher.tensors(unprefixed(key, arrays)))
        return batch


def named_outputs(outputs: Tensor | Outputs) -> Outputs:
    return {"logits": outputs} if isinstance(outputs, Tensor) else outputs
