"""A learner made of an input, which the task supplies, and a target."""

from abc import abstractmethod
from typing import Any

import numpy as np
from torch import Tensor, nn

from stagework.config.train import ObjectiveSettings
from stagework.evaluation.measures import Measure
from stagework.evaluation.scoring import map_batches
from stagework.runtime.batching import BatchRng
from stagework.runtime.chunks import Chunks
from stagework.store.columns import Table
from stagework.store.normaliser import Normaliser
from stagework.targets.target import Outputs, Target
from stagework.task import Batch, Learner, Objective, Sections


class SupervisedLearner(Learner[Sections]):
    """A task implements `inputs`. All that concerns the answers is passed on to the target."""

    baselines: tuple[str, ...] = ("majority",)
    embeddings_suffice = False  # a probe sets it, and its batches then hold nothing else

    def __init__(self, settings: Sections, normaliser: Normaliser, target: Target) -> None:
        super().__init__(settings, normaliser)
        self.target, self.monitor = target, target.monitor

    @property
    def labels(self) -> list[str]:
        return self.normaliser.facts["labels"]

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

    def batch(self, chunks: Chunks, rows: np.ndarray, rng: BatchRng | None) -> Batch:
        return self.inputs(chunks, rows, rng) | self.target.truth(chunks, rows)

    def outputs_of_rows(self, outputs: Tensor | Outputs, batch: Batch) -> Outputs:
        """The outputs by name, with one entry for each row of the batch."""
        return _by_name(outputs)

    def sampling_weights(self, table: Table) -> np.ndarray | None:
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

    def measures(self) -> dict[str, Measure]:
        return self.target.measures()

    def example_scores(self, results: Table) -> np.ndarray:
        return self.target.example_scores(results)

    def predict_batch(self, model: nn.Module, inputs: Batch) -> dict[str, Tensor]:
        return self.target.predict(_by_name(model(inputs)))

    def predict_rows(self, model: nn.Module, chunks: Chunks) -> Table:
        """Predict every row of chunks that hold no truth, in the batches that scoring forms."""
        model.eval()
        return map_batches(
            self,
            chunks,
            self.rows(chunks.table),
            lambda rows: self.predict_batch(model, self.inputs(chunks, rows, None)),
        )


def _by_name(outputs: Tensor | Outputs) -> Outputs:
    return {"logits": outputs} if isinstance(outputs, Tensor) else outputs
